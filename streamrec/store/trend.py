"""The shared trend snapshot, and the queue of observations that feeds it."""

from datetime import datetime

from streamrec.formats import with_format, without_format
from streamrec.store import schema, state
from streamrec.store.database import Transaction, cursor

_ROW_BYTES = 2**20


def enqueue(tx: Transaction, records: bytes, record_size: int) -> None:
    """Queue observations for the scheduler. Neither sequences nor clocks could tell it what the log has gained."""
    step = _ROW_BYTES // record_size * record_size
    for start in range(0, len(records), step):
        cursor(tx).execute("INSERT INTO observations (data) VALUES (%b)", [with_format(records[start : start + step])])


def peek(tx: Transaction, rows: int) -> dict[int, memoryview]:
    """The oldest rows of the queue, by id. Raises NewerFormatError."""
    found = cursor(tx).execute("SELECT id, data FROM observations ORDER BY id LIMIT %s", [rows])
    return {number: without_format(data, "observation") for number, data in found}


def oldest_queued(tx: Transaction) -> datetime | None:
    return cursor(tx).execute("SELECT (SELECT queued_at FROM observations ORDER BY id LIMIT 1)").fetchall()[0][0]


def dequeue(tx: Transaction, ids: list[int]) -> None:
    cursor(tx).execute("DELETE FROM observations WHERE id = ANY(%b::int8[])", [ids])


def clear_queue(tx: Transaction) -> None:
    cursor(tx).execute("DELETE FROM observations")


def publish(tx: Transaction, snapshot: bytes, counted_with: list[float]) -> None:
    """Store a snapshot. One counted with other half-lives or weights than the last outdates every list."""
    other = schema.state.c.trend_counted_with.is_distinct_from(counted_with)
    if tx.execute(schema.state.update().where(other).values(trend_counted_with=counted_with)).rowcount:
        state.mark(tx, "lists_outdated")
    state.mark(tx, "trend_changed")
    cursor(tx).execute("UPDATE trend SET data = %b", [snapshot])


def load(tx: Transaction) -> bytes | None:
    return cursor(tx).execute("SELECT (SELECT data FROM trend)").fetchall()[0][0]
