"""Places in a topic, as the broker reads them and the store keeps them."""

from typing import NamedTuple


class Partition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class Position(NamedTuple):
    topic_id: str  # tells a recreated topic from the old one
    next_offset: int
    leader_epoch: int = -1
    halted: str | None = None  # why reading has stopped


class Advance(NamedTuple):
    partition: Partition
    start: Position
    end: Position
