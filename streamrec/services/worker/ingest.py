"""One batch, from Kafka's records to committed rows and acknowledged lists."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import msgspec
import polars as pl

from streamrec.broker.consumer import Fetched
from streamrec.broker.publisher import Publisher
from streamrec.broker.registry import deserializer_for
from streamrec.errors import OutageError
from streamrec.events.batch import EVENT_COLUMNS, NO_ALIASES, NO_IMPRESSIONS, Decoded, stacked
from streamrec.events.retention import EXPIRED, unexpired
from streamrec.events.terms import Rejection
from streamrec.events.topics.decoder import EventDecoder, ItemDecoder, Record
from streamrec.events.topics.messages import DeadLetter
from streamrec.positions import Advance
from streamrec.services.admin import lost_erasures
from streamrec.services.runtime.background import in_background
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.worker.causes import cause_of
from streamrec.services.writing.event_writer import EventWriter, Locked, Merged, PreparedEvents
from streamrec.services.writing.histories import TooManyEntries
from streamrec.services.writing.list_publisher import ListPublisher
from streamrec.services.writing.login_writer import LoginWriter
from streamrec.services.writing.outcome_recorder import OutcomeRecorder
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings import Settings
from streamrec.store import activity, intake, offsets, users
from streamrec.store.database import Transaction
from streamrec.store.intake import Outcomes
from streamrec.store.log import LogRows
from streamrec.store.users import Users, UsersChangedError


@dataclass
class Batch:
    """Events, or items, and the stretch of each partition that they came from."""

    advances: list[Advance] = field(default_factory=list)
    rows: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=EVENT_COLUMNS))
    aliases: pl.DataFrame = field(default_factory=lambda: NO_ALIASES)
    impressions: pl.DataFrame = field(default_factory=lambda: NO_IMPRESSIONS)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    decoded: dict[str, Decoded] = field(default_factory=dict)  # by topic
    oldest: float | None = None  # when its first record reached Kafka
    prepared: PreparedEvents | None = None
    refused: Counter[str] = field(default_factory=Counter)  # by topic: valid records past the catalogue's limits
    origins: list[Record] = field(default_factory=list)  # for items: the record behind each of `rows`

    def add(self, advances: list[Advance], records: Sequence[Record], decoded: Decoded) -> None:
        self.advances += advances
        if records:
            self.decoded[advances[0].partition.topic] = decoded
        self.rows = stacked(self.rows, decoded.rows)
        self.aliases = stacked(self.aliases, decoded.aliases)
        self.impressions = stacked(self.impressions, decoded.impressions)
        self.dead_letters += [DeadLetter.of(records[index], reason) for index, reason in decoded.rejected]
        self.outcomes += decoded.dropped + Counter({activity.DEAD_LETTERS: len(decoded.rejected)})
        if records and (stamp := records[0].timestamp()[1]) > 0:
            self.oldest = min(self.oldest or stamp / 1000, stamp / 1000)

    def refuse(self, rows: list[Rejection]) -> None:
        """Make dead letters of the records behind these rows of items. A record gets one, however many rows it gave."""
        lettered = {(letter.topic, letter.partition, letter.offset) for letter in self.dead_letters}
        for row, reason in rows:
            record = self.origins[row]
            if (place := (record.topic(), record.partition(), record.offset())) not in lettered:
                lettered.add(place)
                self.dead_letters.append(DeadLetter.of(record, reason))
                self.outcomes[activity.DEAD_LETTERS] += 1
                self.refused[record.topic()] += 1


class BatchDecoder:
    def __init__(self, settings: Settings) -> None:
        self._decoders = {
            topic: EventDecoder(source, settings.events, deserializer_for(source, settings.registry))
            for topic, source in settings.event_topics.items()
        }
        self._item_decoders = {
            topic: ItemDecoder(source, settings.events, deserializer_for(source, settings.registry))
            for topic, source in settings.item_topics.items()
        }

    def events(self, fetched: Fetched) -> Batch:
        batch, now = Batch(), time.time_ns() // 1000
        for topic, advances, records in _by_topic(fetched):
            batch.add(advances, records, self._decoders[topic].decode(records, advances[0].start.topic_id, now))
        return batch

    def items(self, fetched: Fetched) -> Batch:
        batch = Batch()
        for topic, advances, records in _by_topic(fetched):
            batch.add(advances, records, decoded := self._item_decoders[topic].decode(records))
            batch.origins += [records[origin] for origin in decoded.origins]
        return batch


def _by_topic(fetched: Fetched) -> Iterator[tuple[str, list[Advance], Sequence[Record]]]:
    for topic in sorted({advance.partition.topic for advance in fetched.advances}):
        yield (
            topic,
            [each for each in fetched.advances if each.partition.topic == topic],
            fetched.records.get(topic, []),
        )


class Ingest:
    """Applies batches, each in one transaction. After any error the worker reads them again."""

    def __init__(self, deployment: Deployment, cache: StoreCache, lists: ListPublisher, publisher: Publisher) -> None:
        self._deployment, self._database = deployment, deployment.database
        self._writer, self._lists, self._publisher = EventWriter(cache, deployment.settings.events), lists, publisher
        self._outcomes = OutcomeRecorder(deployment.settings)
        self._erasures = lost_erasures.LostErasures(deployment, cache, lost_erasures.WORKERS_PATIENCE)
        self._logins = LoginWriter(deployment, cache, publisher, self._erasures.repeat_all)

    def prepare_events(self, batch: Batch) -> None:
        """May run while the batch before is being applied. If that one fails, drop this too."""
        batch.prepared = self._writer.prepare(batch.rows, time.time_ns() // 1000)

    def apply_events(self, batch: Batch, snapshot: RankingSnapshot) -> int:
        """Returns the number of lists published, and adds to the batch's outcomes."""
        return self._apply_aliases(batch, snapshot) + self._apply_events(batch, snapshot)

    def _apply_aliases(self, batch: Batch, snapshot: RankingSnapshot) -> int:
        """They commit before the offsets move, and a replay finds them stored."""
        published = 0

        def publish(tx: Transaction, accounts: Users) -> None:
            nonlocal published
            self._lists.rank(accounts, snapshot)
            self._lists.publish(tx, accounts, users.HISTORY + users.RANKING)
            published += len(accounts)

        if len(batch.aliases):
            batch.outcomes += self._logins.apply(batch.aliases, publish)
        return published

    def _apply_events(self, batch: Batch, snapshot: RankingSnapshot) -> int:
        assert batch.prepared
        if self._writer.has_met_devices:
            self._erasures.repeat_all()
        try:
            return self._commit(batch, batch.prepared, snapshot)
        except UsersChangedError:
            return self._apply_events(batch, snapshot)
        except TooManyEntries as error:
            *earlier, batch.prepared = batch.prepared.split(error.parts)
        # Some users at a time. Only the last part moves the offsets, and a replay finds the others already logged.
        in_place = [advance._replace(end=advance.start) for advance in batch.advances]
        parts = [Batch(in_place, prepared=prepared) for prepared in earlier]
        published = sum(self._apply_events(part, snapshot) for part in [*parts, batch])
        batch.outcomes += sum((part.outcomes for part in parts), Counter[str]())
        return published

    def _commit(self, batch: Batch, prepared: PreparedEvents, snapshot: RankingSnapshot) -> int:
        """The commit order. A crash at any step replays the batch."""
        writer, lists = self._writer, self._lists
        with self._database.transaction() as tx, in_background(self._require_same_topics, batch.advances):
            # 1. Advance the stored offsets. A replay, or a worker that has lost its partition, stops here.
            offsets.advance(tx, batch.advances)
            # 2. Lock the users. Appending first would deadlock on resent events, and let one slip past an erasure.
            locked = writer.lock(tx, prepared)
            # 3. Append to the log, and merge in memory meanwhile.
            with in_background(writer.append, tx, locked) as appended:
                merged = writer.merge(locked, locked.new)
                # 4. Rank, while the trend and the report get the events. All again if the log had some already.
                with in_background(self._queue, tx, locked, merged, appended) as queued:
                    lists.rank(merged.touched, snapshot)
            if (outcomes := queued.result()) is None:
                merged = writer.merge(locked, appended.result())
                outcomes = self._queue(tx, locked, merged, appended)
                lists.rank(merged.touched, snapshot)
            batch.outcomes += outcomes or Counter()
            # 5. Save the rows and produce their lists. Kafka acknowledges before the commit, so none is ever lost.
            lists.publish(tx, merged.touched, users.HISTORY + users.RANKING)
            # 6. Queue the impressions for the report. Produce the dead letters, acknowledged likewise.
            batch.outcomes += self._outcomes.record_impressions(tx, batch.impressions)
            self._account_for(tx, batch)
            # 7. On leaving the block: confirm that the input topics are still the same ones, and commit.
        return len(merged.touched)

    def _queue(self, tx: Transaction, locked: Locked, merged: Merged, appended: Future[LogRows]) -> Counter[str] | None:
        """Queue the events for the trend and the report, once the log has them. None if `merged` holds a resend."""
        if len(appended.result().at) < merged.logged:
            return None
        self._outcomes.record_events(tx, locked, merged)
        return self._writer.finish(tx, locked, merged)

    def apply_items(self, batch: Batch) -> None:
        """Steps 1, 6 and 7 of `apply_events`, around an update of the catalogue."""
        self._writer.prepare_items(batch.rows)
        with self._database.transaction() as tx, in_background(self._require_same_topics, batch.advances):
            offsets.advance(tx, batch.advances)
            batch.refuse(self._writer.record_items(tx, batch.rows))
            self._account_for(tx, batch)

    def _account_for(self, tx: Transaction, batch: Batch) -> None:
        letters = [(None, msgspec.json.encode(letter), None) for letter in batch.dead_letters]
        self._publisher.deliver(self._deployment.settings.topics.dead_letters, letters)
        origin, unweighted = str(min(batch.advances).partition), batch.prepared.unweighted if batch.prepared else {}
        notes = [(each.topic, each.partition, each.offset, cause_of(each.reason)) for each in batch.dead_letters]
        intake.note_dead_letters(tx, origin, notes)
        intake.add(
            tx,
            origin,
            {
                topic: _outcomes(decoded, self._recent(batch, decoded), list(unweighted), batch.refused[topic])
                for topic, decoded in batch.decoded.items()
            },
        )
        types = sum((decoded.dropped_types for decoded in batch.decoded.values()), Counter(unweighted))
        intake.count_causes(tx, origin, "type", types)
        activity.count(tx, origin, batch.outcomes)

    def _recent(self, batch: Batch, decoded: Decoded) -> pl.DataFrame:
        """One topic's rows, but for those that have expired."""
        if not batch.outcomes[EXPIRED]:
            return decoded.rows
        return unexpired(decoded.rows, self._deployment.settings.events, time.time_ns() // 1000)

    def _require_same_topics(self, advances: list[Advance]) -> None:
        """A consumer carries on at its old offset in a recreated topic, without a word."""
        expected = {(advance.partition.topic, advance.start.topic_id) for advance in advances}
        found = self._deployment.cluster.describe({name for name, _ in expected})
        if changed := expected - {(topic.name, topic.id) for topic in found.values()}:
            raise OutageError(f"the topic {min(changed)[0]} is not the one that was being read")


def _outcomes(decoded: Decoded, recent: pl.DataFrame, unweighted_types: list[str], refused: int) -> Outcomes:
    unweighted = int(recent["type"].is_in(unweighted_types).sum()) if unweighted_types else 0
    unlogged = unweighted + len(decoded.rows) - len(recent)
    advice, misread = next(iter(decoded.unread_fields.most_common(1)), (None, 0))
    usable, dropped = decoded.valid - unlogged, decoded.dropped.total() + unlogged
    return Outcomes(usable - refused, dropped, len(decoded.rejected) + refused, misread, advice)
