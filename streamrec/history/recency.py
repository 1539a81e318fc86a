"""Weighting a user's items by how many they have liked since, which needs no clock."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.entry import LIKE
from streamrec.history.histories import Histories

_HALVINGS = 12


class Recency(NamedTuple):
    """An item's weight is floor + (1 − floor)·2^(−later/half_life), and the floor itself after twelve halvings."""

    half_life: float
    floor: float

    def weights(self, histories: Histories) -> NDArray[np.float32] | None:
        """One for each entry, or None when all are 1."""
        return None if self.floor == 1 else self.all_weights(histories)

    def all_weights(self, histories: Histories) -> NDArray[np.float32]:
        """One for each entry."""
        reach = min(self._reach, int(histories.lengths.max(initial=0)))
        by_later = self._weight(np.arange(reach + 1)).astype(np.float32)
        return _weights(*histories.arrays, by_later)

    def reference_weights(self, entries: NDArray[np.void]) -> NDArray[np.float64]:
        """The same as `weights`, for one user, in plain NumPy."""
        liked = entries["opinion"] == LIKE
        liked_at, own = (
            np.sort(entries["last_liked"][liked]),
            np.where(liked, entries["last_liked"], entries["last_disliked"]),
        )
        return self._weight(len(liked_at) - np.searchsorted(liked_at, own, side="right"))

    @property
    def _reach(self) -> int:
        return math.ceil(_HALVINGS * self.half_life)

    def _weight(self, later: NDArray) -> NDArray[np.float64]:
        return self.floor + (1 - self.floor) * np.exp2(-later / self.half_life) * (later < self._reach)


NO_RECENCY = Recency(half_life=1.0, floor=1.0)


@kernel
def _weights(starts: NDArray, entries: NDArray, by_later: NDArray) -> NDArray:
    weights = np.empty(len(entries), np.float32)
    reach = len(by_later) - 1
    latest = np.empty(reach + 1, np.int64)  # times of the latest likes, falling
    for user in range(len(starts) - 1):
        held = 0
        for entry in entries[starts[user] : starts[user + 1]]:
            if entry["opinion"] == LIKE:
                place, time = held, entry["last_liked"]
                while place > 0 and latest[place - 1] < time:
                    latest[place] = latest[place - 1]
                    place -= 1
                latest[place] = time
                held = min(held + 1, reach)
        for at in range(starts[user], starts[user + 1]):
            entry = entries[at]
            later, time = 0, entry["last_liked"] if entry["opinion"] == LIKE else entry["last_disliked"]
            high = held if held and latest[held - 1] <= time else 0  # most are older than all of `latest`
            later = held - high
            while later < high:
                middle = (later + high) // 2
                later, high = (middle + 1, high) if latest[middle] > time else (later, middle)
            weights[at] = by_later[later]
    return weights
