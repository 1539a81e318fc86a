"""The catalogue: each item's key, title and availability."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from streamrec.store import state
from streamrec.store.columns import Array, fetch_columns
from streamrec.store.database import Transaction, cursor
from streamrec.store.schema import items

# Filtering first keeps conflicts from using up keys, which index arrays.
_CREATE = """
INSERT INTO items (id) SELECT id FROM unnest(%b::text[]) wanted (id)
WHERE NOT EXISTS (SELECT FROM items WHERE items.id = wanted.id) ORDER BY id COLLATE "C" ON CONFLICT DO NOTHING
"""
_SET = """
UPDATE items SET {0} = given.value FROM unnest(%b::text[], %b::{1}[]) given (id, value)
WHERE items.id = given.id AND items.{0} IS DISTINCT FROM given.value
"""


class Item(NamedTuple):
    key: int
    id: str
    title: str | None
    available: bool


def give_keys(tx: Transaction, ids: list[str]) -> dict[str, int]:
    """Each id's key, creating the items that are missing."""
    wanted = Array(ids)
    cursor(tx).execute(_CREATE, [wanted])
    return dict(cursor(tx).execute("SELECT id, key FROM items WHERE id = ANY(%b::text[])", [wanted]).fetchall())


def by_key(tx: Transaction, keys: Iterable[int]) -> dict[int, Item]:
    query = "SELECT key, id, title, available FROM items WHERE key = ANY(%b::int4[])"
    return {row[0]: Item(*row) for row in cursor(tx).execute(query, [Array(np.fromiter(keys, np.int32))]).fetchall()}


def by_id(tx: Transaction, item_id: str) -> Item | None:
    row = tx.execute(sa.select(items).filter_by(id=item_id)).first()
    return Item(*row) if row else None


def update(tx: Transaction, titles: dict[str, str], availability: dict[str, bool]) -> None:
    """Change items that already have keys."""
    state.read(tx, lock=True)  # one writer at a time, so the order of rows cannot deadlock
    cursor(tx).execute(_SET.format("title", "text"), [Array(list(titles)), Array(list(titles.values()))])
    flags = np.fromiter(availability.values(), bool)
    query = _SET.format("available", "bool") + "RETURNING available"
    changed = {available for (available,) in cursor(tx).execute(query, [Array(list(availability)), Array(flags)])}
    if changed:
        state.mark(tx, "catalog_changed")
    if True in changed:  # an item that is back may belong in any list, while one that is gone leaves only its own
        state.mark(tx, "lists_outdated")


def unavailable(tx: Transaction) -> NDArray[np.bool_]:
    """Indexed by key. Keys past its end are available."""
    keys = fetch_columns(tx, "SELECT key FROM items WHERE NOT available", [], {"key": "i4"})["key"]
    mask = np.zeros(keys.max(initial=-1) + 1, bool)
    mask[keys] = True
    return mask


def available_keys(tx: Transaction, most: int) -> NDArray[np.int32]:
    """Those of the newest `most` available items."""
    query = "SELECT key FROM items WHERE available ORDER BY key DESC LIMIT %s"
    return fetch_columns(tx, query, [most], {"key": "i4"})["key"]


def count(tx: Transaction) -> int:
    return tx.execute(sa.select(sa.func.count()).select_from(items)).scalar_one()
