"""The event log: one row for each event, unique on user, identity and item. Writers hold the user's row lock."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psycopg
from numpy.typing import NDArray

from streamrec.history.entry import type_codes
from streamrec.history.histories import Events, strengths
from streamrec.store.columns import Array, copy_in, fetch_columns
from streamrec.store.database import Transaction, cursor
from streamrec.store.state import State

_POSTGRES_EPOCH = 946_684_800_000_000
EVENTS_PER_PART = 1_000_000
_EVENTS_PER_READ = 500_000
_PAGES_AT_ONCE = 4_000
ON_PAGES = "ctid >= %s::tid AND ctid < %s::tid"
TIME = "'epoch'::timestamptz + %s * interval '1 microsecond'"
KINDS = {"user_key": "i8", "identity": "i8", "at": "i8", "value": "f8", "item_key": "i4", "type": "i2", "skipped": "?"}
_ALREADY_LOGGED = """
SELECT place - 1 AS place
FROM unnest(%b::int8[], %b::int8[], %b::int4[]) WITH ORDINALITY given (user_key, identity, item_key, place)
JOIN events USING (user_key, identity, item_key)
"""
_MOVE = """
WITH taken AS (
    DELETE FROM events USING unnest(%b::int8[], %b::int8[]) moves (source, target) WHERE user_key = source
    RETURNING source, target, identity, at, value, item_key, type, skipped
), given AS (
    INSERT INTO events (user_key, identity, at, value, item_key, type, skipped)
    SELECT target, identity, at, value, item_key, type, skipped FROM taken
    ORDER BY target, identity, item_key, at, source ON CONFLICT DO NOTHING RETURNING 1
), numbered AS (
    SELECT *, row_number() OVER same AS copy,
           first_value(at) OVER same AS first_at, first_value(type) OVER same AS first_type
    FROM taken WHERE (SELECT count(*) FROM taken) > (SELECT count(*) FROM given)
    WINDOW same AS (PARTITION BY target, identity, item_key ORDER BY at, source)
)
SELECT source, sent.identity, (extract(epoch FROM sent.at) * 1000000)::int8, sent.value, sent.item_key, sent.type,
       sent.skipped, (extract(epoch FROM coalesce(own.at, first_at)) * 1000000)::int8, coalesce(own.type, first_type)
FROM numbered sent LEFT JOIN events own
ON (own.user_key, own.identity, own.item_key) = (target, sent.identity, sent.item_key)
WHERE copy > 1 OR own.user_key IS NOT NULL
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

    def take(self, which: NDArray | slice) -> LogRows:
        columns: list[NDArray] = [column[which] for column in self]
        return LogRows(*columns)

    def distinct(self) -> NDArray[np.intp]:
        """Positions in the order of the log's key, which fills its index fastest. Of a repeated key, the first."""
        bits = int(self.user_key.max(initial=0)).bit_length()
        leading = (self.user_key << 62 - bits) + (self.identity >> bits + 2)  # one column sorts far faster than three
        order = np.argsort(leading)
        if not self._same_as_previous(order, leading).any():
            return order
        order = np.lexsort((self.item_key, self.identity, self.user_key))
        same = self._same_as_previous(order, self.item_key, self.identity, self.user_key)
        return order[np.append(True, ~same)]

    @staticmethod
    def _same_as_previous(order: NDArray[np.intp], *columns: NDArray) -> NDArray[np.bool_]:
        return np.logical_and.reduce([np.diff(column[order]) == 0 for column in columns])

    def as_events(self, keys: NDArray[np.int64], state: State) -> Events:
        """Weighted as `state` says, with each user named by their position in `keys`."""
        order = np.argsort(keys)
        return self.weighted(order[np.searchsorted(keys, self.user_key, sorter=order)].astype(np.int32), state)

    def weighted(self, user: NDArray[np.int32], state: State) -> Events:
        weights = np.array([state.weights.get(kind, 0.0) for kind in state.event_types], np.float64)
        strength = strengths(weights[self.type], self.value, self.skipped)
        return Events(user, self.item_key, strength, self.at, type_codes(state.event_types)[self.type])


def append(tx: Transaction, rows: LogRows) -> bool:
    """Log all of these rows or, if any is there already, none."""
    with suppress(psycopg.errors.UniqueViolation), cursor(tx).connection.transaction():  # a savepoint
        copy_in(tx, "events", rows._replace(at=rows.at - _POSTGRES_EPOCH)._asdict())
        return True
    return False


