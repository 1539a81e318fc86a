"""Keeping idle users' lists current, a small step at a time between live batches.

Nothing records that a refresh is done: a worker on an old model may write behind the cursor. Each worker goes round
all users whenever what it ranks with has changed, and now and then besides.
"""

import math
import random
import time

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.ranking import republish
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import staleness
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing import histories
from streamrec.services.writing.list_publisher import ListPublisher
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import users
from streamrec.store.state import State
from streamrec.store.users import Users

_SCAN_ROWS = 5_000
_STEP_USERS, _STEP_USERS_WHEN_LIVE = 1_000, 150  # events wait for a step to end
_RETRY_SECONDS = 1
_NO_KEYS = np.empty(0, np.int64)
_AGING = np.dtype([("last_active", "i8"), ("key", "i8")])


class Refresher:
    """Scans all users in rounds, and ranks again those whose lists are stale or due."""

    def __init__(self, deployment: Deployment, cache: StoreCache, lists: ListPublisher) -> None:
        self._database, self._settings = deployment.database, deployment.settings
        self._cache, self._lists = cache, lists
        self._snapshot: RankingSnapshot | None = None
        self._cursor: int | None = None
        self._round_end: int | None = None  # the key at which this round ends, once the cursor has wrapped
        self._wrapped = False
        self._next_round = 0.0
        self._stale = _NO_KEYS
        self._aging = np.empty(0, _AGING)  # due for a timed republish, which has a rate budget
        self._next_republish = 0.0

    def restart(self) -> None:
        """Begin a new round at the next step."""
        self._snapshot, self._stale, self._aging = None, _NO_KEYS, self._aging[:0]

    @property
    def busy(self) -> bool:
        return self._round_end is not None or len(self._stale) > 0

    def step(self, snapshot: RankingSnapshot, live: bool) -> int:
        """Do a little, or less while events are coming, and return the number of lists published."""
        now, most = time.monotonic(), _STEP_USERS_WHEN_LIVE if live else _STEP_USERS
        if snapshot is not self._snapshot or (now > self._next_round and not self.busy):
            self._begin_round(snapshot)
        if len(self._stale):
            keys, self._stale = np.split(self._stale, [most])
            return self._refresh(keys, snapshot, "refresh")
        if len(self._aging) and now >= self._next_republish:
            rate = self._settings.ranking.republish_per_second
            taken, self._aging = np.split(self._aging, [int(np.clip(rate / 5, 1, most))])
            self._next_republish = now + len(taken) / rate
            return self._refresh(taken["key"], snapshot, "timer")
        if self._round_end is not None:
            self._scan(snapshot)
        return 0

    def _begin_round(self, snapshot: RankingSnapshot) -> None:
        if self._cursor is None:  # workers start apart, so that they share the work
            with self._database.transaction() as tx:
                self._cursor = random.randint(0, users.last_key(tx))
        self._snapshot, self._round_end, self._wrapped = snapshot, self._cursor, False
        self._next_round = time.monotonic() + self._settings.worker.sweep_interval_seconds

    def _scan(self, snapshot: RankingSnapshot) -> None:
        with self._database.transaction() as tx:
            now = self._cache.confirm(tx)
            columns = ("id", *users.FRESHNESS) if snapshot.state.experiments else users.FRESHNESS
            rows = users.page(tx, self._cursor or 0, _SCAN_ROWS, columns)
        unpublished, stale, aging = self._sort_out(rows, snapshot, now)
        self._stale = rows.key[unpublished | stale]
        self._queue_aging(rows, aging & ~unpublished & ~stale)
        at_end = len(rows) < _SCAN_ROWS
        self._cursor = 0 if at_end else int(rows.key[-1])
        if self._wrapped and (at_end or self._cursor >= (self._round_end or 0)):
            self._round_end = None
        self._wrapped |= at_end

    def _queue_aging(self, rows: Users, which: NDArray[np.bool_]) -> None:
        """Keep as many as the budget allows until the next snapshot, the most recently active first."""
        if which.any():
            ranking = self._settings.ranking
            found = np.rec.fromarrays([rows.last_active[which], rows.key[which]], dtype=_AGING)
            queue = np.concatenate([self._aging[~np.isin(self._aging["key"], found["key"])], found])
            budget = math.ceil(ranking.republish_per_second * ranking.trend_interval_seconds)
            self._aging = queue[np.argsort(-queue["last_active"])[:budget]]

    def _sort_out(self, rows: Users, snapshot: RankingSnapshot, now: State) -> tuple[NDArray[np.bool_], ...]:
        """Lists that must be published again; those that must be ranked again; and those due for a timed republish."""
        stale = staleness(rows, snapshot.state, snapshot.unavailable, snapshot.pushed.values())
        if not snapshot.is_active(now) or not _same_epoch(snapshot.state, now):  # leave the rest to the next snapshot
            unpublished = staleness(rows, now, snapshot.unavailable).unpublished
            return unpublished, stale.ineligible, np.zeros(len(rows), bool)
        plain = all(slot.ranker == "fold_in" for slot in snapshot.state.pushed_rules)
        ranking = self._settings.ranking.model_copy(update={"plain_fold_in": plain, "ranker": "learned"})
        aging = republish.due(rows.last_active, rows.ranked_at, snapshot.model, snapshot.trend, ranking)
        return stale.unpublished | (rows.model_version != snapshot.version), stale.any, aging

    def _refresh(self, keys: NDArray[np.int64], snapshot: RankingSnapshot, cause: str) -> int:
        with self._database.transaction() as tx:
            rows = users.lock_existing(tx, keys, {*users.SUMMARY, *users.FRESHNESS, "personal"}, wait=False)
            if len(rows) < len(keys):  # their holder may abort, so look again
                self._next_round = min(self._next_round, time.monotonic() + _RETRY_SECONDS)
            now = self._cache.confirm(tx)
            rows = rows.where(np.logical_or.reduce(self._sort_out(rows, snapshot, now)))
            if len(parts := histories.parts_of(rows, now)) > 1:
                rows, rest = rows.take(parts[0]), rows.key[len(parts[0]) :]
                self._stale = np.concatenate([rest, self._stale])
            unpublished = self._sort_out(rows, snapshot, now)[0]
            rewritten = users.HISTORY if (rows.weights_version != now.weights_version).any() else ()
            histories.load(tx, rows, now)
            old_list, old_others, was_personal = rows.list, rows.slot_lists, rows.personal
            self._lists.rank(rows, snapshot)
            changed = unpublished | (rows.personal != was_personal) | _differ(old_list, rows.list)
            changed |= _differ(old_others, rows.slot_lists)
            users.save(tx, rows.where(~changed), users.STAMP)
            self._lists.publish(tx, rows.where(changed), rewritten + users.RANKING)
        metrics.LISTS.labels(cause).inc(published := int(changed.sum()))
        return published


def _same_epoch(loaded: State, now: State) -> bool:
    """Whether nothing that outdates lists has happened since the snapshot was loaded."""
    return all(
        getattr(loaded, name) == getattr(now, name) for name in ("lists_outdated", "weights_version", "output_lost")
    )


def _differ(old: Ragged, new: Ragged) -> NDArray[np.bool_]:
    """In items or their order. Scores alone are not worth a record."""
    differ = old.lengths != new.lengths
    old, new = (lists.take(np.flatnonzero(~differ)) for lists in (old, new))
    fields = [name for name in new.entries.dtype.names or () if name != "score"]
    differ[~differ] = new.any(np.logical_or.reduce([old.entries[name] != new.entries[name] for name in fields]))
    return differ
