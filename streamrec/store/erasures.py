"""Who was erased, under a keyed hash of their id, and which of their events must stay out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamrec.store.columns import Array
from streamrec.store.database import Transaction, cursor

# The inner hash is what the first release stored, so that its erasures could be converted.
_HASH = "sha256((SELECT key FROM erasure_key) || sha256(convert_to({}, 'UTF8')))"
_FIND = f"""
SELECT id, until, ahead FROM unnest(%(ids)b::text[]) wanted (id) JOIN erasures ON user_hash = {_HASH.format("id")}
WHERE EXISTS (SELECT FROM erasures)
"""
_FIND_WITH_ACCOUNTS = f"""
SELECT *, NULL FROM ({_FIND}) erased
UNION ALL
SELECT previous_id, NULL, NULL, user_id FROM aliases
WHERE previous_id = ANY(%(ids)b::text[]) AND EXISTS (SELECT FROM aliases)
"""
_RECORD = f"""
INSERT INTO erasures (user_hash, until, ahead)
SELECT {_HASH.format("id")}, until, ahead FROM unnest(%b::text[], %b::int8[], %b::bytea[]) given (id, until, ahead)
ON CONFLICT (user_hash) DO UPDATE
SET until = greatest(erasures.until, excluded.until), ahead = erasures.ahead || excluded.ahead
"""


class Erasure(NamedTuple):
    until: int  # µs: events up to this time are erased
    ahead: bytes = b""  # the `fingerprints` of those that were erased although dated later

    def includes(self, other: Erasure) -> bool:
        return self.until >= other.until and other.ahead in self.ahead

    def covers(self, user_id: str, times: NDArray[np.int64], identities: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of the user's events, given their times in µs and their identities, it erases."""
        covered = times <= self.until
        if self.ahead:
            covered |= np.isin(fingerprints(user_id, identities), np.frombuffer(self.ahead, "<u8"))
        return covered


def fingerprints(user_id: str, identities: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Hashes that recognise these events again, but say nothing of them to anyone who lacks the user's id."""
    return np.array([xxh3_64_intdigest(f"{identity} {user_id}".encode()) for identity in identities.tolist()], "<u8")


def find(tx: Transaction, ids: list[str]) -> dict[str, Erasure]:
    """The erasures of those of these users who were erased."""
    return {user: Erasure(until, ahead) for user, until, ahead in cursor(tx).execute(_FIND, {"ids": Array(ids)})}


def find_with_accounts(tx: Transaction, ids: list[str]) -> tuple[dict[str, Erasure], dict[str, str]]:
    """`find` and `aliases.accounts_of`, as of one moment and in one round trip."""
    rows = cursor(tx).execute(_FIND_WITH_ACCOUNTS, {"ids": Array(ids)}).fetchall()
    erased = {user: Erasure(until, ahead) for user, until, ahead, account in rows if account is None}
    return erased, {user: account for user, _, _, account in rows if account is not None}


def record(tx: Transaction, erased: dict[str, Erasure]) -> None:
    """Add to whatever was erased of these users before."""
    untils = np.array([erasure.until for erasure in erased.values()], np.int64)
    cursor(tx).execute(_RECORD, [Array(list(erased)), Array(untils), [erasure.ahead for erasure in erased.values()]])
