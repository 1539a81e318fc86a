"""The shared trend snapshot, the queue of observations that feeds it, and a checkpoint of its counts.

Rows leave the queue only in the transaction that writes a checkpoint with them, so the two add up to the log.
"""

import uuid
from collections.abc import Iterable
from compression import zstd
from datetime import datetime

from streamrec.formats import with_format, without_format
from streamrec.store import schema, state
from streamrec.store.database import ContentionError, Transaction, cursor

_ROW_BYTES, _CHUNK_BYTES = 2**20, 8 * 2**20


def enqueue(tx: Transaction, records: bytes, record_size: int) -> None:
    """Queue observations for the scheduler. Neither sequences nor clocks could tell it what the log has gained."""
    step = _ROW_BYTES // record_size * record_size
    for start in range(0, len(records), step):
        packed = zstd.compress(records[start : start + step], level=1)  # far quicker than storing what it saves
        cursor(tx).execute("INSERT INTO observations (data) VALUES (%b)", [with_format(packed)])


def queued(tx: Transaction) -> set[int]:
    """The ids of all rows of the queue. A lower one may yet commit."""
    return {number for (number,) in cursor(tx).execute("SELECT id FROM observations")}


def peek(tx: Transaction, ids: Iterable[int]) -> dict[int, bytes]:
    """These rows of the queue, oldest first. Raises NewerFormatError."""
    found = cursor(tx).execute("SELECT id, data FROM observations WHERE id = ANY(%b::int8[]) ORDER BY id", [list(ids)])
    return {number: zstd.decompress(without_format(data, "observation")) for number, data in found}


def oldest_queued(tx: Transaction) -> datetime | None:
    """When the first of the observations that the snapshot lacks was queued."""
    query = "SELECT queued_at FROM observations WHERE id > (SELECT counted_through FROM trend) ORDER BY id LIMIT 1"
    return cursor(tx).execute(f"SELECT ({query})").fetchall()[0][0]


def checkpoint_name(tx: Transaction) -> str | None:
    return cursor(tx).execute("SELECT (SELECT checkpoint FROM trend)").fetchall()[0][0]


def load_checkpoint(tx: Transaction) -> bytes:
    """Empty before the first."""
    return b"".join(data for (data,) in cursor(tx).execute("SELECT data FROM trend_chunks ORDER BY position"))


def save_checkpoint(tx: Transaction, data: bytes, replaces: str | None, counted: set[int]) -> str:
    """Store counts, take the rows that they hold off the queue, and return the checkpoint's name.

    Raises ContentionError unless the stored one is named `replaces`: another may hold rows that these counts lack.
    """
    name, query = uuid.uuid4().hex, "UPDATE trend SET checkpoint = %s WHERE checkpoint IS NOT DISTINCT FROM %s"
    if not cursor(tx).execute(query, [name, replaces]).rowcount:
        raise ContentionError("another scheduler has stored the trend's counts meanwhile")
    cursor(tx).execute("DELETE FROM trend_chunks")
    for position, start in enumerate(range(0, len(data), _CHUNK_BYTES)):
        chunk = memoryview(data)[start : start + _CHUNK_BYTES]
        cursor(tx).execute("INSERT INTO trend_chunks VALUES (%s, %b)", [position, chunk])
    cursor(tx).execute("DELETE FROM observations WHERE id = ANY(%b::int8[])", [list(counted)])
    return name


def publish(tx: Transaction, snapshot: bytes, counted_with: list[float], counted_through: int) -> None:
    """Store a snapshot. One counted with other half-lives or weights than the last outdates every list."""
    other = schema.state.c.trend_counted_with.is_distinct_from(counted_with)
    if tx.execute(schema.state.update().where(other).values(trend_counted_with=counted_with)).rowcount:
        state.mark(tx, "lists_outdated")
    state.mark(tx, "trend_changed")
    cursor(tx).execute("UPDATE trend SET data = %b, counted_through = %s", [snapshot, counted_through])


def load(tx: Transaction) -> bytes | None:
    """In pieces, since the driver holds the GIL while it copies a value. None before the first."""
    query = "SELECT substring(data, start, %s) FROM trend, generate_series(1, length(data), %s) start ORDER BY start"
    return b"".join(piece for (piece,) in cursor(tx).execute(query, [_ROW_BYTES] * 2)) or None
