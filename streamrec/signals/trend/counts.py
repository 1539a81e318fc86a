"""How many users like each item, with each liking decayed by its age in event time."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.histories import NEVER

SECOND = 1_000_000

# An event dated ahead of the rest would outweigh them all. So the newest few, and any ahead of the clock, count as if
# they had happened at the `horizon`, until time catches up with them.
_DOUBTED = 32
_DOUBTED_AFTER_A_GAP = 5
_MOST_AHEAD = 3_600 * SECOND  # the decoders reject more, so a longer gap is real
_MOST_DOUBTED = 100_000
_LEAST_COUNT = 1e-9
_CHANGE = np.dtype([("item", "<i4"), ("time", "<i8"), ("sign", "i1")])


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
        self._doubted = np.empty(0, _CHANGE)
        self.horizon = NEVER

    def add(self, observations: NDArray[np.void]) -> None:
        """Count OBSERVATION records."""
        changes = np.concatenate([self._doubted, _changes(observations)])
        times = changes["time"][changes["sign"] > 0]
        if len(times):
            after_gap = _newest(times, _DOUBTED_AFTER_A_GAP) - _MOST_AHEAD
            trusted = min(max(_newest(times, _DOUBTED), after_gap), self._clock())
            crowded = _newest(times, _MOST_DOUBTED) if len(times) > _MOST_DOUBTED else NEVER
            self.horizon = max(trusted, crowded, self._times.max(initial=NEVER))
        missing = changes["item"].max(initial=-1) + 1 - len(self._times)
        if missing > 0:
            self._counts = np.pad(self._counts, ((0, missing), (0, 0)))
            self._times = np.pad(self._times, (0, missing), constant_values=NEVER)
        doubted = changes["time"] >= self.horizon
        if np.count_nonzero(doubted) > _MOST_DOUBTED:
            doubted = changes["time"] > self.horizon
        _count(self._counts, self._times, self._rates, changes[~doubted], self.horizon)
        self._doubted = changes[doubted]

    @property
    def as_of(self) -> int:
        """The newest event time that is not ahead of the clock; 0 before any."""
        times = self._doubted["time"]
        return 0 if self.horizon == NEVER else int(times[times <= self._clock()].max(initial=self.horizon))

    def log_counts(self) -> NDArray[np.float32]:
        """(half-lives, item keys): log2 of each count at the horizon, and -inf for an item that nobody has liked."""
        counts, times = self._counts.copy(), self._times.copy()
        _count(counts, times, self._rates, self._doubted, self.horizon)
        logs = np.log2(np.maximum(counts.T, _LEAST_COUNT).astype(np.float32, order="C"))
        _age(logs, times, self._rates, self.horizon)
        return logs


def _changes(observations: NDArray[np.void]) -> NDArray[np.void]:
    begun, ended = observations["liked"], observations["was_liked"]
    changes = np.empty(np.count_nonzero(begun) + np.count_nonzero(ended), _CHANGE)
    changes["item"] = np.concatenate([observations["item"][begun], observations["item"][ended]])
    changes["time"] = np.concatenate([observations["time"][begun], observations["old_time"][ended]])
    changes["sign"] = np.where(np.arange(len(changes)) < np.count_nonzero(begun), 1, -1)
    return changes


def _newest(times: NDArray[np.int64], rank: int) -> int:
    place = max(len(times) - rank, 0)
    return int(np.partition(times, place)[place])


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
