"""Users' histories, and how events add up to them. The user docs call a history a vector."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import ENTRY, HIDE, NEVER, STRENGTH_UNIT, add, begin


class Events(NamedTuple):
    """Columns of equal length, in any order."""

    user: NDArray[np.int32]  # a row of the `Histories` that these events go with
    item: NDArray[np.int32]  # item keys: small, not negative, with gaps
    strength: NDArray[np.int64]  # in 1/STRENGTH_UNIT; 0 is a skip, below 0 a dislike
    time: NDArray[np.int64]  # µs since the epoch
    type: NDArray[np.int16]  # as `type_codes` gives them

    @classmethod
    def empty(cls, count: int = 0) -> Self:
        """Room for `count` events, not filled in."""
        return cls(*(np.empty(count, kind) for kind in ("i4", "i4", "i8", "i8", "i2")))

    @classmethod
    def untyped(cls, user: NDArray, item: NDArray, strength: NDArray, time: NDArray) -> Self:
        """Events that all have one type."""
        return cls(user, item, strength, time, np.zeros(len(user), np.int16))

    def take(self, which: NDArray | slice) -> Events:
        return Events(self.user[which], self.item[which], self.strength[which], self.time[which], self.type[which])

    def renumbered(self) -> tuple[Events, int]:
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
        return type(self)(*_merge(*self.arrays, order, *(read_only(np.asarray(column)) for column in events)))

    def dislikes_only(self, users: NDArray[np.bool_]) -> Self:
        """The same rows, but those marked keep just what is hidden and when each item was last disliked, as bots do."""
        if not users.any():
            return self
        marked = np.repeat(users, self.lengths)
        keep = ~marked | (self.entries["last_disliked"] != NEVER) | (self.entries["types"] >> HIDE != 0)
        kept = self.where(keep)
        _reduce_to_dislikes(kept.entries, np.flatnonzero(marked[keep]))
        return kept


@kernel
def _reduce_to_dislikes(entries: NDArray, places: NDArray) -> None:
    for place in places:
        entry = entries[place]
        hidden, disliked = entry["types"] >> HIDE << HIDE, entry["last_disliked"] != NEVER
        begin(entry, entry["item"], -STRENGTH_UNIT * disliked, entry["last_disliked"] * disliked, 0)
        entry["count"], entry["types"] = 0, hidden


@kernel
def _merge(
    starts: NDArray,
    entries: NDArray,
    order: NDArray,
    user: NDArray,
    item: NDArray,
    strength: NDArray,
    time: NDArray,
    kind: NDArray,
) -> tuple[NDArray, NDArray]:
    merged_starts = np.zeros(len(starts), np.int64)
    merged = np.empty(len(entries) + len(order), entries.dtype)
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
                add(merged[filled - 1], strength[event], time[event], kind[event])
            else:
                begin(merged[filled], item[event], strength[event], time[event], kind[event])
                filled += 1
        for rest in range(old, old_end):
            merged[filled] = entries[rest]
            filled += 1
        merged_starts[row + 1] = filled
    return merged_starts, merged[:filled]
