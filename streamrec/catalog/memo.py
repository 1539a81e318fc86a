"""A cache for arrays that are derived from the catalogue, a model or a trend, and outlive one batch."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any


class Memo:
    """Keeps the `size` values that were used last. Threads may share one."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: OrderedDict[Hashable, list[tuple[list[weakref.ref | None], Any]]] = OrderedDict()

    def get[Result](self, name: Hashable, sources: Iterable[object], compute: Callable[[], Result]) -> Result:
        """The value of this name, computed again unless it came from these very objects, which it does not keep.

        The value before stays too while its sources live, since requests use one snapshot as the next is prepared.
        """
        sources = list(sources)
        with self._lock:
            if versions := self._values.get(name, []):
                versions[:] = [version for version in versions if _live(version[0])]
                self._values.move_to_end(name)
            for references, value in versions:
                if _are(references, sources):
                    return value
        value = compute()
        with self._lock:
            references = [None if source is None else weakref.ref(source) for source in sources]
            self._values[name] = [(references, value), *self._values.get(name, [])[:1]]
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value


def _live(references: list[weakref.ref | None]) -> bool:
    return all(reference is None or reference() is not None for reference in references)


def _are(references: list[weakref.ref | None], sources: list[object]) -> bool:
    return len(references) == len(sources) and all(
        reference is None if source is None else reference is not None and reference() is source
        for reference, source in zip(references, sources, strict=True)
    )
