"""Stored impressions: one packed row for each user and day."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.store.columns import Array, fetch_columns
from streamrec.store.database import Transaction, cursor
from streamrec.store.log import KINDS, LogRows

# `item` is a key of `shown_items`.
IMPRESSION = np.dtype([("identity", "<i8"), ("time", "<i8"), ("item", "<i4"), ("group", "<i4"), ("clicked", "?")])

_MOST_AT_ONCE = 1_000_000  # impressions in memory, and one user's more
_USER_SIZE = 100  # in impressions, what else is held of a user
_OF_USERS = """
FROM unnest(%b::text[]) WITH ORDINALITY wanted (id, place), LATERAL (
    SELECT data FROM impressions WHERE user_id = id OFFSET 0
) own WHERE EXISTS (SELECT FROM impressions)
"""
_SAVE = """
INSERT INTO impressions SELECT unnest(%b::text[]), unnest(%b::int4[]), unnest(%b::bytea[])
ON CONFLICT (user_id, day) DO UPDATE SET data = excluded.data
"""
_EXPIRE = """
DELETE FROM impressions WHERE ctid = ANY(ARRAY(SELECT ctid FROM impressions WHERE day < %s ORDER BY day LIMIT %s))
"""
# The items are tested within the log's index, so only events on them are fetched.
_RESPONSES = """
SELECT place - 1 AS user_key, identity, (extract(epoch FROM at) * 1000000)::int8 AS at, value, item_key, type, skipped
FROM unnest(%b::text[], %b::int8[], %b::int4[], %b::int4[]) WITH ORDINALITY wanted (id, since, first, last, place),
LATERAL (SELECT key FROM users WHERE users.id = wanted.id AND last_active >= since OFFSET 0) active,
LATERAL (
    SELECT * FROM events WHERE user_key = key AND item_key = ANY((%b::int4[])[first:last])
    AND at >= 'epoch'::timestamptz + since * interval '1 microsecond' OFFSET 0
) own
"""


class Held(NamedTuple):
    """Records, each with its user's position among some ids."""

    user: NDArray[np.int64]
    records: NDArray[np.void]

    @classmethod
    def of_rows(cls, rows: Ragged) -> Held:
        return cls(np.repeat(np.arange(len(rows)), rows.lengths), rows.entries)

    @classmethod
    def joined(cls, *parts: Held) -> Held:
        return cls(np.concatenate([p.user for p in parts]), np.concatenate([p.records for p in parts]))

    def take(self, which: NDArray) -> Held:
        """By positions, or by a mask."""
        places = np.flatnonzero(which) if which.dtype == bool else which
        return Held(self.user[places], self.records.take(places))  # several times faster than indexing records

    def by_user(self) -> Held:
        """In the order of their users, and otherwise as they are."""
        return self.take(np.argsort(self.user, kind="stable"))

    def between(self, users: slice) -> Held:
        """Those of a run of users, who are numbered from 0 again. The records must be in the order of their users."""
        own = slice(*np.searchsorted(self.user, [users.start, users.stop]))
        return Held(self.user[own] - users.start, self.records[own])

    def rows(self, users: int) -> Ragged:
        """A row for each of this many users. The records must be in their order."""
        return Ragged(np.searchsorted(self.user, np.arange(users + 1)), self.records)


def read(tx: Transaction, ids: list[str]) -> Held:
    """All IMPRESSION records of these users."""
    kinds = {"place": "i8", "data": [IMPRESSION]}
    found = fetch_columns(tx, f"SELECT place, data {_OF_USERS}", [Array(ids)], kinds)
    return Held(np.repeat(found["place"] - 1, found["data"].lengths), found["data"].entries)


def counts(tx: Transaction, ids: list[str]) -> NDArray[np.int64]:
    """How many each of these users has."""
    query = f"SELECT place, length(data) AS bytes {_OF_USERS}"
    found = fetch_columns(tx, query, [Array(ids)], {"place": "i8", "bytes": "i4"})
    return np.bincount(found["place"] - 1, found["bytes"] // IMPRESSION.itemsize, len(ids)).astype(np.int64)


def parts_of(sizes: NDArray[np.int64]) -> list[slice]:
    """Runs of users, who have these numbers of impressions, that fit in memory together."""
    sizes = sizes + _USER_SIZE
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _MOST_AT_ONCE, prepend=-1)).tolist()
    return [slice(*bounds) for bounds in pairwise([*starts, len(sizes)])]


def save(tx: Transaction, ids: list[str], days: NDArray[np.int32], records: Ragged) -> None:
    """Replace whole rows, of which these are the three columns."""
    if ids:
        cursor(tx).execute(_SAVE, [Array(ids), Array(days), Array(records)])


def delete(tx: Transaction, ids: list[str]) -> None:
    if ids:
        cursor(tx).execute("DELETE FROM impressions WHERE user_id = ANY(%b::text[])", [Array(ids)])


def expire(tx: Transaction, first_day: int, most: int) -> int:
    """Delete up to `most` rows of earlier days, and return how many."""
    return cursor(tx).execute(_EXPIRE, [first_day, most]).rowcount


def responses(tx: Transaction, ids: list[str], since: NDArray[np.int64], items: Ragged) -> LogRows:
    """Each user's logged events on their row of item keys, from their time in µs. `user_key` is a place in `ids`."""
    bounds = items.starts.astype(np.int32)
    given = [Array(ids), Array(since), Array(bounds[:-1] + 1), Array(bounds[1:]), Array(items.entries)]
    return LogRows(**fetch_columns(tx, _RESPONSES, given, KINDS))
