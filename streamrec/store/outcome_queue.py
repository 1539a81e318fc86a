"""Queue of what the report has yet to count. A batch appends in its own transaction, and the roll-up deletes.

A row holds one frame in Arrow's IPC format, whose `group` column holds positions in that row's list of groups.

| kind | columns besides `user_id` |
|---|---|
| EVENTS | `item`, `time`, `type`, `value`, `positive`; `group` and `hit`, arrays with an element for each slot |
| IMPRESSIONS | `item_id`, `time`, `timed`, `identity`, `group` |
| LOGINS | none: the ids are devices that have just joined an account |
| DOUBLES | a device's copies of events, as in EVENTS up to `positive`; the other's `kept_time` and `kept_type` |
"""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.formats import with_format, without_format
from streamrec.store.database import Transaction, cursor
from streamrec.store.log import LogRows
from streamrec.store.outcome_state import Group

EVENTS, IMPRESSIONS, LOGINS, DOUBLES = "events", "impressions", "logins", "doubles"
NOT_COUNTED = -1  # as the group of an event that can only click an impression

_MOST_SIZE = 100_000  # of one row
_MOST_ROWS = 20_000  # read at once
_OLDEST = """
SELECT id, kind, groups, data FROM (
    SELECT *, sum(size) OVER (ORDER BY id) - size AS before
    FROM (SELECT * FROM outcome_queue WHERE id > %s ORDER BY id LIMIT %s) oldest
) sized WHERE before < %s ORDER BY id
"""
_AGE = "(SELECT extract(epoch FROM clock_timestamp() - queued_at)::float8 FROM outcome_queue ORDER BY id {} LIMIT 1)"


class Queued(NamedTuple):
    id: int
    kind: str
    groups: tuple[Group, ...]
    rows: pl.DataFrame


def append(tx: Transaction, kind: str, rows: pl.DataFrame, groups: Sequence[Group] = (), slots: int = 1) -> None:
    """Each of `rows` will be counted in `slots` slots."""
    query = "INSERT INTO outcome_queue (size, kind, groups, data) VALUES (%s, %s, %s, %b)"
    for part in rows.iter_slices(_MOST_SIZE // slots):
        cursor(tx).execute(query, [len(part) * slots, kind, msgspec.json.encode(groups).decode(), _packed(part)])


def note_logins(tx: Transaction, device_ids: list[str]) -> None:
    """Have these devices' impressions and counts moved to the accounts that they have just joined."""
    append(tx, LOGINS, pl.DataFrame({"user_id": device_ids}, {"user_id": pl.String}))


def note_doubles(
    tx: Transaction, device_ids: list[str], copies: LogRows, positive: NDArray[np.bool_], kept: LogRows
) -> None:
    """Have these events taken out of their devices' counts, as the log now keeps another copy of each."""
    columns = {"item": copies.item_key, "time": copies.at, "type": copies.type, "value": copies.value}
    rows = {"user_id": device_ids, **columns, "positive": positive, "kept_time": kept.at, "kept_type": kept.type}
    append(tx, DOUBLES, pl.DataFrame(rows))


def devices_with_doubles(tx: Transaction) -> set[str]:
    found = cursor(tx).execute("SELECT data FROM outcome_queue WHERE kind = %s", [DOUBLES])
    return {device for (data,) in found for device in _unpacked(data)["user_id"].unique()}


def oldest(tx: Transaction, size: int, after: int = 0) -> list[Queued]:
    """The first rows with ids above `after`, until their sizes reach `size`. Raises NewerFormatError."""
    return [
        Queued(number, kind, msgspec.json.decode(groups, type=tuple[Group, ...]), _unpacked(data))
        for number, kind, groups, data in cursor(tx).execute(_OLDEST, [after, _MOST_ROWS, size])
    ]


def mentioning(tx: Transaction, user_ids: list[str]) -> Iterator[Queued]:
    """The rows that hold anything of these users, whole."""
    after, wanted = 0, pl.Series(user_ids, dtype=pl.String).implode()
    while page := oldest(tx, _MOST_SIZE, after):
        yield from (queued for queued in page if queued.rows["user_id"].is_in(wanted).any())
        after = page[-1].id


def replace(tx: Transaction, number: int, rows: pl.DataFrame) -> None:
    cursor(tx).execute("UPDATE outcome_queue SET data = %b WHERE id = %s", [_packed(rows), number])


def delete(tx: Transaction, numbers: list[int]) -> None:
    cursor(tx).execute("DELETE FROM outcome_queue WHERE id = ANY(%b::int8[])", [numbers])


def last_id(tx: Transaction) -> int:
    return cursor(tx).execute("SELECT coalesce(max(id), 0) FROM outcome_queue").fetchall()[0][0]


def ages(tx: Transaction) -> tuple[float, float] | None:
    """How many seconds the oldest row and the newest have waited. None if there is none."""
    [(first, last)] = cursor(tx).execute(f"SELECT {_AGE.format('ASC')}, {_AGE.format('DESC')}")
    return None if first is None else (first, last)


def _packed(rows: pl.DataFrame) -> bytes:
    # The oldest layout copies each text. The newest shares buffers, which would keep the ids of rows filtered out.
    rows.write_ipc_stream(buffer := io.BytesIO(), compression="lz4", compat_level=pl.CompatLevel.oldest())
    return with_format(buffer.getbuffer())


def _unpacked(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(bytes(without_format(data, "outcome")))
