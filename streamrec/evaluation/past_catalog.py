"""The catalogue as it stood at each moment of a log, and slots' rules over it."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.catalog.catalog import NO_CATALOG
from streamrec.catalog.table import ItemTable
from streamrec.errors import StreamrecError
from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL
from streamrec.ranking.rules import NO_KEYS, Rules, by_key, compiled
from streamrec.settings.slots import Slot
from streamrec.signals.als.factors import ALL_AVAILABLE
from streamrec.training.log import Log


class PastCatalog:
    """An item is offered from its `available_from`, or else from its first event. Times are in µs.

    Its `available` flag is ignored, since that says nothing of the past.
    """

    def __init__(self, event_types: Sequence[str] = (), table: ItemTable | None = None) -> None:
        """`table` has the log's keys. Without one, every item is always offered."""
        self._event_types, self._table = event_types, table
        self.catalog = table.catalog if table else NO_CATALOG

    @classmethod
    def of(cls, log: Log, event_types: Sequence[str], slot: Slot, items: list[pl.DataFrame] | None) -> Self:
        """`items` holds rows of ITEM_COLUMNS. Raises StreamrecError for a rule that they cannot serve."""
        table = None
        if items is not None or slot.pin or slot.reserve:
            table = ItemTable([pin.item_id for pin in slot.pin])
            table.give_keys(log.item_ids, log.events.time[np.unique(log.events.item, return_index=True)[1]])
            if items and (refused := table.update(items, ALWAYS_UNTIL)):
                row, reason = refused[0]
                raise StreamrecError(f"cannot take the item {pl.concat(items)['item_id'][row]}: {reason}")
        past = cls(event_types, table)
        if missing := [name for name in sorted(slot.attributes) if not len(past.catalog.attribute(name).keys)]:
            remedy = "so give the catalogue with --items FILE" if items is None else "which no item has"
            raise StreamrecError(f"the slot {slot.name} names the attribute {missing[0]}, {remedy}")
        return past

    def rules(self, slot: Slot, in_view: NDArray[np.int32] = NO_KEYS) -> Rules:
        return compiled(slot, self.catalog, self._event_types, in_view)

    def unavailable(self, now: int) -> NDArray[np.bool_]:
        """By item key, whether an item is yet to come or has gone."""
        if self._table is None:
            return ALL_AVAILABLE
        return (now < self.catalog.arrivals["since"]) | (now >= self._table.windows[1])

    def offered(self, slot: Slot, keys: NDArray[np.int32], now: int | None) -> NDArray[np.bool_]:
        """Whether each of these items passes the slot's `where`, and is offered at this time if there is one."""
        qualifies = self.rules(slot).qualifies
        passes = np.ones(len(keys), np.bool_) if qualifies is None else by_key(qualifies, keys)
        return passes if now is None or self._table is None else passes & ~self.unavailable(now)[keys]

    @property
    def window_changes(self) -> NDArray[np.int64]:
        """The times at which any item's window opens or closes, rising."""
        edges = np.unique(self._table.windows) if self._table else np.empty(0, np.int64)
        return edges[(edges > ALWAYS_FROM) & (edges < ALWAYS_UNTIL)]
