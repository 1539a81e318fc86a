"""The event log: one row for each event, unique on user and identity. Writers hold the user's row lock."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psycopg
from numpy.typing import NDArray

from streamrec.history.histories import Events, strengths
from streamrec.store.columns import Array, copy_in, fetch_columns
from streamrec.store.database import Transaction, cursor
from streamrec.store.state import State

_POSTGRES_EPOCH = 946_684_800_000_000
EVENTS_PER_PART = 1_000_000
_PAGES_AT_ONCE = 4_000
_KINDS = {"user_key": "i8", "identity": "i8", "at": "i8", "value": "f8", "item_key": "i4", "type": "i2", "skipped": "?"}
_ALREADY_LOGGED = """
SELECT place - 1 AS place FROM unnest(%b::int8[], %b::int8[]) WITH ORDINALITY given (user_key, identity, place)
JOIN events USING (user_key, identity)
"""


class LogRows(NamedTuple):
    """Rows of the log, as columns. `at` is in µs since the epoch, and `type` a place in `State.event_types`."""

    user_key: NDArray[np.int64]
    identity: NDArray[np.int64]
    at: NDArray[np.int64]
    value: NDArray[np.float64]
    item_key: NDArray[np.int32]
    type: NDArray[np.int16]
    skipped: NDArray[np.bool_]

    def take(self, which: NDArray) -> "LogRows":
        return LogRows(*(column[which] for column in self))

    def distinct(self) -> NDArray[np.intp]:
        """Positions by user and identity, which fills the index fastest. Of two with one identity, the earlier's."""
        order = np.lexsort((self.identity, self.user_key))
        user, identity = self.user_key[order], self.identity[order]
        first = np.ones(len(order), bool)
        first[1:] = (user[1:] != user[:-1]) | (identity[1:] != identity[:-1])
        return order[first]

    def as_events(self, keys: NDArray[np.int64], state: State) -> Events:
        """Weighted as `state` says, with each user named by their position in `keys`."""
        order = np.argsort(keys)
        return self.weighted(order[np.searchsorted(keys, self.user_key, sorter=order)].astype(np.int32), state)

    def weighted(self, user: NDArray[np.int32], state: State) -> Events:
        weights = np.array([state.weights.get(kind, 0.0) for kind in state.event_types], np.float64)
        return Events(user, self.item_key, strengths(weights[self.type], self.value, self.skipped), self.at)


def append(tx: Transaction, rows: LogRows) -> bool:
    """Log all of these rows or, if any is there already, none."""
    with suppress(psycopg.errors.UniqueViolation), cursor(tx).connection.transaction():  # a savepoint
        copy_in(tx, "events", rows._replace(at=rows.at - _POSTGRES_EPOCH)._asdict())
        return True
    return False


def not_logged(tx: Transaction, rows: LogRows) -> LogRows:
    """Those of these rows that the log lacks."""
    logged = fetch_columns(tx, _ALREADY_LOGGED, [Array(rows.user_key), Array(rows.identity)], {"place": "i8"})
    return rows.take(np.delete(np.arange(len(rows.at)), logged["place"]))


def read(tx: Transaction, keys: NDArray[np.int64], state: State) -> Events:
    """All events of these users, who are named by their position in `keys`."""
    return _select(tx, "user_key = ANY(%b::int8[])", Array(keys)).as_events(keys, state)


def _select(tx: Transaction, condition: str, *parameters: object) -> LogRows:
    rows = LogRows(**fetch_columns(tx, f"SELECT {', '.join(_KINDS)} FROM events WHERE {condition}", parameters, _KINDS))
    return rows._replace(at=rows.at + _POSTGRES_EPOCH)


def split_by_events(event_counts: NDArray[np.int64], events_per_part: int) -> list[NDArray[np.intp]]:
    """Positions of users, in runs whose events are about as many as asked for."""
    part = np.cumsum(event_counts) // events_per_part
    return np.split(np.arange(len(part)), np.flatnonzero(np.diff(part)) + 1)


def scan(tx: Transaction, state: State, every: int = 1) -> Iterator[Events]:
    """The log of every `every`th user, bots aside, as it lies on disk. Users are numbered in the order of their keys.

    A user's events are scattered, so reading them user by user would visit each page dozens of times.
    """
    keys = np.sort(fetch_columns(tx, "SELECT key FROM users WHERE NOT bot", [], {"key": "i8"})["key"])
    numbers = np.zeros(keys.max(initial=0) + 2, np.int32)  # 0 for any other key
    numbers[keys] = np.arange(1, len(keys) + 1)
    [(pages,)] = cursor(tx).execute("SELECT pg_relation_size('events') / current_setting('block_size')::int")
    for first in range(0, pages, _PAGES_AT_ONCE):
        bounds = f"({first},0)", f"({first + _PAGES_AT_ONCE},0)"
        rows = _select(tx, "ctid >= %s::tid AND ctid < %s::tid AND user_key %% %s = 0", *bounds, every)
        events = rows.weighted(numbers.take(rows.user_key, mode="clip"), state)
        yield events.take(events.user > 0)


def delete_until(tx: Transaction, key: int, until: int) -> int:
    """Delete one user's events up to a time in µs, and return how many there were."""
    query = "DELETE FROM events WHERE user_key = %s AND at <= 'epoch'::timestamptz + %s * interval '1 microsecond'"
    return cursor(tx).execute(query, [key, until]).rowcount


def orphans(tx: Transaction) -> int:
    """Events whose user has no row."""
    query = "SELECT count(*) FROM events WHERE NOT EXISTS (SELECT FROM users WHERE key = user_key)"
    return tx.exec_driver_sql(query).scalar_one()
