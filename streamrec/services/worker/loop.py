"""The worker's loop: fetch, decode, apply, refresh a little, and start again from Postgres after any failure."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress

from streamrec.broker.consumer import Fetched, GroupConsumer, LostPlaceError
from streamrec.broker.publisher import Publisher
from streamrec.errors import OutageError
from streamrec.positions import Partition, Position
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.health import Health
from streamrec.services.runtime.logs import logger
from streamrec.services.runtime.outages import Outages
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.worker.ingest import Batch, BatchDecoder, Ingest
from streamrec.services.worker.inputs import Inputs
from streamrec.services.worker.item_feed import ItemFeed
from streamrec.services.worker.meter import Meter
from streamrec.services.worker.recent_lists import RecentLists
from streamrec.services.worker.refresh import Refresher
from streamrec.services.worker.shares import Share
from streamrec.services.writing.store_cache import StoreCache
from streamrec.signals.trend.counts import wall_clock
from streamrec.store import activity, item_changes
from streamrec.store.database import retrying

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 2.0
_JOB = "work"
_PROVEN_SECONDS = 3  # the first turns after a failure succeed anyway, as its records have yet to be fetched again


class Worker:
    """One member of the consumer group."""

    def __init__(self, deployment: Deployment) -> None:
        settings = deployment.settings
        self.health = Health()
        self._deployment = deployment
        self._cache = StoreCache(deployment.database)
        deployment.cluster.require(*settings.required_topics)
        publisher = Publisher(settings)
        publisher.warm_up(*settings.list_topics, settings.topics.dead_letters)
        lists = RecentLists(settings, self._cache, publisher)
        self._decoder = BatchDecoder(settings)
        self._ingest = Ingest(deployment, self._cache, lists, publisher)
        self._item_ingest = Ingest(deployment, self._cache, lists, Publisher(settings))
        self._items = ItemFeed(settings.item_topics.keys(), self._apply_items)
        self._inputs = Inputs(deployment)
        self._loader = SnapshotLoader(deployment.database, warm=True)
        self._refresher = Refresher(deployment, self._cache, lists, self._loader)
        self._outages = Outages()
        self._meter = Meter(deployment, self._loader, self._outages)
        retrying(self._meter.start)()
        self._loader.reload()
        self._applier = ThreadPoolExecutor(1, thread_name_prefix="applier")
        self._in_flight: Future[None] | None = None
        self._clock = ThreadPoolExecutor(1, thread_name_prefix="clock")  # it may wait for a batch of items
        self._following: Future[None] | None = None
        self._checked_at = self._fetched_at = self._followed_at = self._resumed_at = 0.0
        self._backoff = _FIRST_BACKOFF

    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set. Outages are retried, and any other error is raised."""
        settings = self._deployment.settings
        if not self._loader.current.state.counts_as(settings.events):
            logger.warning("weights_not_adopted", remedy="the stored weights stay in force until `streamrec rebuild`")
        with (
            self._meter.reporting(),
            self._loader,
            closing(GroupConsumer(settings, settings.input_topics)) as consumer,
            self._applier,
            self._clock,
            closing(self._items),
        ):
            logger.info("worker_started", group=settings.group, topics=settings.input_topics)
            while not stop.is_set():
                try:
                    self._turn(consumer)
                    self.health.beat(self._outages.current if consumer.joined else "joining the consumer group")
                except OutageError as error:
                    self._recover(consumer, error, stop)
        logger.info("worker_stopped")

    def _turn(self, consumer: GroupConsumer) -> None:
        quiet = self._fetched_at < self._checked_at - 1 and not any(at.halted for at in consumer.positions.values())
        interval = activity.SAMPLE_SECONDS if self._in_flight or quiet else 1
        if not (consumer.must_seek or self._in_flight) and time.monotonic() > self._resumed_at + _PROVEN_SECONDS:
            self._outages.recovered(_JOB)
        if consumer.must_seek or time.monotonic() > self._checked_at + interval:
            self._finish()
            self._check_inputs(consumer)
        self._follow_clock()
        try:
            fetched = consumer.fetch(wait=0 if self._in_flight or self._refresher.busy else 0.1)
        except LostPlaceError as lost:
            self._finish()
            self._items.flush()
            self._inputs.halt(lost)
            consumer.must_seek = True
            return
        events = None
        self._fetched_at = time.monotonic() if fetched else self._fetched_at
        if fetched := self._items.take_from(fetched):
            events = self._decoder.events(fetched)
            self._ingest.prepare_events(events)
        self._finish()
        if fetched and fetched.large:  # a backlog: prepare the next batch while this one is applied
            self._in_flight = self._applier.submit(self._apply, events)
        else:
            self._apply(events)

    def _apply_items(self, fetched: Fetched) -> None:
        self._item_ingest.apply_items(items := self._decoder.items(fetched))
        self._meter.count_outcomes(items)

    def _apply(self, events: Batch | None) -> None:
        if events:
            with metrics.BATCH_SECONDS.time():
                published = self._ingest.apply_events(events, self._loader.current)
            metrics.LISTS.labels("events").inc(published)
            self._meter.count_outcomes(events)
            self._meter.add(published, events)
            self._backoff = _FIRST_BACKOFF
            self._outages.recovered(_JOB)
        self._meter.add(self._refresher.step(len(events.rows) if events else 0))

    def _finish(self) -> None:
        in_flight, self._in_flight = self._in_flight, None
        if in_flight:
            in_flight.result()

    def _check_inputs(self, consumer: GroupConsumer) -> None:
        """Follow Postgres if it says otherwise than memory: after a rebalance, a restore or an accepted gap."""
        if consumer.must_seek or self._differ(self._inputs.positions(consumer.assigned), consumer.positions):
            self._items.flush()
            stored = self._inputs.positions(consumer.assigned)
            # A worker that left may have written stale lists.
            self._refresher.restart(self._inputs.share(consumer.assigned) if consumer.joined else Share())
            consumer.seek(stored)
        consumer.mirror()
        self._meter.set_lag(consumer.lag())
        self._checked_at = time.monotonic()

    def _differ(self, stored: dict[Partition, Position], own: dict[Partition, Position]) -> bool:
        """Events do not wait for items that are being applied: those check their own offsets."""
        return stored.keys() != own.keys() or any(
            at.halted != own[partition].halted if partition.topic in self._items.unapplied else at != own[partition]
            for partition, at in stored.items()
        )

    def _follow_clock(self) -> None:
        if self._following and self._following.done():
            following, self._following = self._following, None
            following.result()
        if self._following is None and time.monotonic() > self._followed_at + 1:
            self._followed_at = time.monotonic()
            least_gap = self._deployment.settings.ranking.trend_interval_seconds / 2
            if item_changes.is_due(self._loader.current.state, wall_clock(), least_gap):
                self._following = self._clock.submit(self._apply_clock, least_gap)

    def _apply_clock(self, least_gap: float) -> None:
        with self._deployment.database.transaction() as tx:
            item_changes.follow_clock(tx, least_gap)

    def _recover(self, consumer: GroupConsumer, error: OutageError, stop: threading.Event) -> None:
        logger.warning("retrying", cause=str(error), after_seconds=self._backoff)
        metrics.OUTAGES.labels("worker").inc()
        self._outages.failed(_JOB, str(error))
        self.health.beat(str(error))
        with suppress(OutageError):
            self._finish()
        self._items.drop()
        self._cache.forget()
        consumer.must_seek = True
        stop.wait(self._backoff)
        self._resumed_at = time.monotonic()
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
