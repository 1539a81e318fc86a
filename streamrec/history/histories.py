"""Per-user vectors, and how events add up to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numba
import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel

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


@dataclass(frozen=True, eq=False)
class Histories:
    """Row u is `entries[starts[u]:starts[u + 1]]`: one entry for each item the user has had, by rising item key."""

    starts: NDArray[np.int64]
    entries: NDArray[np.void]  # ENTRY

    @classmethod
    def empty(cls, users: int) -> Self:
        return cls(np.zeros(users + 1, np.int64), np.empty(0, ENTRY))

    @classmethod
    def of(cls, events: Events, users: int) -> Self:
        return cls.empty(users).merge(events)

    @classmethod
    def from_lengths(cls, lengths: NDArray | Sequence[int], entries: NDArray[np.void]) -> Self:
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), entries)

    @classmethod
    def joined(cls, parts: Sequence["Histories"]) -> Self:
        """The rows of one or more parts, one after another."""
        return cls.from_lengths(np.concatenate([p.lengths for p in parts]), np.concatenate([p.entries for p in parts]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    def row(self, user: int) -> NDArray[np.void]:
        return self.entries[self.starts[user] : self.starts[user + 1]]

    def between(self, start: int, stop: int) -> Self:
        """A view of some rows, which shares all of `entries`."""
        return type(self)(self.starts[start : stop + 1], self.entries)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """The same rows, with only the entries marked in `keep`."""
        kept = np.flatnonzero(keep)
        return type(self)(np.searchsorted(kept, self.starts), self.entries[kept])

    def last_active(self) -> NDArray[np.int64]:
        """Each user's newest event time in µs, or NEVER."""
        times, filled = np.full(len(self), NEVER), self.lengths > 0
        times[filled] = np.maximum.reduceat(self.entries["last_seen"][: self.starts[-1]], self.starts[:-1][filled])
        return times

    def take(self, users: NDArray) -> Self:
        users = np.asarray(users, np.int64)
        lengths = self.starts[users + 1] - self.starts[users]
        return self.from_lengths(lengths, _gather(self.entries, self.starts[users], lengths))

    def cleared(self, which: NDArray[np.bool_]) -> Self:
        """The same rows, with those marked in `which` emptied."""
        if not which.any():
            return self
        lengths = np.where(which, 0, self.lengths)
        return self.from_lengths(lengths, _gather(self.entries, self.starts[:-1].copy(), lengths))

    def merge(self, events: Events) -> Self:
        """Add strengths and keep the latest times, so the result depends only on the set of events."""
        if len(events.user) and not 0 <= events.user.min() <= events.user.max() < len(self):
            raise IndexError("an event's user is not a row of these vectors")
        order = np.argsort(events.user.astype(np.int64) << 32 | events.item)
        return type(self)(*_merge(self.starts, self.entries, order, *events))


_ENTRY_TYPE = numba.from_dtype(ENTRY)


@kernel
def _gather(entries: NDArray, starts: NDArray, lengths: NDArray) -> NDArray:
    taken = np.empty(lengths.sum(), _ENTRY_TYPE)
    filled = 0
    for row in range(len(starts)):
        for offset in range(lengths[row]):
            taken[filled + offset] = entries[starts[row] + offset]
        filled += lengths[row]
    return taken


@kernel
def _merge(
    starts: NDArray, entries: NDArray, order: NDArray, user: NDArray, item: NDArray, strength: NDArray, time: NDArray
) -> tuple[NDArray, NDArray]:
    merged_starts = np.zeros_like(starts)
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
