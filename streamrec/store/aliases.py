"""Which account each device belongs to. A device has no row in `users`, and its events are logged as the account's.

A link is made only under the locks of both its ids, and removed only under the account's.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from streamrec.store.columns import Array
from streamrec.store.database import Transaction, cursor

_SAVE = """
INSERT INTO aliases SELECT * FROM unnest(%b::text[], %b::text[], %b::int8[])
ON CONFLICT (previous_id) DO UPDATE SET at = excluded.at WHERE aliases.at < excluded.at
"""
_MISPLACED = """
SELECT previous_id, CASE WHEN own.id IS NULL THEN 'devices' ELSE 'a row' END
FROM aliases device LEFT JOIN users own ON own.id = previous_id
WHERE own.id IS NOT NULL OR EXISTS (SELECT FROM aliases WHERE user_id = device.previous_id)
"""


class Link(NamedTuple):
    previous_id: str  # the device
    user_id: str  # the account
    at: int  # µs: the time of the latest alias that said so


def accounts_of(tx: Transaction, ids: list[str]) -> dict[str, str]:
    """The account of each of these ids that is a device."""
    query = "SELECT previous_id, user_id FROM aliases WHERE previous_id = ANY(%b::text[])"
    return dict(cursor(tx).execute(query, [Array(ids)]).fetchall())


def account_of(tx: Transaction, user_id: str) -> str:
    """The id itself, unless it is a device."""
    return accounts_of(tx, [user_id]).get(user_id, user_id)


def links_of(tx: Transaction, accounts: list[str]) -> list[Link]:
    """These accounts' links, in the byte order of their devices."""
    query = "SELECT previous_id, user_id, at FROM aliases WHERE user_id = ANY(%b::text[]) ORDER BY previous_id"
    return [Link(*row) for row in cursor(tx).execute(query, [Array(accounts)])]


def device_counts(tx: Transaction, ids: list[str]) -> Counter[str]:
    query = "SELECT user_id, count(*) FROM aliases WHERE user_id = ANY(%b::text[]) GROUP BY user_id"
    return Counter(dict(cursor(tx).execute(query, [Array(ids)]).fetchall()))


def save(tx: Transaction, links: list[Link]) -> None:
    """Add the links of distinct devices. One that is there already keeps the later time."""
    if links:
        devices, accounts, times = map(list, zip(*links, strict=True))
        cursor(tx).execute(_SAVE, [Array(devices), Array(accounts), Array(np.array(times, np.int64))])


def remove(tx: Transaction, devices: list[str]) -> None:
    cursor(tx).execute("DELETE FROM aliases WHERE previous_id = ANY(%b::text[])", [Array(devices)])


def misplaced(tx: Transaction) -> list[tuple[str, str]]:
    """Devices that have what only an account may, each with what that is."""
    return cursor(tx).execute(_MISPLACED).fetchall()
