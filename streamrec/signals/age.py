"""The signal `age`: how long ago an item was first liked, and whether it is rising or fading."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.entry import SECOND
from streamrec.history.histories import Histories
from streamrec.signals.protocol import Batch, Candidates, Input, Signal
from streamrec.signals.snapshot import Arrays, HalfLives
from streamrec.signals.trend.counts import ItemCounts

_UNSEEN = np.iinfo(np.int64).max
_NOT_COUNTED = {"first_liked": np.empty(0, np.int64), "counts": np.empty((2, 0), np.float32)}


class AgeCounts:
    """Each item's first like, and its likes at one half-life shorter than the fast trend's and one longer."""

    def __init__(self, half_lives: HalfLives) -> None:
        self._now, self._first_liked = 0, np.empty(0, np.int64)
        self._counts = ItemCounts([half_lives.fast / 6, half_lives.fast * 5], lambda: self._now)

    def add(self, observations: NDArray[np.void], now: int) -> None:
        self._now, items = now, observations["item"]
        self._counts.add(observations)
        missing = max(items.max(initial=-1) + 1 - len(self._first_liked), 0)
        self._first_liked = np.pad(self._first_liked, (0, missing), constant_values=_UNSEEN)
        np.minimum.at(self._first_liked, items, np.where(observations["liked"], observations["time"], _UNSEEN))

    def snapshot(self, now: int, needed_by: Histories | None = None) -> Arrays:
        counts = np.exp2(np.maximum(self._counts.log_counts(), -30))
        evidence = np.maximum(counts - 1, 0) + np.minimum(counts, 1) / 8  # one user is next to none
        return {"first_liked": self._first_liked.copy(), "counts": evidence / evidence.max(1, initial=1, keepdims=True)}


class Age(Signal):
    name, needs_times = "age", True
    item_inputs = (
        Input("youth", 1e-8),  # 1 over its age in seconds
        Input("since_last_visit", 1),  # 1 if it was first liked after the user's previous visit
        Input("newer_than_last", 1),  # 1 if it is newer than their latest like
        Input("nearness_to_last", 1e-8),  # 1 over the seconds between the two
        Input("faster", 0.003),  # its likes at the shorter half-life, over the most
        Input("slower", 0.003),
    )
    user_inputs = (Input("youth_of_last", 1e-8),)

    def counter(self, half_lives: HalfLives) -> AgeCounts:
        return AgeCounts(half_lives)

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        counted, users = (
            batch.trend.counted.get(self.name, _NOT_COUNTED),
            (batch.latest[:, 0].copy(), batch.activity["left"].copy()),
        )
        return _of_items(
            shortlist.starts, shortlist.items, *users, batch.now, counted["first_liked"], counted["counts"]
        )

    def describe_users(self, batch: Batch) -> NDArray[np.float32]:
        return self.describe_items(batch, batch.last_liked)[:1]


@kernel
def _of_items(
    starts: NDArray, items: NDArray, last: NDArray, left: NDArray, now: NDArray, first_liked: NDArray, counts: NDArray
) -> NDArray:
    out = np.zeros((6, len(items)), np.float32)
    for user in range(len(last)):
        of_last = min(first_liked[last[user]], now[user]) if 0 <= last[user] < len(first_liked) else now[user]
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            item = np.uint32(items[at])
            if item < len(first_liked) and first_liked[item] != _UNSEEN:
                born = min(first_liked[item], now[user])
                out[0, at], out[1, at] = _per_second(now[user] - born), born > left[user]
                out[2, at], out[3, at] = born > of_last, _per_second(abs(born - of_last))
                out[4, at], out[5, at] = counts[0, item], counts[1, item]
    return out


@kernel
def _per_second(span: int) -> np.float32:
    return np.float32(SECOND) / np.float32(span + 60 * SECOND)
