"""Compiling kernels, and running them on the cores this process may use."""

import hashlib
import math
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import numba

from streamrec.cgroups import cpu_quota

# Lets sums be vectorised, without fastmath's assumption that NaN never occurs.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
_POOL_THREAD = "kernel"
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^(?:lazy )?from streamrec([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class Kernel:
    """A serial loop that releases the GIL. numba is loaded at the first call, and caches the machine code on disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._cached = function, False
        with suppress(OSError):  # there is no source file
            # numba checks only the kernel's own file, but compiles in the callees, constants and dtypes of others.
            # It names cache files after the function, so those of other source are never even opened.
            function.__qualname__ += f"_{_source_digest(Path(function.__code__.co_filename))}"
            self._cached = True

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)

    @cached_property
    def compiled(self) -> Any:
        options: dict[str, Any] = {"nogil": True, "fastmath": _REORDER, "error_model": "numpy"}
        try:
            return numba.njit(cache=self._cached, **options)(self._function)
        except RuntimeError:  # no cache folder is writable
            return numba.njit(**options)(self._function)

    @property
    def _numba_type_(self) -> Any:
        """How numba sees it, when another kernel calls it."""
        return numba.typeof(self.compiled)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    return Kernel(function)


def read_only(array: NDArray, dtype: Any = None) -> NDArray:
    """Kernels take all their inputs in this one form, as each other form would be compiled again."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@cache
def _source_digest(module: Path) -> str:
    """A hash of a module's source, and that of every module of this package that it imports, however indirectly."""
    files = [module]
    for file in files:
        files += [path for path in _imported_by(file) if path not in files]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


@cache
def _imported_by(module: Path) -> list[Path]:
    paths: list[Path] = []
    for source, names in _IMPORT.findall(module.read_text("utf-8")):
        base = _PACKAGE.joinpath(*source.split("."))
        for target in base, *(base / name for name in re.findall(r"\w+", names)):
            paths += [target.with_suffix(".py"), target / "__init__.py"]
    return list(filter(Path.is_file, paths))


@cache
def allowed_cores() -> int:
    """Cores by affinity, capped by a container's quota."""
    return math.ceil(min(numba.config.NUMBA_NUM_THREADS, cpu_quota()))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(allowed_cores(), thread_name_prefix=_POOL_THREAD)


def in_chunks(work: Callable[[int, int], object], rows: int, chunk: int) -> None:
    """Call `work(start, stop)` over all rows, on every core when there is more than one chunk."""
    # A task that waited for further tasks could wait for ever, since they need its thread.
    if rows <= chunk or threading.current_thread().name.startswith(_POOL_THREAD):
        work(0, rows)
    else:
        list(_pool().map(lambda start: work(start, min(start + chunk, rows)), range(0, rows, chunk)))
