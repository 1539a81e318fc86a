"""Each user's counts, by group, day and figure. The report's totals sum these rows, and those that expired."""

import numpy as np

from streamrec.arrays.ragged import Ragged
from streamrec.store.columns import Array, fetch_columns
from streamrec.store.database import Transaction, cursor

# A user's cells are in the order of group, falling day, and figure. None has the value 0.
CELL = np.dtype([("group", "<i4"), ("day", "<u2"), ("figure", "<u2"), ("value", "<f8")])

# Figures. Only totals have the first two: the users who were active on a day, and those last active on it.
ACTIVE, LAST_ACTIVE, EVENTS, POSITIVE, HITS, IMPRESSIONS, CLICKS, REVENUE, FIRST_TYPE = range(9)
NAMES = {
    EVENTS: "events",
    POSITIVE: "positive",
    HITS: "hits",
    IMPRESSIONS: "impressions",
    CLICKS: "clicks",
    REVENUE: "revenue",
}
DAYS_KEPT = 92
EARLIER = 0  # the day under which older counts are put together

_READ = """
SELECT coalesce((SELECT data FROM user_counts WHERE user_id = id), '') AS data FROM unnest(%b::text[]) id OFFSET 0
"""
_SAVE = """
INSERT INTO user_counts SELECT unnest(%b::text[]), unnest(%b::bytea[])
ON CONFLICT (user_id) DO UPDATE SET data = excluded.data
"""


def read(tx: Transaction, ids: list[str]) -> Ragged:
    """A row of CELL for each of these ids."""
    return fetch_columns(tx, _READ, [Array(ids)], {"data": [CELL]})["data"]


def save(tx: Transaction, ids: list[str], cells: Ragged) -> None:
    cursor(tx).execute(_SAVE, [Array(ids), Array(cells)])


def delete(tx: Transaction, ids: list[str]) -> None:
    if ids:
        cursor(tx).execute("DELETE FROM user_counts WHERE user_id = ANY(%b::text[])", [Array(ids)])
