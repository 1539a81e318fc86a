"""How far each partition has been read. Workers follow these offsets, not those that Kafka keeps."""

from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from streamrec.errors import OutageError
from streamrec.positions import Advance, Partition, Position
from streamrec.store.database import Transaction, cursor
from streamrec.store.schema import offsets

_ADVANCE = """
UPDATE offsets SET next_offset = moved.stop, leader_epoch = moved.epoch
FROM unnest(%b::text[], %b::int4[], %b::text[], %b::int8[], %b::int8[], %b::int4[])
    moved (name, number, id, start, stop, epoch)
WHERE (topic, partition, topic_id, next_offset) = (name, number, id, start) RETURNING topic, partition
"""


class FencedError(OutageError):
    """The stored offsets are not where this batch began."""


def read(tx: Transaction) -> dict[Partition, Position]:
    return {Partition(*row[:2]): Position(*row[2:]) for row in tx.execute(sa.select(offsets))}


def advance(tx: Transaction, advances: Sequence[Advance]) -> None:
    """Move each offset, unless someone else has: then the batch is already applied, or is no longer ours."""
    rows = [(*at, start.topic_id, start.next_offset, end.next_offset, end.leader_epoch) for at, start, end in advances]
    moved = cursor(tx).execute(_ADVANCE, [list(column) for column in zip(*sorted(rows), strict=True)]).fetchall()
    for partition, start, _ in advances:
        if partition not in moved:
            raise FencedError(f"{partition} is no longer at offset {start.next_offset}")


def add(tx: Transaction, positions: Mapping[Partition, Position]) -> None:
    """Record partitions seen for the first time. The others keep their place."""
    if positions:
        tx.execute(insert(offsets).on_conflict_do_nothing(), _rows(positions))


def put(tx: Transaction, positions: Mapping[Partition, Position]) -> None:
    """Store positions unconditionally, for a reader that is alone on its topic."""
    row = insert(offsets)
    moved = offsets.c.next_offset != row.excluded.next_offset
    upsert = row.on_conflict_do_update(offsets.primary_key, set_={"next_offset": row.excluded.next_offset}, where=moved)
    tx.execute(upsert, _rows(positions))


def _rows(positions: Mapping[Partition, Position]) -> list[dict[str, object]]:
    return [partition._asdict() | position._asdict() for partition, position in sorted(positions.items())]


def remove(tx: Transaction, partitions: Iterable[Partition]) -> None:
    for partition in sorted(partitions):
        tx.execute(offsets.delete().filter_by(**partition._asdict()))


def set_halted(tx: Transaction, partition: Partition, seen: Position, reason: str | None) -> None:
    """Halt a partition, or resume it with None, unless it has moved since it was `seen`."""
    unchanged = {"topic_id": seen.topic_id, "next_offset": seen.next_offset}
    tx.execute(offsets.update().filter_by(**partition._asdict(), **unchanged).values(halted=reason))
