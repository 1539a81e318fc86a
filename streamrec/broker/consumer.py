"""A worker's consumer. The group assigns its partitions, and the offsets stored in Postgres say where it reads."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamrec.broker import clients
from streamrec.broker.reader import next_position, poll_batch
from streamrec.errors import OutageError, StreamrecError
from streamrec.positions import Advance, Partition, Position
from streamrec.settings import Settings

LARGE = 5_000


class LostPlaceError(OutageError):
    """Kafka does not have the offset that was asked for."""

    def __init__(self, partition: Partition, cause: str) -> None:
        super().__init__(f"{partition}: {cause}")
        self.partition = partition


@dataclass(frozen=True)
class Fetched:
    """One batch of records, and how it moves the position of each partition."""

    records: dict[str, list[Message]]  # by topic
    advances: list[Advance]
    large: bool  # so more is probably waiting

    def where(self, wanted: Callable[[str], bool]) -> Fetched | None:
        """The part that comes from the wanted topics, if any does."""
        advances = [advance for advance in self.advances if wanted(advance.partition.topic)]
        records = {topic: found for topic, found in self.records.items() if wanted(topic)}
        return Fetched(records, advances, self.large) if advances else None

    def followed_by(self, later: Fetched) -> Fetched:
        """The two as one batch."""
        starts = {advance.partition: advance.start for advance in later.advances + self.advances}
        ends = {advance.partition: advance.end for advance in self.advances + later.advances}
        topics = self.records.keys() | later.records.keys()
        records = {topic: self.records.get(topic, []) + later.records.get(topic, []) for topic in topics}
        return Fetched(records, [Advance(at, starts[at], ends[at]) for at in starts], later.large)


class GroupConsumer:
    """Subscribes to `topics`. After each rebalance `must_seek` is set, and nothing is read until `seek` is called."""

    def __init__(self, settings: Settings, topics: Sequence[str]) -> None:
        session_ms = int(settings.worker.session_timeout_seconds * 1000)
        frozen_ms = int(2 * settings.worker.delivery_timeout_seconds * 1000)
        timeouts = {
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": min(1000, session_ms // 4),
            # Also how long a request to join waits on a silent connection. The default is five minutes.
            "max.poll.interval.ms": max(30_000, session_ms, frozen_ms),
        }
        # The range assignor keeps equal partition numbers of all topics, and so one user, on one worker.
        fixed = clients.consumer_properties(settings) | {"partition.assignment.strategy": "range"}
        self._consumer = clients.create(Consumer, settings, clients.FETCHING | timeouts, fixed)
        self._batch_size = settings.worker.batch_size
        self.assigned: list[Partition] = []
        self.positions: dict[Partition, Position] = {}
        self.must_seek = False
        self.joined = False
        self._consumer.subscribe(list(topics), on_assign=self._assign, on_revoke=self._revoke, on_lost=self._revoke)

    def _assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Nothing is read until `seek`, which runs outside the callback, where a failure can be retried.
        consumer.assign([])
        self.assigned = [Partition(p.topic, p.partition) for p in partitions]
        self.must_seek = self.joined = True

    def _revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.assigned, self.positions = [], {}
        self.must_seek = True

    def seek(self, positions: Mapping[Partition, Position]) -> None:
        """Read the assigned partitions that are not halted from these positions, dropping whatever was prefetched."""
        self.positions = {partition: positions[partition] for partition in self.assigned if partition in positions}
        if self.assigned:
            with clients.translated():
                self._consumer.assign(self._offsets({p: at for p, at in self.positions.items() if not at.halted}))
        self.must_seek = False

    def fetch(self, wait: float) -> Fetched | None:
        """Return up to a batch of records, waiting at most `wait` seconds for the first; None while `must_seek`.

        Raises `LostPlaceError` if Kafka no longer has a position, and `OutageError` for other faults.
        """
        messages = poll_batch(self._consumer, self._batch_size, wait)
        if not messages or self.must_seek:
            return None
        records: dict[str, list[Message]] = defaultdict(list)
        last: dict[tuple[str, int], Message] = {}
        ends: list[Message] = []
        for message in messages:
            topic = message.topic()
            if message.error() is None:
                records[topic].append(message)  # type: ignore[index]
                last[topic, message.partition()] = message  # type: ignore[index]
            elif _marks_end(message):
                ends.append(message)
        before = dict(self.positions)
        for message in [*last.values(), *ends]:
            self._move_past(message)
        moved = [Advance(p, before[p], at) for p, at in self.positions.items() if at != before[p]]
        return Fetched(records, moved, len(messages) >= min(self._batch_size, LARGE)) if moved else None

    def _move_past(self, message: Message) -> None:
        """Advance past a record or an end-of-partition mark, which lies past any transaction markers."""
        partition, next_offset = next_position(message)
        if next_offset > self.positions[partition].next_offset:
            epoch = None if message.error() else message.leader_epoch()
            moved = {"next_offset": next_offset, "leader_epoch": -1 if epoch is None else epoch}
            self.positions[partition] = self.positions[partition]._replace(**moved)  # type: ignore[arg-type]

    def mirror(self) -> None:
        """Commit the positions to Kafka, for lag monitors. streamrec never reads them back."""
        if self.positions:
            with suppress(KafkaException):
                self._consumer.commit(offsets=self._offsets(self.positions), asynchronous=True)

    def lag(self) -> int:
        """The number of records not yet read, as of the last fetch."""
        ends = ((self._consumer.get_watermark_offsets(p, cached=True), p) for p in self._offsets(self.positions))
        return sum(max(0, marks[1] - place.offset) for marks, place in ends if marks)

    def close(self) -> None:
        with suppress(KafkaException):
            self._consumer.close()

    @staticmethod
    def _offsets(positions: Mapping[Partition, Position]) -> list[TopicPartition]:
        return [TopicPartition(*p, at.next_offset, leader_epoch=at.leader_epoch) for p, at in positions.items()]


def _marks_end(message: Message) -> bool:
    """Whether an error message is an end-of-partition mark. Raises unless the client recovers from it by itself."""
    error = message.error()
    assert error is not None
    if error.code() == KafkaError._PARTITION_EOF:
        return True
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
        raise LostPlaceError(next_position(message)[0], error.str())
    if error.fatal() or error.code() == KafkaError._FATAL:
        raise StreamrecError(f"Kafka: {clients.cause_of(error)}")
    if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION):
        return False  # the check of topic ids reports it
    raise clients.outage(error)
