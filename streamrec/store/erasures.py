"""Who was erased, by a hash of their id, and up to what time."""

from streamrec.store.columns import Array
from streamrec.store.database import Transaction, cursor

_FIND = """
SELECT id, until FROM unnest(%b::text[]) wanted (id) JOIN erasures ON user_hash = sha256(convert_to(id, 'UTF8'))
WHERE EXISTS (SELECT FROM erasures)
"""
_RECORD = """
INSERT INTO erasures VALUES (sha256(convert_to(%s, 'UTF8')), %s)
ON CONFLICT (user_hash) DO UPDATE SET until = greatest(erasures.until, excluded.until)
"""


def find(tx: Transaction, ids: list[str]) -> dict[str, int]:
    """For those of these users who were erased, the time in µs up to which their events are dropped."""
    return dict(cursor(tx).execute(_FIND, [Array(ids)]).fetchall())


def record(tx: Transaction, user_id: str, until: int) -> None:
    cursor(tx).execute(_RECORD, [user_id, until])
