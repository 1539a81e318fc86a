"""Keeping idle users' lists current, a small step at a time between live batches.

A worker goes round its share of the users whenever what it ranks with has changed. It may itself have written behind
another worker's round, so it also looks again at its latest lists. While nothing changes, it reads next to nothing.
"""

import math
import random
import time
from collections import deque

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.ranking import republish
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import staleness
from streamrec.services.runtime.snapshot import RankingSnapshot, SnapshotLoader
from streamrec.services.worker import shares
from streamrec.services.worker.recent_lists import NO_KEYS, RecentLists
from streamrec.services.worker.shares import Share
from streamrec.services.writing import histories
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import users
from streamrec.store.state import State
from streamrec.store.users import Users

# Users ranked in one step. Events wait for it to end, so while they come it takes no longer than a batch of them.
_STEP_USERS, _STEP_USERS_WHEN_LIVE, _STEP_USERS_IN_A_LIVE_SWAP = 1_000, 48, 200
_LIVE_SECONDS = 2  # after the last event
_RETRY_SECONDS = 1
_MOST_SUSPECTS = 50_000  # read in one step
_AGING = np.dtype([("last_active", "i8"), ("key", "i8")])


class Refresher:
    """Scans its share of the users in rounds, and ranks again those whose lists are stale or due."""

    def __init__(self, deployment: Deployment, cache: StoreCache, lists: RecentLists, loader: SnapshotLoader) -> None:
        self._database, self._settings = deployment.database, deployment.settings
        self._cache, self._lists, self._loader = cache, lists, loader
        self._snapshot: RankingSnapshot | None = None
        self._share = Share()
        self._blocks: deque[int] = deque()  # that hold users, the next to be scanned first
        self._left = 0  # of them, in this round
        self._next_sweep = math.inf
        self._later_rounds: dict[str, float] = {}  # by cause, when to go round although nothing has changed
        self._stale = NO_KEYS
        self._swapping = False
        self._suspects, self._next_look = NO_KEYS, 0.0  # users to look at besides those of the round
        self._aging = np.empty(0, _AGING)  # due for a timed republish, which has a rate budget
        self._next_republish = self._live_until = 0.0

    def restart(self, share: Share) -> None:
        """Begin a new round at the next step, and another once any frozen transaction has ended."""
        self._suspects = np.union1d(self._suspects, self._share.others(self._stale))
        self._share, self._snapshot, self._stale, self._aging = share, None, NO_KEYS, self._aging[:0]
        self._later_rounds["frozen"] = time.monotonic() + 2 * self._settings.worker.delivery_timeout_seconds

    @property
    def busy(self) -> bool:
        return self._left > 0 or len(self._stale) > 0

    def step(self, events: int) -> int:
        """Do a little, after a batch of this many events, and return the number of lists published."""
        now, snapshot = time.monotonic(), self._follow()
        most = self._step_size(events, now)
        if len(self._stale):
            published, rest = self._refresh(self._stale[:most], snapshot, "refresh")
            self._stale = np.concatenate([rest, self._stale[most:]])
            return published
        if len(self._suspects) and now >= self._next_look:
            self._look_again(snapshot)  # and go on, or a stream of suspects would hold up the round
        if len(self._aging) and now >= self._next_republish:
            rate = self._settings.ranking.republish_per_second
            taken, self._aging = np.split(self._aging, [int(np.clip(rate / 5, 1, most))])
            self._next_republish = now + len(taken) / rate
            published, rest = self._refresh(taken["key"], snapshot, "timer")
            self._stale = np.concatenate([rest, self._stale])
            return published
        if self._left:
            self._scan(snapshot)
        elif any(at <= now for at in self._later_rounds.values()):
            self._later_rounds = {cause: at for cause, at in self._later_rounds.items() if at > now}
            self._begin_round()
        elif now >= self._next_sweep:  # for what nothing has told of, such as a change by hand
            self._begin_round(blocks=1)
        return 0

    def _step_size(self, events: int, now: float) -> int:
        if events:
            self._live_until = now + _LIVE_SECONDS
        if now >= self._live_until:
            return _STEP_USERS
        least = _STEP_USERS_IN_A_LIVE_SWAP if self._swapping else _STEP_USERS_WHEN_LIVE
        return min(max(least, events // 8), _STEP_USERS)

    def _follow(self) -> RankingSnapshot:
        """The loader's snapshot, after beginning a round if it is a new one."""
        snapshot, confirmed_at = self._loader.confirmed
        self._lists.note_committed(self._share)
        if snapshot is not self._snapshot:
            if len(recent := self._lists.keys):
                self._suspects, self._next_look = np.union1d(self._suspects, recent), 0
            self._begin_round()
            self._snapshot = snapshot
        self._lists.forget_before(confirmed_at)  # the rounds that follow any later change will see those
        return snapshot

    def _begin_round(self, blocks: int | None = None) -> None:
        """Go on from where the last round stopped, so that frequent changes leave no block out."""
        with self._database.transaction() as tx:
            found = users.blocks(tx, shares.BLOCK) if self._share.keys_in(0) else []
        # Workers that have yet to learn their shares start apart.
        first = self._blocks[0] if self._blocks else random.choice(found or [0])
        self._blocks = deque(sorted(found, key=lambda block: block < first))
        self._left = len(found[:blocks])
        self._next_sweep = time.monotonic() + self._settings.worker.sweep_interval_seconds

    def _scan(self, snapshot: RankingSnapshot) -> None:
        rows, stale, aging = self._read(self._share.keys_in(self._blocks[0]), snapshot)
        self._stale = np.union1d(self._stale, rows.key[stale])
        self._swapping = bool((rows.model_version != snapshot.version).any())
        self._queue_aging(rows, aging & ~stale)
        self._blocks.rotate(-1)
        self._left -= 1

    def _look_again(self, snapshot: RankingSnapshot) -> None:
        rows, stale, aging = self._read(self._suspects[:_MOST_SUSPECTS], snapshot)
        self._stale, self._suspects = rows.key[stale | aging], self._suspects[_MOST_SUSPECTS:]

    def _read(
        self, keys: range | NDArray[np.int64], snapshot: RankingSnapshot
    ) -> tuple[Users, NDArray[np.bool_], NDArray[np.bool_]]:
        """These users, without locks; whose lists are stale; and whose are due for a timed republish."""
        with self._database.transaction() as tx:
            now = self._cache.confirm(tx)
            rows = users.by_key(tx, keys, ("id", *users.FRESHNESS) if snapshot.state.experiments else users.FRESHNESS)
        unpublished, stale, aging = self._sort_out(rows, snapshot, now)
        return rows, unpublished | stale, aging

    def _queue_aging(self, rows: Users, which: NDArray[np.bool_]) -> None:
        """Keep as many as the budget allows until the next snapshot, the most recently active first."""
        if which.any():
            ranking = self._settings.ranking
            found = np.rec.fromarrays([rows.last_active[which], rows.key[which]], dtype=_AGING)
            queue = np.concatenate([self._aging[~np.isin(self._aging["key"], found["key"])], found])
            budget = math.ceil(ranking.republish_per_second * ranking.trend_interval_seconds)
            self._aging = queue[np.argsort(-queue["last_active"], kind="stable")[:budget]]
            if len(queue) > budget:  # there may be no next snapshot
                self._later_rounds["aging"] = time.monotonic() + ranking.trend_interval_seconds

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

    def _refresh(self, keys: NDArray[np.int64], snapshot: RankingSnapshot, cause: str) -> tuple[int, NDArray[np.int64]]:
        """Returns the number of lists published, and the keys of those users who did not fit in memory."""
        rest = NO_KEYS
        with self._database.transaction() as tx:
            rows = users.lock_existing(tx, keys, {*users.SUMMARY, *users.FRESHNESS, "personal"}, wait=False)
            if len(rows) < len(keys):  # their holder may abort, so look again
                self._suspects = np.union1d(self._suspects, np.setdiff1d(keys, rows.key))
                if self._next_look <= time.monotonic():
                    self._next_look = time.monotonic() + _RETRY_SECONDS
            now = self._cache.confirm(tx)
            rows = rows.where(np.logical_or.reduce(self._sort_out(rows, snapshot, now)))
            if len(parts := histories.parts_of(rows, now)) > 1:
                rows, rest = rows.take(parts[0]), rows.key[len(parts[0]) :]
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
        return published, rest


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
