"""Users' histories, and how events add up to them. The user docs call a history a vector."""

from typing import NamedTuple, Self

import numba
import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged

# Strengths are integers, so that their sum does not depend on the order of events.
STRENGTH_UNIT = 1000
NEVER = np.iinfo(np.int64).min  # as a time
ENTRY = np.dtype([("item", "<i4"), ("strength", "<i8"), ("last_seen", "<i8")])


class Events(NamedTuple):
    """Columns of equal length, in any order."""

    user: NDArray[np.int32]  # a row of the `Histories` that these events go with
    item: NDArray[np.int32]  # item keys: small, not negative, with gaps
    strength: NDArray[np.int64]  # in 1/STRENGTH_UNIT; 0 is a skip, below 0 a dislike
    time: NDArray[np.int64]  # µs since the epoch

    def take(self, which: NDArray | slice) -> "Events":
        return Events(self.user[which], self.item[which], self.strength[which], self.time[which])

    def renumbered(self) -> tuple["Events", int]:
        """With the users numbered from 0 in their present order, and how many they are."""
        present = np.zeros(self.user.max(initial=0) + 1, np.bool_)
        present[self.user] = True
        return self._replace(user=(np.cumsum(present, dtype=np.int32) - 1)[self.user]), int(present.sum())


def strengths(weight: NDArray[np.float64], value: NDArray[np.float64], skipped: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Each event's weight × value in integer units. However small, it does not round to a skip."""
    exact = np.where(skipped, 0.0, weight * value * STRENGTH_UNIT)
    return (np.sign(exact) * np.maximum(np.rint(np.abs(exact)), 1)).astype(np.int64)


class Histories(Ragged):
    """A row for each user, with one ENTRY for each item that they have had, by rising item key."""

    @classmethod
    def empty(cls, users: int) -> Self:
        return cls(np.zeros(users + 1, np.int64), np.empty(0, ENTRY))

    @classmethod
    def of(cls, events: Events, users: int) -> Self:
        """The histories of `users` users, from these events alone."""
        return cls.empty(users).merge(events)

    def last_active(self) -> NDArray[np.int64]:
        """Each user's newest event time in µs, or NEVER."""
        times, filled = np.full(len(self), NEVER), self.lengths > 0
        times[filled] = np.maximum.reduceat(self.entries["last_seen"][: self.starts[-1]], self.starts[:-1][filled])
        return times

    def merge(self, events: Events) -> Self:
        """New histories with the events added. The result does not depend on their order.

        Raises IndexError if an event's user is not a row.
        """
        if len(events.user) and not 0 <= events.user.min() <= events.user.max() < len(self):
            raise IndexError("an event's user is not a row of these histories")
        order = np.argsort(events.user.astype(np.int64) << 32 | events.item)
        return type(self)(*_merge(*self.arrays, order, *events))


_ENTRY_TYPE = numba.from_dtype(ENTRY)


@kernel
def _merge(
    starts: NDArray, entries: NDArray, order: NDArray, user: NDArray, item: NDArray, strength: NDArray, time: NDArray
) -> tuple[NDArray, NDArray]:
    merged_starts = np.zeros(len(starts), np.int64)
    merged = np.empty(len(entries) + len(order), _ENTRY_TYPE)
    filled = upcoming = 0
    for row in range(len(starts) - 1):
        old, old_end = starts[row], starts[row + 1]
        while upcoming < len(order) and user[order[upcoming]] == row:
            event = order[upcoming]
            upcoming += 1
            while old < old_end and entries[old]["item"] <= item[event]:
                merged[filled] = entries[old]
                filled, old = filled + 1, old + 1
            if filled > merged_starts[row] and merged[filled - 1]["item"] == item[event]:
                entry = merged[filled - 1]
                entry["strength"] += strength[event]
                entry["last_seen"] = max(entry["last_seen"], time[event])
            else:
                entry = merged[filled]
                entry["item"], entry["strength"], entry["last_seen"] = item[event], strength[event], time[event]
                filled += 1
        for rest in range(old, old_end):
            merged[filled] = entries[rest]
            filled += 1
        merged_starts[row + 1] = filled
    return merged_starts, merged[:filled]
