"""How many users like each item, with each liking decayed by its age in event time."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.history.entry import NEVER, SECOND

# After a lull, or dated ahead, one like would outweigh all before it. So decay stops at the `horizon`: the latest time
# since which this many users have liked something, and not ahead of the clock. Later likes count as if made then.
_USERS_TO_MOVE_ON = 20
_MOST_PENDING = 100_000
_LEAST_COUNT = 1e-9
_CHANGE = np.dtype([("item", "<i4"), ("time", "<i8"), ("sign", "i1"), ("displaced", "<i8")])


def wall_clock() -> int:
    """The time, in µs since the epoch."""
    return time.time_ns() // 1_000


class ItemCounts:
    """Counts at several half-lives (in seconds), whatever the order of the observations."""

    def __init__(self, half_lives: Sequence[float], clock: Callable[[], int] = wall_clock) -> None:
        self._rates = 1 / (np.array(half_lives, np.float64) * SECOND)
        self._clock = clock
        # Each item's counts stand at its own newest time, so no gap in time can overflow or erase them.
        self._counts = np.zeros((0, len(half_lives)))
        self._times = np.zeros(0, np.int64)
        self._pending = np.empty(0, _CHANGE)
        self.horizon = NEVER

    def add(self, observations: NDArray[np.void]) -> None:
        """Count OBSERVATION records."""
        changes = np.concatenate([self._pending, _changes(observations)])
        likes = changes[changes["sign"] > 0]
        if len(likes):
            self.horizon = max(_horizon(likes, self._clock()), int(self._times.max(initial=NEVER)))
        missing = changes["item"].max(initial=-1) + 1 - len(self._times)
        if missing > 0:
            self._counts = np.pad(self._counts, ((0, missing), (0, 0)))
            self._times = np.pad(self._times, (0, missing), constant_values=NEVER)
        pending = changes["time"] >= self.horizon
        if np.count_nonzero(pending) > _MOST_PENDING:
            pending = changes["time"] > self.horizon
        _count(self._counts, self._times, self._rates, changes[~pending], self.horizon)
        self._pending = changes[pending]

    @property
    def as_of(self) -> int:
        """The newest event time that is not ahead of the clock; 0 before any."""
        times = self._pending["time"]
        return 0 if self.horizon == NEVER else int(times[times <= self._clock()].max(initial=self.horizon))

    def log_counts(self) -> NDArray[np.float32]:
        """(half-lives, item keys): log2 of each count at the horizon, and -inf for an item that nobody has liked."""
        counts, times = self._counts.copy(), self._times.copy()
        _count(counts, times, self._rates, self._pending, self.horizon)
        logs = np.log2(np.maximum(counts.T, _LEAST_COUNT).astype(np.float32, order="C"))
        _age(logs, times, self._rates, self.horizon)
        return logs


def _changes(observations: NDArray[np.void]) -> NDArray[np.void]:
    changes = np.empty(2 * len(observations), _CHANGE)
    return changes[: _list_changes(read_only(observations), changes)]


@kernel
def _list_changes(observations: NDArray, changes: NDArray) -> int:
    """The likes that begin, and then those that end. Returns how many."""
    filled = 0
    for sign in 1, -1:
        for seen in observations:
            if seen["liked"] if sign > 0 else seen["was_liked"]:
                change, filled = changes[filled], filled + 1
                change["item"], change["sign"], change["displaced"] = seen["item"], sign, seen["displaced"]
                change["time"] = seen["time"] if sign > 0 else seen["old_time"]
    return filled


def _horizon(likes: NDArray[np.void], now: int) -> int:
    crowded = len(likes) > _MOST_PENDING
    if crowded:
        likes = likes[np.argpartition(likes["time"], -_MOST_PENDING)[-_MOST_PENDING:]]
    times, displaced = np.sort(likes["time"]), np.sort(likes["displaced"])
    # A like that displaces another of the same user's adds no user.
    users_since = np.searchsorted(displaced, times) - np.searchsorted(times, times)
    moved_on = int(times[users_since >= _USERS_TO_MOVE_ON].max(initial=times[0]))
    return max(min(moved_on, now), int(times[0]) if crowded else NEVER)


@kernel
def _count(counts: NDArray, times: NDArray, rates: NDArray, changes: NDArray, horizon: int) -> None:
    for change in changes:
        item, at = change["item"], min(change["time"], horizon)
        ahead = 0 if times[item] == NEVER else at - times[item]
        for column in range(len(rates)):
            decay = np.exp2(-abs(ahead) * rates[column])
            if ahead > 0:
                counts[item, column] = counts[item, column] * decay + change["sign"]
            else:
                counts[item, column] += change["sign"] * decay
        times[item] = max(times[item], at)


@kernel
def _age(logs: NDArray, times: NDArray, rates: NDArray, horizon: int) -> None:
    for row in range(len(rates)):
        for item in range(len(times)):
            logs[row, item] -= np.inf if times[item] == NEVER else (horizon - times[item]) * rates[row]
