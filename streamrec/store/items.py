"""Reading the catalogue, and giving items their keys."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from streamrec.catalog.item import Item
from streamrec.events.terms import AttributeValue
from streamrec.store.columns import Array, fetch_columns
from streamrec.store.database import Transaction, cursor
from streamrec.store.schema import attributes, items
lazy from streamrec.catalog.catalog import ARRIVAL

# Filtering first keeps conflicts from using up keys, which index arrays.
_CREATE = """
INSERT INTO items (id) SELECT id FROM unnest(%b::text[]) wanted (id)
WHERE NOT EXISTS (SELECT FROM items WHERE items.id = wanted.id) ORDER BY id COLLATE "C" ON CONFLICT DO NOTHING
"""
_WHOLE = """
SELECT id, key, offered, described > 0, title, available, available_from, available_until, attributes::text
FROM items WHERE id = ANY(%b::text[])
"""
_PAGE_ITEMS = 200_000


class Named(NamedTuple):
    key: int
    id: str
    title: str | None


class Stored(NamedTuple):
    key: int
    offered: bool  # available and within its window, as lists take it to be
    described: bool  # whether any record has named it
    item: Item


class AttributeUse(NamedTuple):
    items: int
    numbers: int  # those of them in which it is a number


def give_keys(tx: Transaction, ids: list[str]) -> dict[str, int]:
    """Each id's key, creating the items that are missing."""
    cursor(tx).execute(_CREATE, [Array(ids)])
    return keys_of(tx, ids)


def keys_of(tx: Transaction, ids: list[str]) -> dict[str, int]:
    """The keys of those that exist."""
    query = "SELECT id, key FROM items WHERE id = ANY(%b::text[])"
    return dict(cursor(tx).execute(query, [Array(ids)]).fetchall()) if ids else {}


def by_key(tx: Transaction, keys: Iterable[int]) -> dict[int, Named]:
    query = "SELECT key, id, title FROM items WHERE key = ANY(%b::int4[])"
    return {row[0]: Named(*row) for row in cursor(tx).execute(query, [Array(np.fromiter(keys, np.int32))]).fetchall()}


def by_id(tx: Transaction, ids: list[str]) -> dict[str, Stored]:
    """Those that exist."""
    return {
        row[0]: Stored(*row[1:4], Item(*row[4:8], msgspec.json.decode(row[8])))  # type: ignore[call-arg]
        for row in cursor(tx).execute(_WHOLE, [Array(ids)]).fetchall()
    }


def unavailable(tx: Transaction, known: NDArray[np.bool_] | None = None, as_of: int = 0) -> NDArray[np.bool_]:
    """By key, whether an item is not offered. Keys past its end are.

    Given the result `known` from when `State.catalog_changed` was `as_of`, only what has changed is read.
    """
    condition = "NOT offered" if known is None else f"changed > {as_of:d} AND changed > 0"
    found = fetch_columns(tx, f"SELECT key, offered FROM items WHERE {condition}", [], {"key": "i4", "offered": "?"})
    before = np.zeros(0, np.bool_) if known is None else known
    mask = np.pad(before, (0, max(0, found["key"].max(initial=-1) + 1 - len(before))))
    mask[found["key"]] = ~found["offered"]
    return mask


def available_keys(tx: Transaction) -> NDArray[np.int32]:
    """Those of the items that are not withdrawn, whatever their windows."""
    return fetch_columns(tx, "SELECT key FROM items WHERE available ORDER BY key", [], {"key": "i4"})["key"]


def described_since(tx: Transaction, time: int) -> Iterator[list[tuple[int, dict[str, AttributeValue], str | None]]]:
    """In pages, the key, attributes and title of each item that was first described, or described anew, later."""
    query = f"SELECT key FROM items WHERE changed > {time:d} AND changed > 0 AND described > {time:d}"
    keys = np.sort(fetch_columns(tx, query, [], {"key": "i4"})["key"])
    for start in range(0, len(keys), _PAGE_ITEMS):
        page = Array(keys[start : start + _PAGE_ITEMS])
        rows = cursor(tx).execute("SELECT key, attributes::text, title FROM items WHERE key = ANY(%b::int4[])", [page])
        yield [(key, msgspec.json.decode(text), title) for key, text, title in rows.fetchall()]


def arrivals(tx: Transaction, after: int) -> NDArray[np.void]:
    """ARRIVAL records of the items that became known or available after this time in µs, by key."""
    query = "SELECT key AS item, since FROM items WHERE since > %s ORDER BY key"
    return np.rec.fromarrays(fetch_columns(tx, query, [after], {"item": "i4", "since": "i8"}).values(), ARRIVAL)


def undescribed(tx: Transaction, most: int) -> NDArray[np.int32]:
    """The keys of the newest `most` items that only events have named."""
    query = "SELECT key FROM items WHERE described = 0 ORDER BY key DESC LIMIT %s"
    return fetch_columns(tx, query, [most], {"key": "i4"})["key"]


def attribute_use(tx: Transaction) -> dict[str, AttributeUse]:
    """By the `normal_name` of each attribute that some item has."""
    return {name: AttributeUse(*counts) for name, *counts in tx.execute(sa.select(attributes))}


def count(tx: Transaction) -> int:
    return tx.execute(sa.select(sa.func.count()).select_from(items)).scalar_one()
