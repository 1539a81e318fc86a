"""One batch, from Kafka's records to committed rows and acknowledged lists."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
import polars as pl

from streamrec.broker.consumer import Fetched
from streamrec.broker.publisher import Publisher
from streamrec.broker.registry import deserializer_for
from streamrec.errors import OutageError
from streamrec.events.batch import EVENT_COLUMNS, Decoded
from streamrec.events.topics.decoder import EventDecoder, Record, decode_items
from streamrec.events.topics.messages import DeadLetter
from streamrec.positions import Advance
from streamrec.services.runtime import metrics
from streamrec.services.runtime.background import in_background
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing.event_writer import EventWriter, PreparedEvents
from streamrec.services.writing.list_publisher import ListPublisher
from streamrec.settings import Settings
from streamrec.store import activity, offsets, users
from streamrec.store.database import Transaction


@dataclass
class Batch:
    """Events, or items, and the stretch of each partition that they came from."""

    advances: list[Advance] = field(default_factory=list)
    rows: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=EVENT_COLUMNS))
    dead_letters: list[DeadLetter] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    oldest: float | None = None  # when its first record reached Kafka
    entries: PreparedEvents = field(init=False)  # events, once prepared

    def add(self, advances: list[Advance], records: Sequence[Record], decoded: Decoded) -> None:
        self.advances += advances
        self.rows = pl.concat([self.rows, decoded.rows]) if len(self.rows) else decoded.rows
        self.dead_letters += [DeadLetter.of(records[index], reason) for index, reason in decoded.rejected]
        self.outcomes += decoded.dropped + Counter({activity.DEAD_LETTERS: len(decoded.rejected)})
        if records and (stamp := records[0].timestamp()[1]) > 0:
            self.oldest = min(self.oldest or stamp / 1000, stamp / 1000)


class BatchDecoder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._decoders = {
            topic: EventDecoder(source, settings.events, deserializer_for(source, settings.registry))
            for topic, source in settings.event_topics.items()
        }

    def decode(self, fetched: Fetched) -> tuple[Batch, Batch]:
        """The items, and the events."""
        items, events, now = Batch(), Batch(), time.time_ns() // 1000
        for topic in sorted({advance.partition.topic for advance in fetched.advances}):
            advances = [advance for advance in fetched.advances if advance.partition.topic == topic]
            records = fetched.records.get(topic, [])
            if topic in self._decoders:
                events.add(advances, records, self._decoders[topic].decode(records, advances[0].start.topic_id, now))
            else:
                items.add(advances, records, decode_items(records, self._settings.events))
        return items, events


class Ingest:
    def __init__(self, deployment: Deployment, writer: EventWriter, lists: ListPublisher, publisher: Publisher) -> None:
        self._deployment = deployment
        self._writer = writer
        self._lists = lists
        self._publisher = publisher

    def prepare(self, items: Batch, events: Batch) -> None:
        """May run while the batch before is being applied. If that one fails, drop these too."""
        if items.advances:
            self._writer.prepare_items(items.rows)
        if events.advances:
            events.entries = self._writer.prepare(events.rows, time.time_ns() // 1000)

    def apply_events(self, batch: Batch, snapshot: RankingSnapshot) -> int:
        """Returns the number of lists published."""
        with metrics.BATCH_SECONDS.time(), self._exactly_once(batch) as tx:
            touched, outcomes = self._writer.record(tx, batch.entries, lambda rows: self._lists.rank(rows, snapshot))
            batch.outcomes += outcomes
            self._lists.publish(tx, touched, users.HISTORY + users.RANKING)
        metrics.LISTS.labels("events").inc(len(touched))
        return len(touched)

    def apply_items(self, batch: Batch) -> None:
        with self._exactly_once(batch) as tx:
            self._writer.record_items(tx, batch.rows)

    @contextmanager
    def _exactly_once(self, batch: Batch) -> Iterator[Transaction]:
        """Offsets commit with the work, after Kafka has acknowledged its output. A crash before then replays it."""
        with self._deployment.database.transaction() as tx, in_background(self._require_same_topics, batch.advances):
            offsets.advance(tx, batch.advances)
            yield tx
            letters = [(None, msgspec.json.encode(letter), None) for letter in batch.dead_letters]
            self._publisher.deliver(self._deployment.settings.topics.dead_letters, letters)
            activity.note_dead_letters(tx, batch.dead_letters)
            activity.count(tx, str(min(batch.advances).partition), batch.outcomes)
        for outcome, count in batch.outcomes.items():
            metrics.EVENTS.labels(outcome).inc(count)

    def _require_same_topics(self, advances: list[Advance]) -> None:
        """A consumer carries on at its old offset in a recreated topic, without a word."""
        expected = {(advance.partition.topic, advance.start.topic_id) for advance in advances}
        found = self._deployment.cluster.describe({name for name, _ in expected})
        if changed := expected - {(topic.name, topic.id) for topic in found.values()}:
            raise OutageError(f"the topic {min(changed)[0]} is not the one that was being read")
