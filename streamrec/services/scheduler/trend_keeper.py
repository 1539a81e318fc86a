"""Keeping the trend's counts current, and publishing the snapshot that all workers share."""

import threading
import time

from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.scheduler.stored_counts import StoredCounts, code_digest
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.store import activity, models, state, trend
from streamrec.store.database import Transaction, retrying
from streamrec.store.state import State

_EARLY_GROWTH = 1.2  # a young log changes its trend faster than the interval allows for
_BACKLOG = 2_000  # events from one step to the next
# A checkpoint is written once any of these has passed. They bound what a restart must count again.
_CHECKPOINT_OBSERVATIONS, _CHECKPOINT_ROWS, _CHECKPOINT_SECONDS = 2_000_000, 20_000, 3600


class TrendKeeper:
    """Holds the counts in memory, at the active model's half-lives and at those that a rollback would need."""

    def __init__(self, deployment: Deployment) -> None:
        self._database = deployment.database
        self._interval = deployment.settings.ranking.trend_interval_seconds
        self.lock = threading.Lock()  # a swap holds it from `recount` to `publish`
        self._code = code_digest()
        self._counts: StoredCounts | None = None
        self._half_lives = DEFAULT_HALF_LIVES  # of the next snapshot
        self._own_mark: int | None = None  # `trend_changed` after the last publication. Any other is a rival's
        self._unpublished = False
        self._to_forget = self._forgotten = 0  # requests made, and those dealt with
        self._logged = self._last_seen = 0  # events in the log at the last snapshot, and at the last step
        self._updated_at = self._saved_at = time.monotonic()

    def step(self) -> None:
        """Publish a snapshot, if one is due and anything has changed. After an OutageError, just call it again."""
        with self.lock:
            with self._database.transaction() as tx:
                now, logged, checkpoint = state.read(tx), activity.logged_events(tx), trend.checkpoint_name(tx)
            age, wanted = time.monotonic() - self._updated_at, _half_lives(now)
            metrics.TREND_AGE.set(age)
            if not (self._counts and self._counts.match(now, checkpoint)):
                self._resume()
            has_grown = self._has_grown(logged)
            if not self._counts or wanted not in self._counts.by_half_lives:
                self.recount(wanted)
            elif wanted != self._half_lives or age >= self._interval or has_grown:
                self._count_queue(self._counts, wanted)
                self._logged, self._updated_at = logged, time.monotonic()
            if self._unpublished or now.trend_changed != self._own_mark:
                self._publish_if_current()
            if self._must_forget():  # after publishing, so that a restart's first snapshot does not wait for it
                self.recount(wanted)
                self._publish_if_current()
            self._save_if_due()

    def forget_removed(self) -> None:
        """Have the next step count the log again, if events that were counted have been erased or have expired."""
        self._to_forget += 1

    @retrying
    def recount(self, half_lives: HalfLives) -> None:
        """Count the whole log afresh, for snapshots at these half-lives."""
        self._counts = None
        with self._database.transaction() as tx:
            logged, wanted = activity.logged_events(tx), [half_lives, *_after_a_rollback(tx, half_lives)]
        self._counts = StoredCounts.of_log(self._database, self._code, dict.fromkeys(wanted))
        self._half_lives, self._unpublished, self._logged = half_lives, True, logged
        self._updated_at = self._saved_at = time.monotonic()

    def snapshot(self) -> bytes:
        assert self._counts is not None
        return self._counts.by_half_lives[self._half_lives].snapshot().to_bytes()

    def publish(self, tx: Transaction, snapshot: bytes) -> None:
        """Store a snapshot of the present counts."""
        assert self._counts is not None
        counted_with = [*self._half_lives, self._counts.weights_version]
        trend.publish(tx, snapshot, counted_with, max(self._counts.counted[self._half_lives], default=0))
        self._own_mark = state.read(tx).trend_changed

    def published(self) -> None:
        """Note that the transaction of `publish` has committed."""
        self._unpublished = False

    def _has_grown(self, logged: int) -> bool:
        """Enough for an early snapshot. One waits for the end of a large backlog, which counting would slow."""
        arrived, self._last_seen = logged - self._last_seen, logged
        is_draining = min(arrived, self._logged) > _BACKLOG
        return logged > self._logged * _EARLY_GROWTH and not is_draining

    def _resume(self) -> None:
        self._counts = None  # before others are loaded
        self._counts = StoredCounts.of_checkpoint(self._database, self._code)
        self._unpublished, self._logged = True, -1  # the queue is counted first
        self.forget_removed()

    def _count_queue(self, counts: StoredCounts, half_lives: HalfLives) -> None:
        unpublished = self._unpublished or half_lives != self._half_lives
        self._half_lives, self._unpublished, self._logged = half_lives, True, -1  # so that an error only delays it
        self._unpublished = counts.count_queue(self._database, half_lives) or unpublished

    def _must_forget(self) -> bool:
        if not self._counts or (asked := self._to_forget) == self._forgotten:
            return False
        with self._database.transaction() as tx:
            removed = activity.removed_events(tx)
        self._forgotten = asked  # a recount that fails leaves no counts, and `_resume` asks again
        return removed != self._counts.removed

    def _publish_if_current(self) -> None:
        assert self._counts is not None
        snapshot = self.snapshot()
        with self._database.transaction() as tx:
            now = state.read(tx, lock=True)
            if _half_lives(now) != self._half_lives or not self._counts.match(now, trend.checkpoint_name(tx)):
                return
            self.publish(tx, snapshot)
        self.published()

    def _save_if_due(self) -> None:
        if (counts := self._counts) and (rows := counts.counted[self._half_lives]):
            large = sum(rows.values()) >= _CHECKPOINT_OBSERVATIONS or len(rows) >= _CHECKPOINT_ROWS
            if large or time.monotonic() >= self._saved_at + _CHECKPOINT_SECONDS:
                counts.save(self._database)
                self._saved_at = time.monotonic()


def _half_lives(now: State) -> HalfLives:
    return HalfLives(*now.half_lives) if now.half_lives else DEFAULT_HALF_LIVES


def _after_a_rollback(tx: Transaction, serving: HalfLives) -> list[HalfLives]:
    """The half-lives of the model that a rollback would choose, once one with `serving` is active."""
    now = state.read(tx)
    if now.active_version and _half_lives(now) != serving:
        return [_half_lives(now)]
    if previous := models.before_active(models.versions(tx), now.active_version):
        tuned = previous.report["settings"]
        return [HalfLives(tuned["trend_half_life_seconds"], tuned["slow_half_life_seconds"])]
    return []
