"""Counting the trend, and publishing the snapshot that all workers share."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import polars as pl

from streamrec.history.histories import Events, Histories
from streamrec.history.observations import OBSERVATION, observe
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.spill import Spill
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.store import activity, log, state, trend
from streamrec.store.database import Transaction
from streamrec.store.state import State

_QUEUE_ROWS = 64
_EARLY_GROWTH = 1.2  # a young log changes its trend faster than the interval allows for


class TrendKeeper:
    """Holds the counts in memory, and recounts them from the log whenever they may not match the queue or the model."""

    def __init__(self, deployment: Deployment) -> None:
        self._database = deployment.database
        self._interval = deployment.settings.ranking.trend_interval_seconds
        self.lock = threading.Lock()  # a swap holds it from `recount` to `publish`
        self._counts: TrendCounts | None = None
        self._valid_for: tuple[str, HalfLives, int] | None = None  # database epoch, half-lives and weights
        # `trend_changed` before and after the last publication, which may not have committed. Any other is a rival's.
        self._own_marks: tuple[int, ...] = ()
        self._counted: list[int] = []  # rows of the queue that may not have been deleted yet
        self._unpublished = False
        self._logged = 0
        self._updated_at = time.monotonic()

    def step(self) -> None:
        """Publish a snapshot, if one is due and anything has changed. After an OutageError, just call it again."""
        with self.lock:
            with self._database.transaction() as tx:
                now, logged = state.read(tx), activity.logged_events(tx)
            age = time.monotonic() - self._updated_at
            metrics.TREND_AGE.set(age)
            if not self._is_valid(now):
                self.recount(_half_lives(now))
            elif age >= self._interval or logged > self._logged * _EARLY_GROWTH:
                self._count_queue()
                self._logged, self._updated_at = logged, time.monotonic()
            if self._unpublished:
                snapshot = self.snapshot()
                with self._database.transaction() as tx:
                    if not self._is_valid(state.read(tx, lock=True)):
                        return
                    self.publish(tx, snapshot)
                self.published()

    def recount(self, half_lives: HalfLives) -> None:
        """Count the whole log afresh, and empty the queue of what that covered."""
        self._valid_for, self._counts = None, None
        counts = TrendCounts(half_lives)
        with closing(Spill()) as spill:
            with self._database.long_transaction(snapshot=True) as tx:
                now, logged = state.read(tx), activity.logged_events(tx)
                parts = logged // log.EVENTS_PER_PART + 1
                for events in log.scan(tx, now):
                    spill.add(pl.DataFrame(events._asdict()), pl.col("user") % parts)
                trend.clear_queue(tx)  # of just what this snapshot of the log holds
            for part in spill.parts:
                _count_part(counts, spill.read(part, 2 * log.EVENTS_PER_PART), parts)
        self._counts, self._valid_for = counts, (now.database_epoch, half_lives, now.weights_version)
        self._own_marks, self._counted, self._unpublished = (now.trend_changed,), [], True
        self._logged, self._updated_at = logged, time.monotonic()

    def snapshot(self) -> bytes:
        assert self._counts is not None
        return self._counts.snapshot().to_bytes()

    def publish(self, tx: Transaction, snapshot: bytes) -> None:
        """Store a snapshot of the present counts."""
        assert self._valid_for is not None
        before, (_, half_lives, weights_version) = state.read(tx).trend_changed, self._valid_for
        trend.publish(tx, snapshot, [*half_lives, weights_version])
        if before in self._own_marks:
            self._own_marks = before, state.read(tx).trend_changed

    def published(self) -> None:
        """Note that the transaction of `publish` has committed."""
        self._unpublished = False

    def _is_valid(self, now: State) -> bool:
        wanted = now.database_epoch, _half_lives(now), now.weights_version
        return self._valid_for == wanted and now.trend_changed in self._own_marks

    def _count_queue(self) -> None:
        """Rows are deleted after they are counted, and again if that fails: an error loses and doubles nothing."""
        assert self._counts is not None
        last = False
        while True:
            with self._database.transaction() as tx:
                trend.dequeue(tx, self._counted)
                rows = {} if last else trend.peek(tx, _QUEUE_ROWS)
            self._counted, last = list(rows), len(rows) < _QUEUE_ROWS
            if not rows:
                return
            self._counts.add(np.frombuffer(b"".join(rows.values()), OBSERVATION))
            self._unpublished = True


def _half_lives(now: State) -> HalfLives:
    return HalfLives(*now.half_lives) if now.half_lives else DEFAULT_HALF_LIVES


def _count_part(counts: TrendCounts, chunks: Iterator[pl.DataFrame], parts: int) -> None:
    """Count all events of every `parts`th user. They come in several chunks only if one user has millions."""
    histories, earlier = Histories.empty(0), Events.empty()
    for rows in chunks:
        events = Events(*(column.to_numpy(writable=True) for column in rows))
        events, histories = events._replace(user=events.user // parts), histories.merge(earlier)
        newcomers = max(0, int(events.user.max(initial=0)) + 1 - len(histories))
        histories, earlier = (
            Histories.from_lengths(np.pad(histories.lengths, (0, newcomers)), histories.entries),
            events,
        )
        counts.add(observe(histories, events))
