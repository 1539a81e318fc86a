"""Counting the trend, and publishing the snapshot that all workers share."""

import math
import threading
import time
from contextlib import closing
from itertools import chain

import numpy as np
import polars as pl

from streamrec.history.histories import Events, Histories
from streamrec.history.observations import OBSERVATION, observe
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.spill import Spill
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.store import activity, log, models, state, trend
from streamrec.store.database import Transaction
from streamrec.store.state import State

_QUEUE_ROWS = 64
_EARLY_GROWTH = 1.2  # a young log changes its trend faster than the interval allows for


class TrendKeeper:
    """The counts live in memory. When they may not match the queue or the model, they are recounted from the log."""

    def __init__(self, deployment: Deployment) -> None:
        self._database = deployment.database
        self._interval = deployment.settings.ranking.trend_interval_seconds
        self.lock = threading.Lock()  # a swap holds it from `recount` to `publish`
        self._counts: TrendCounts | None = None
        self._valid_for: tuple[object, ...] = ()
        self._logged = 0
        self._updated_at = time.monotonic()

    def step(self) -> None:
        """Publish a snapshot, if one is due and anything has changed."""
        with self.lock:
            with self._database.transaction() as tx:
                now, logged = state.read(tx), activity.logged_events(tx)
            age = time.monotonic() - self._updated_at
            metrics.TREND_AGE.set(age)
            if self._valid_for != _circumstances(now):
                self.recount(self._half_lives(now))
            elif age < self._interval and logged <= self._logged * _EARLY_GROWTH:
                return
            elif not self._count_queue():
                self._valid_for, self._updated_at = _circumstances(now), time.monotonic()
                return
            snapshot = self.snapshot()
            with self._database.transaction() as tx:
                if _circumstances(state.read(tx, lock=True)) == _circumstances(now):
                    self.publish(tx, snapshot)

    def recount(self, half_lives: HalfLives) -> None:
        """Count the whole log afresh, and empty the queue of what that covered."""
        self._valid_for, self._counts = (), None
        counts = TrendCounts(half_lives)
        with closing(Spill()) as spill:
            with self._database.long_transaction(snapshot=True) as tx:
                parts = activity.logged_events(tx) // log.EVENTS_PER_PART + 1
                for events in log.scan(tx, state.read(tx)):
                    spill.add(pl.DataFrame(events._asdict()), pl.col("user") % parts)
                trend.clear_queue(tx)  # of just what this snapshot of the log holds
            for rows in chain.from_iterable(spill.read(part, math.inf) for part in spill.parts):
                events, users = Events(*(column.to_numpy(writable=True) for column in rows)).renumbered()
                counts.add(observe(Histories.empty(users), events))
        self._counts = counts

    def snapshot(self) -> bytes:
        assert self._counts is not None
        return self._counts.snapshot().to_bytes()

    def publish(self, tx: Transaction, snapshot: bytes) -> None:
        trend.publish(tx, snapshot)
        self._valid_for = _circumstances(state.read(tx))
        self._logged, self._updated_at = activity.logged_events(tx), time.monotonic()

    def _count_queue(self) -> bool:
        assert self._counts is not None
        self._valid_for, found = (), False
        while True:
            with self._database.transaction() as tx:
                rows = trend.dequeue(tx, _QUEUE_ROWS)
            if rows:
                self._counts.add(np.frombuffer(b"".join(rows), OBSERVATION))
                found = True
            if len(rows) < _QUEUE_ROWS:
                return found

    def _half_lives(self, now: State) -> HalfLives:
        with self._database.transaction() as tx:
            reports = {version.version: version.report for version in models.versions(tx)}
        active = reports.get(now.active_version or 0)
        return HalfLives.of(active["settings"]) if active else DEFAULT_HALF_LIVES


def _circumstances(now: State) -> tuple[object, ...]:
    """A snapshot published by another scheduler, or never committed, shows here too."""
    return now.database_epoch, now.active_version, now.weights_version, now.trend_changed
