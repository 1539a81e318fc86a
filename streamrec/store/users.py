"""One row for each user: history, factor and last list. Whoever holds the row's lock may publish for that user."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.history.histories import Histories
from streamrec.history.stored import from_stored, to_stored
from streamrec.store.columns import TID, Array, fetch_columns
from streamrec.store.database import ContentionError, Transaction, cursor

SCORED_ITEM = np.dtype([("item", "<i4"), ("score", "<f4")])
SLOT_ITEM = np.dtype([("slot", "<u4"), ("item", "<i4"), ("score", "<f4"), ("personal", "?")])

_KINDS: dict[str, Any] = {
    "ctid": TID,
    "id": str,
    **dict.fromkeys(["key", "event_count", "last_active", "revision", "ranked_at", "basis"], "i8"),
    **dict.fromkeys(["weights_version", "model_version", "history_length"], "i4"),
    **dict.fromkeys(["bot", "personal", "stale", "incomplete"], "?"),
    "history": ["u1"],
    "factor": ["<f4"],
    "list": [SCORED_ITEM],
    "slot_lists": [SLOT_ITEM],
}
_SQL_TYPES = {"i8": "int8", "i4": "int4", "?": "bool"}

# Groups of columns.
SUMMARY = ("event_count", "last_active", "weights_version", "bot", "history_length")
HISTORY = (*SUMMARY, "history")
LIST = ("revision", "model_version", "personal", "stale", "list", "slot_lists")
STAMP = ("model_version", "ranked_at", "basis", "incomplete")
RANKING = tuple(dict.fromkeys((*LIST, *STAMP, "factor")))
FRESHNESS = (*STAMP, "last_active", "weights_version", "revision", "stale", "list", "slot_lists")

_CREATE = """
INSERT INTO users (id) SELECT id FROM unnest(%b::text[]) wanted (id)
WHERE NOT EXISTS (SELECT FROM users WHERE users.id = wanted.id) ORDER BY id COLLATE "C" ON CONFLICT DO NOTHING
"""
_BLOCKS = """
WITH RECURSIVE found (block) AS (
    SELECT min(key) / %(size)s FROM users
    UNION ALL
    SELECT (SELECT min(key) / %(size)s FROM users WHERE key >= (block + 1) * %(size)s) FROM found WHERE block >= 0
) SELECT array_agg(block ORDER BY block) FROM found WHERE block >= 0
"""
_LOCK_IN_ORDER = "ORDER BY id FOR NO KEY UPDATE"


class UsersChangedError(ContentionError):
    """Users were merged or erased while a transaction waited for them. It can be repeated at once."""

    def __str__(self) -> str:
        return "a user was merged or erased while this transaction waited for them"


@dataclass(init=False, eq=False, repr=False)
class Users:
    """Rows as columns. Only the columns that were asked for are present."""

    ctid: NDArray[np.bytes_]
    id: list[str]
    key: NDArray[np.int64]
    event_count: NDArray[np.int64]
    last_active: NDArray[np.int64]
    revision: NDArray[np.int64]
    ranked_at: NDArray[np.int64]
    basis: NDArray[np.int64]
    weights_version: NDArray[np.int32]
    model_version: NDArray[np.int32]
    bot: NDArray[np.bool_]
    personal: NDArray[np.bool_]
    stale: NDArray[np.bool_]
    incomplete: NDArray[np.bool_]
    history_length: NDArray[np.int32]
    history: Histories
    factor: Ragged
    slot_lists: Ragged
    list: Ragged

    def __init__(self, columns: dict[str, Any]) -> None:
        vars(self).update(columns)

    def __len__(self) -> int:
        return len(self.key)

    def take(self, rows: NDArray[np.intp]) -> Users:
        """A copy of the rows at these positions."""
        return Users({name: _subset(column, rows) for name, column in vars(self).items()})

    def where(self, keep: NDArray[np.bool_]) -> Users:
        return self if keep.all() else self.take(np.flatnonzero(keep))


def _subset(column: Any, rows: NDArray[np.intp]) -> Any:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column.take(rows)


def _select(
    tx: Transaction, columns: Iterable[str], clauses: str, *parameters: object, longest: int | None = None
) -> Users:
    kinds = {name: _KINDS[name] for name in ("ctid", "key", *columns)}
    # `ctid` is a reserved name in a subquery's output.
    names = {name: f"{name}_" for name in kinds}
    sources = {name: name for name in kinds}
    if longest is not None:
        sources["history"] = f"CASE WHEN history_length <= {longest:d} THEN history ELSE '' END"
    query = f"SELECT {', '.join(f'{sources[name]} AS {alias}' for name, alias in names.items())} FROM users {clauses}"
    fetched = fetch_columns(tx, query, parameters, {names[name]: kind for name, kind in kinds.items()})
    found = {name: fetched[alias] for name, alias in names.items()}
    if "history" in found:
        found["history"] = from_stored(found["history"])
    return Users(found)


def lock(tx: Transaction, ids: list[str], columns: Iterable[str], longest: int | None = None) -> Users:
    """Lock these distinct users, creating those that are missing. Rows come in the byte order of their ids.

    Creating and locking each go in that order, and no one who holds a lock waits to create, so nothing deadlocks.
    A history of more than `longest` entries comes empty.
    """
    wanted = Array(ids)
    cursor(tx).execute(_CREATE, [wanted])
    users = _select(tx, ("id", *columns), f"WHERE id = ANY(%b::text[]) {_LOCK_IN_ORDER}", wanted, longest=longest)
    if len(users) < len(ids):
        raise UsersChangedError
    return users


def lock_existing(tx: Transaction, keys: NDArray[np.int64], columns: Iterable[str], wait: bool) -> Users:
    """Lock those of these users that exist, in the order of `lock`. Without `wait`, skip any that are locked."""
    clauses = f"WHERE key = ANY(%b::int8[]) {_LOCK_IN_ORDER}" + ("" if wait else " SKIP LOCKED")
    return _select(tx, ("id", *columns), clauses, Array(keys))


def read(tx: Transaction, ids: list[str], columns: Iterable[str]) -> Users:
    """Those of these users that exist, in no order and without locks."""
    return _select(tx, ("id", *columns), "WHERE id = ANY(%b::text[])", Array(ids))


def page(tx: Transaction, after: int, size: int, columns: Iterable[str], shard: int = 0, shards: int = 1) -> Users:
    """The next users in key order, of one of `shards` disjoint sets."""
    clauses = "WHERE key > %s " + f"AND key %% {shards:d} = {shard:d} " * (shards > 1) + "ORDER BY key LIMIT %s"
    return _select(tx, columns, clauses, after, size)


def by_key(tx: Transaction, keys: range | NDArray[np.int64], columns: Iterable[str]) -> Users:
    """Those of these users that exist, in no order and without locks."""
    if isinstance(keys, range):
        return _select(tx, columns, "WHERE key >= %s AND key < %s", keys.start, keys.stop)
    return _select(tx, columns, "WHERE key = ANY(%b::int8[])", Array(keys))


def blocks(tx: Transaction, size: int) -> list[int]:
    """The distinct values of `key // size`, rising. It reads one row for each."""
    return cursor(tx).execute(_BLOCKS, {"size": size}).fetchall()[0][0] or []


def histories(tx: Transaction, users: Users) -> Histories:
    """Those of rows that cannot have moved since they were read: they are locked, or `tx` is a snapshot."""
    query = "SELECT (SELECT history FROM users WHERE ctid = place) FROM unnest(%b::tid[]) place OFFSET 0"
    return from_stored(fetch_columns(tx, query, [Array(users.ctid)], {"history": ["u1"]})["history"])


def save(tx: Transaction, users: Users, columns: Sequence[str]) -> None:
    """Write these columns of locked rows, once: a row's `ctid` changes when it is written."""
    if not len(users):
        return
    values = [getattr(users, name) for name in ("ctid", *columns)]
    arrays = [Array(to_stored(v) if isinstance(v, Histories) else v) for v in values]
    types = ["bytea" if isinstance(_KINDS[name], list) else _SQL_TYPES[_KINDS[name]] for name in columns]
    given = ", ".join(f"unnest(%b::{kind}[]) AS {name}" for name, kind in zip(columns, types, strict=True))
    assignments = ", ".join(f"{name} = given.{name}" for name in columns)
    rows = f"SELECT unnest(%b::tid[]) AS place, {given}"
    query = f"UPDATE users SET {assignments} FROM ({rows}) given WHERE users.ctid = given.place"
    if cursor(tx).execute(query, arrays).rowcount != len(users):
        raise RuntimeError("a user's row moved while it was locked")


def delete(tx: Transaction, keys: NDArray[np.int64]) -> None:
    if len(keys):
        cursor(tx).execute("DELETE FROM users WHERE key = ANY(%b::int8[])", [Array(keys)])


def count(tx: Transaction) -> tuple[int, int]:
    """The number of users, and of bots among them."""
    return cursor(tx).execute("SELECT count(*), count(*) FILTER (WHERE bot) FROM users").fetchall()[0]


def last_key(tx: Transaction) -> int:
    return cursor(tx).execute("SELECT coalesce(max(key), 0) FROM users").fetchall()[0][0]
