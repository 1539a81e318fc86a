"""The shared trend snapshot, and the queue of observations that feeds it."""

from streamrec.formats import with_format, without_format
from streamrec.store import state
from streamrec.store.database import Transaction, cursor

_TAKE = (
    "DELETE FROM observations WHERE id = ANY(ARRAY(SELECT id FROM observations ORDER BY id LIMIT %s)) RETURNING data"
)
_ROW_BYTES = 2**20


def enqueue(tx: Transaction, records: bytes, record_size: int) -> None:
    """Queue observations for the scheduler. Neither sequences nor clocks could tell it what the log has gained."""
    step = _ROW_BYTES // record_size * record_size
    for start in range(0, len(records), step):
        cursor(tx).execute("INSERT INTO observations (data) VALUES (%b)", [with_format(records[start : start + step])])


def dequeue(tx: Transaction, rows: int) -> list[memoryview]:
    """Delete and return the oldest rows of the queue. Raises NewerFormatError."""
    return [without_format(data, "observation") for (data,) in cursor(tx).execute(_TAKE, [rows])]


def clear_queue(tx: Transaction) -> None:
    cursor(tx).execute("DELETE FROM observations")


def publish(tx: Transaction, snapshot: bytes) -> None:
    state.mark(tx, "trend_changed")
    cursor(tx).execute("UPDATE trend SET data = %b", [snapshot])


def load(tx: Transaction) -> bytes | None:
    return cursor(tx).execute("SELECT (SELECT data FROM trend)").fetchall()[0][0]
