"""A catalogue that is kept in memory alone, for the Python API and the backtest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.catalog.catalog import ARRIVAL, Catalog
from streamrec.catalog.item import Item, apply_records, records_of
from streamrec.events.terms import ALWAYS_FROM, Rejection

_UNDESCRIBED = Item()


class ItemTable:
    """Items get keys from 0, in the order in which they come. Times are in µs."""

    def __init__(self, pinned: Sequence[str] = ()) -> None:
        """`pinned` holds the ids that any slot pins."""
        self.ids: list[str] = []
        self.keys: dict[str, int] = {}
        self.catalog = Catalog()
        self._pinned, self._items = pinned, dict[str, Item]()
        self._known_at = np.empty(0, np.int64)
        self._terms = np.empty(0, [("available", "?"), ("opens", "i8"), ("closes", "i8")])

    def item(self, item_id: str) -> Item:
        return self._items.get(item_id, _UNDESCRIBED)

    def give_keys(self, ids: Sequence[str], known_at: int | NDArray[np.int64]) -> NDArray[np.int32]:
        """The keys of these distinct ids. Those that are new count as known from this time, or each from its own."""
        is_new = np.array([item_id not in self.keys for item_id in ids], np.bool_)
        if is_new.any():
            new = [item_id for item_id, wanted in zip(ids, is_new, strict=True) if wanted]
            self.keys |= {item_id: key for key, item_id in enumerate(new, len(self.ids))}
            self.ids += new
            self._known_at = np.append(self._known_at, np.broadcast_to(known_at, len(ids))[is_new])
            self._terms = np.append(self._terms, np.repeat(np.array(_UNDESCRIBED[1:4], self._terms.dtype), len(new)))
            self._describe([])
        return np.array([self.keys[item_id] for item_id in ids], np.int32)

    def update(self, frames: Iterable[pl.DataFrame], now: int) -> list[Rejection]:
        """Apply rows of ITEM_COLUMNS, in order. Returns those that would pass a limit, by position among them all."""
        records = (record for rows in frames for record in records_of(rows))
        changed, refused = apply_records(records, self.item, self.catalog.columns)
        self._items |= changed
        keys = self.give_keys(list(changed), now)
        self._terms[keys] = np.array([item[1:4] for item in changed.values()], self._terms.dtype)
        self._describe([(key, item.attributes) for key, item in zip(keys.tolist(), changed.values(), strict=True)])
        self.catalog = self.catalog.with_titles([(self.keys[item_id], item.title) for item_id, item in changed.items()])
        return refused

    def unavailable(self, now: int) -> NDArray[np.bool_]:
        """By key, whether an item is withdrawn or outside its window."""
        return ~self._terms["available"] | (now < self._terms["opens"]) | (now >= self._terms["closes"])

    @property
    def windows(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """By key, when each item's window opens and when it closes."""
        return self._terms["opens"], self._terms["closes"]

    def _describe(self, items: list) -> None:
        arrivals = np.empty(len(self.ids), ARRIVAL)
        arrivals["item"] = np.arange(len(arrivals))
        arrivals["since"] = np.where(self._terms["opens"] == ALWAYS_FROM, self._known_at, self._terms["opens"])
        pinned = {item_id: self.keys[item_id] for item_id in self._pinned if item_id in self.keys}
        self.catalog = replace(self.catalog.with_items(items), arrivals=arrivals, pinned=pinned)