def not_logged(tx: Transaction, rows: LogRows) -> LogRows:
    """Those of these rows that the log lacks."""
    key = [Array(rows.user_key), Array(rows.identity), Array(rows.item_key)]
    logged = fetch_columns(tx, _ALREADY_LOGGED, key, {"place": "i8"})
    return rows.take(np.delete(np.arange(len(rows.at)), logged["place"]))


def read(tx: Transaction, keys: NDArray[np.int64], state: State) -> Iterator[Events]:
    """All events of these users, who are named by their position in `keys`, in parts of bounded size."""
    condition = """
    user_key = ANY(%b::int8[]) AND (user_key, identity, item_key) > (%s::int8, %s::int8, %s::int4)
    ORDER BY user_key, identity, item_key LIMIT %s
    """
    after = [0, 0, 0]
    while True:
        rows = _select(tx, condition, Array(keys[keys >= after[0]]), *after, _EVENTS_PER_READ)
        yield rows.as_events(keys, state)
        if len(rows.at) < _EVENTS_PER_READ:
            return
        after = [int(rows.user_key[-1]), int(rows.identity[-1]), int(rows.item_key[-1])]


def move(tx: Transaction, sources: NDArray[np.int64], targets: NDArray[np.int64]) -> tuple[LogRows, LogRows]:
    """Give each user's events to their counterpart in `targets`.

    Returns those that went, since that one had or gained a copy; and the same with that copy's time and type.
    """
    found = cursor(tx).execute(_MOVE, [Array(sources), Array(targets)]).fetchall()
    rows = np.array(found, [*KINDS.items(), ("kept_at", "i8"), ("kept_type", "i2")])
    gone = LogRows(*(np.ascontiguousarray(rows[name]) for name in KINDS))
    return gone, gone._replace(at=rows["kept_at"].copy(), type=rows["kept_type"].copy())


def dated_after(tx: Transaction, keys: NDArray[np.int64], time: int) -> LogRows:
    """These users' events after a time in µs."""
    return _select(tx, f"user_key = ANY(%b::int8[]) AND at > {TIME}", Array(keys), time)


def _select(tx: Transaction, condition: str, *parameters: object) -> LogRows:
    rows = LogRows(**fetch_columns(tx, f"SELECT {', '.join(KINDS)} FROM events WHERE {condition}", parameters, KINDS))
    return rows._replace(at=rows.at + _POSTGRES_EPOCH)


def scan(tx: Transaction, state: State, every: int = 1) -> Iterator[Events]:
    """The log of every `every`th user, bots aside, as it lies on disk. Users are numbered in the order of their keys.

    A user's events are scattered, so reading them user by user would visit each page dozens of times.
    """
    keys = np.sort(fetch_columns(tx, "SELECT key FROM users WHERE NOT bot", [], {"key": "i8"})["key"])
    numbers = np.zeros(keys.max(initial=0) + 2, np.int32)  # 0 for any other key
    numbers[keys] = np.arange(1, len(keys) + 1)
    for rows, _ in blocks(tx, every):
        events = rows.weighted(numbers.take(rows.user_key, mode="clip"), state)
        yield events.take(events.user > 0)


def blocks(tx: Transaction, every: int = 1) -> Iterator[tuple[LogRows, float]]:
    """The rows of every `every`th user as they lie on disk, some at a time, with the fraction of the log read."""
    for bounds, fraction in page_ranges(tx):
        yield _select(tx, f"{ON_PAGES} AND user_key %% %s = 0", *bounds, every), fraction


def page_ranges(tx: Transaction) -> Iterator[tuple[tuple[str, str], float]]:
    """Parameters for ON_PAGES that together cover the log, each with the fraction covered so far."""
    [(pages,)] = cursor(tx).execute("SELECT pg_relation_size('events') / current_setting('block_size')::int")
    for first in range(0, pages, _PAGES_AT_ONCE):
        yield (f"({first},0)", f"({first + _PAGES_AT_ONCE},0)"), min((first + _PAGES_AT_ONCE) / pages, 1)


def delete(tx: Transaction, keys: NDArray[np.int64], until: int, identities: NDArray[np.int64]) -> int:
    """Delete these users' events up to a time in µs, and those with these identities. Returns how many there were."""
    query = f"DELETE FROM events WHERE user_key = ANY(%b::int8[]) AND (at <= {TIME} OR identity = ANY(%b::int8[]))"
    return cursor(tx).execute(query, [Array(keys), until, Array(identities)]).rowcount


def orphans(tx: Transaction) -> int:
    """Events whose user has no row."""
    query = "SELECT count(*) FROM events WHERE NOT EXISTS (SELECT FROM users WHERE key = user_key)"
    return tx.exec_driver_sql(query).scalar_one()
