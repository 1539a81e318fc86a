"""The event log: one row for each event, unique on user and identity. Writers hold the user's row lock."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psycopg
from numpy.typing import NDArray

from streamrec.model.vectors import Events, strengths
from streamrec.store import users as user_rows
from streamrec.store.columns import Array, copy_in, fetch_columns
from streamrec.store.database import Transaction, cursor
from streamrec.store.state import State

_POSTGRES_EPOCH = 946_684_800_000_000
EVENTS_PER_PART = 1_000_000
_KINDS = {"user_key": "i8", "identity": "i8", "at": "i8", "value": "f8", "item_key": "i4", "type": "i2", "skipped": "?"}
_ALREADY_LOGGED = """
SELECT place - 1 AS place FROM unnest(%b::int8[], %b::int8[]) WITH ORDINALITY given (user_key, identity, place)
JOIN events USING (user_key, identity)
"""


class LogRows(NamedTuple):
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
        user = order[np.searchsorted(keys, self.user_key, sorter=order)].astype(np.int32)
        weights = np.array([state.weights.get(kind, 0.0) for kind in state.event_types], np.float64)
        return Events(user, self.item_key, strengths(weights[self.type], self.value, self.skipped), self.at)


def append(tx: Transaction, rows: LogRows) -> bool:
    """Log all of these rows or, if any is there already, none."""
    with suppress(psycopg.errors.UniqueViolation), cursor(tx).connection.transaction():  # a savepoint
        copy_in(tx, "events", rows._replace(at=rows.at - _POSTGRES_EPOCH)._asdict())
        return True
    return False


def not_logged(tx: Transaction, rows: LogRows) -> LogRows:
    logged = fetch_columns(tx, _ALREADY_LOGGED, [Array(rows.user_key), Array(rows.identity)], {"place": "i8"})
    return rows.take(np.delete(np.arange(len(rows.at)), logged["place"]))


def read(tx: Transaction, keys: NDArray[np.int64], state: State) -> Events:
    """All events of these users, who are named by their position in `keys`."""
    query = f"SELECT {', '.join(_KINDS)} FROM events WHERE user_key = ANY(%b::int8[])"
    rows = LogRows(**fetch_columns(tx, query, [Array(keys)], _KINDS))
    return rows._replace(at=rows.at + _POSTGRES_EPOCH).as_events(keys, state)


def split_by_events(event_counts: NDArray[np.int64], events_per_part: int) -> list[NDArray[np.intp]]:
    """Positions of users, in runs whose events are about as many as asked for."""
    part = np.cumsum(event_counts) // events_per_part
    return np.split(np.arange(len(part)), np.flatnonzero(np.diff(part)) + 1)


def read_in_parts(tx: Transaction, state: State, every: int = 1) -> Iterator[tuple[Events, int]]:
    """The log of every `every`th user, bots aside, as the events and the number of some whole users at a time."""
    after = 0
    while len(users := user_rows.page(tx, after, 200_000, ["event_count", "bot"])):
        after = int(users.key[-1])
        people = users.where(~users.bot & (users.key % every == 0))
        for part in split_by_events(people.event_count, EVENTS_PER_PART):
            yield read(tx, people.key[part], state), len(part)


def delete_until(tx: Transaction, key: int, until: int) -> int:
    query = "DELETE FROM events WHERE user_key = %s AND at <= 'epoch'::timestamptz + %s * interval '1 microsecond'"
    return cursor(tx).execute(query, [key, until]).rowcount


def orphans(tx: Transaction) -> int:
    """Events whose user has no row."""
    query = "SELECT count(*) FROM events WHERE NOT EXISTS (SELECT FROM users WHERE key = user_key)"
    return tx.exec_driver_sql(query).scalar_one()
