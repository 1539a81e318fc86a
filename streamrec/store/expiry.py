"""Finding and deleting what is older than `events.retention_days`. Times are in µs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamrec.store import log
from streamrec.store.activity import RETENTION
from streamrec.store.columns import Array, fetch_columns
from streamrec.store.database import Transaction, cursor

_OWNERS = f"SELECT DISTINCT user_key FROM events WHERE {log.ON_PAGES} AND at < {log.TIME}"
_SIZES = "SELECT coalesce((SELECT event_count FROM users WHERE key = wanted), 0) AS size FROM unnest(%b::int8[]) wanted"
_WITH_ONLY_COUNTS = """
SELECT user_id, NOT EXISTS (SELECT FROM users WHERE id = user_id)
                AND NOT EXISTS (SELECT FROM impressions WHERE user_id = page.user_id) AS alone
FROM (SELECT user_id FROM user_counts WHERE user_id > %s ORDER BY user_id LIMIT %s) page ORDER BY user_id
"""


def owners(tx: Transaction, before: int) -> Iterator[NDArray[np.int64]]:
    """Keys of users who have earlier events, for some pages of the log at a time. No index orders it by time."""
    for bounds, _ in log.page_ranges(tx):
        yield fetch_columns(tx, _OWNERS, [*bounds, before], {"user_key": "i8"})["user_key"]


def event_counts(tx: Transaction, keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many events each of these users has in all."""
    return fetch_columns(tx, f"{_SIZES} OFFSET 0", [Array(keys)], {"size": "i8"})["size"]


def delete_events(tx: Transaction, keys: NDArray[np.int64], before: int) -> int:
    """Delete these locked users' earlier events, and return how many there were."""
    query = f"DELETE FROM events WHERE user_key = ANY(%b::int8[]) AND at < {log.TIME}"
    return cursor(tx).execute(query, [Array(keys), before]).rowcount


def has_happened(tx: Transaction) -> bool:
    """Whether any event has ever expired."""
    return cursor(tx).execute("SELECT EXISTS (SELECT FROM counts WHERE origin = %s)", [RETENTION]).fetchall()[0][0]


def counted_users(tx: Transaction, after: str, most: int) -> dict[str, bool]:
    """The next ids that have counts for the report, each with whether it has neither events nor impressions."""
    return dict(cursor(tx).execute(_WITH_ONLY_COUNTS, [after, most]).fetchall())
