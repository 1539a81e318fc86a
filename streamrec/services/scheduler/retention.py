"""Applying `events.retention_days`: old events leave the log and their users' histories, some users at a time."""

import time
from collections.abc import Callable
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from streamrec.broker.publisher import Publisher
from streamrec.history.histories import Histories
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.logs import logger
from streamrec.services.writing import histories, records, tombstones
from streamrec.services.writing.list_publisher import next_revisions
from streamrec.store import activity, expiry, outcome_state, state, user_counts, users
from streamrec.store.database import retrying
from streamrec.store.outcome_state import DAY

_LONGEST_PAUSE_SECONDS = 12 * 3600
_PASSES_PER_PERIOD = 10  # so that the log holds at most a tenth more than it should
_STEP_EVENTS = 20_000  # read in one transaction, and one user's more. A worker may wait for a step to end
_USER_SIZE = 40  # in events, what else a user costs
_COUNTS_AT_ONCE = 5_000


class Retention:
    """A pass records no progress: each step commits whole, and the next finds what is left. Passes may overlap."""

    def __init__(self, deployment: Deployment, stopped: Callable[[], bool] = bool) -> None:
        self._deployment, self._database, self._stopped = deployment, deployment.database, stopped
        self._settings = deployment.settings.events
        self._next_pass = 0.0

    @property
    def is_due(self) -> bool:
        return self._settings.retention_days is not None and time.monotonic() >= self._next_pass

    def expire(self) -> int:
        """Make one pass, unless `stopped` says so between two steps. Returns the number of events deleted."""
        if (days := self._settings.retention_days) is None:
            return 0
        histories.warm_up()
        started = time.monotonic()
        with self._database.transaction() as tx:
            before = self._settings.oldest_kept(state.clock(tx))
        deleted = self._expire_events(before)
        self._expire_counts(before // DAY)
        self._next_pass = started + min(_LONGEST_PAUSE_SECONDS, days * 86_400 / _PASSES_PER_PERIOD)
        if deleted:
            logger.info("events_expired", events=deleted)
        return deleted

    def _expire_events(self, before: int) -> int:
        deleted, again = 0, False
        for keys in self._steps(before):
            if self._stopped():
                return deleted
            events, found = self._step(keys, before)
            deleted += events
            again |= found < len(keys)  # a login may have given their events to an account that had no old ones
        return deleted + (self._expire_events(before) if again else 0)

    def _steps(self, before: int) -> list[NDArray[np.int64]]:
        """The keys of all users who have earlier events, in runs that each make one transaction."""
        keys = np.empty(0, np.int64)
        with self._database.long_transaction(snapshot=True) as tx:
            for more in expiry.owners(tx, before):
                if self._stopped():
                    return []
                keys = np.union1d(keys, more)
            sizes = expiry.event_counts(tx, keys)
        keys, sizes = keys[sizes > 0], sizes[sizes > 0] + _USER_SIZE  # events of no user are for `verify` to report
        step = (np.cumsum(sizes) - sizes) // _STEP_EVENTS
        return np.split(keys, np.flatnonzero(np.diff(step)) + 1) if len(keys) else []

    @retrying
    def _step(self, keys: NDArray[np.int64], before: int) -> tuple[int, int]:
        """Returns the number of events deleted, and that of the users who still existed."""
        with self._database.transaction() as tx:
            locked, now = users.lock_existing(tx, keys, (*users.SUMMARY, "revision"), wait=True), state.read(tx)
            if not (deleted := expiry.delete_events(tx, locked.key, before)):
                return 0, len(locked)
            locked.history = Histories.empty(len(locked))
            histories.recompute(tx, locked, np.ones(len(locked), bool), now)
            # If this transaction aborts after its tombstones, the output repair publishes those users' lists again.
            gone = locked.where(locked.event_count == 0)
            revisions = zip(gone.id, next_revisions(tx, gone).tolist(), strict=True)
            sent = [records.tombstone(user, at, now.deployment_id, "expired") for user, at in revisions]
            tombstones.deliver(self._deployment, self._publisher, now, sent)
            users.delete(tx, gone.key)
            activity.count(tx, activity.RETENTION, {activity.LOGGED: -deleted})
            histories.save_unranked(tx, locked.where(locked.event_count > 0))
        return deleted, len(locked)

    @cached_property
    def _publisher(self) -> Publisher:
        return Publisher(self._deployment.settings)

    def _expire_counts(self, first_day: int) -> None:
        after: str | None = ""
        while after is not None and not self._stopped():
            after = self._delete_counts(after, first_day)

    @retrying
    def _delete_counts(self, after: str, first_day: int) -> str | None:
        """Of the next users, forget those who have nothing but counts of earlier days. Returns the last id seen.

        The report's totals stay as they are, or past days and experiments would keep only the users who came back.
        """
        with self._database.transaction() as tx:
            outcome_state.lock(tx)
            page = expiry.counted_users(tx, after, _COUNTS_AT_ONCE)
            if ids := [user for user, alone in page.items() if alone]:
                cells = user_counts.read(tx, ids)
                user_counts.delete(tx, list(compress(ids, ~cells.any(cells.entries["day"] >= first_day))))
        return next(reversed(page), None)
