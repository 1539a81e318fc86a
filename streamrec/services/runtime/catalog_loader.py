"""Keeping a process's copy of the catalogue in step with Postgres, by reading only what has changed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamrec.catalog.catalog import NO_CATALOG, Catalog
from streamrec.history.entry import SECOND
from streamrec.settings.slots import Slot
from streamrec.store import items, state
from streamrec.store.database import Transaction
from streamrec.store.state import State

_OCCASIONS = "catalog_described", "trend_changed", "lists_outdated"


def load_catalog(tx: Transaction, now: State, slots: Sequence[Slot], old: tuple[State, Catalog] | None) -> Catalog:
    """With all that these slots need. `tx` is a snapshot. The old catalogue comes back if nothing has changed."""
    before, catalog = old or (None, Catalog())
    if not before or before.catalog_described != now.catalog_described:
        for page in items.described_since(tx, before.catalog_described if before else 0):
            catalog = catalog.with_items([row[:2] for row in page]).with_titles([row[::2] for row in page])
    # Events bring new items too, and no mark records that but the next trend snapshot.
    if before and all(getattr(before, name) == getattr(now, name) for name in _OCCASIONS):
        return catalog
    pinned = items.keys_of(tx, [pin.item_id for slot in slots for pin in slot.pin])
    age = max((slot.oldest_new_item for slot in slots), default=0)
    arrivals = items.arrivals(tx, state.clock(tx) - int(age * SECOND)) if age else NO_CATALOG.arrivals
    if pinned == catalog.pinned and np.array_equal(arrivals, catalog.arrivals):
        return catalog
    return replace(catalog, pinned=pinned, arrivals=arrivals)
