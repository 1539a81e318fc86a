"""What the families learn from: interactions for ranking, and ratings for predicting ratings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.evaluation.families.family import Shape
from streamrec.history.histories import Events, Histories


@dataclass(frozen=True, eq=False)
class Interactions:
    events: Events
    histories: Histories
    likes: csr_array  # (users, items): 1 where the summed strength is positive

    @classmethod
    def of(cls, events: Events, users: int, items: int) -> Self:
        histories = Histories.of(events, users)
        liked = (histories.entries["strength"] > 0).astype(np.float32)
        likes = csr_array((liked, histories.entries["item"], histories.starts), shape=(users, items), copy=True)
        likes.eliminate_zeros()
        return cls(events, histories, likes)

    @property
    def shape(self) -> Shape:
        return Shape(self.likes.shape[0], self.likes.shape[1], len(self.events.user))

    @property
    def popularity(self) -> NDArray[np.int64]:
        return np.bincount(self.likes.indices, minlength=self.shape.items)


@dataclass(frozen=True, eq=False)
class Ratings:
    """One rating for each rated cell, by user and then by item."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    value: NDArray[np.float32]
    time: NDArray[np.int64]
    shape: Shape

    @classmethod
    def of(cls, user: NDArray, item: NDArray, value: NDArray, time: NDArray, users: int, items: int) -> Self:
        """A user's latest rating of an item replaces the earlier ones."""
        cell = user.astype(np.int64) * items + item
        order = np.lexsort((value, time, cell))
        kept = order[np.diff(cell[order], append=-1) != 0]
        return cls(
            user[kept].astype(np.int32),
            item[kept].astype(np.int32),
            value[kept].astype(np.float32),
            time[kept].astype(np.int64),
            Shape(users, items, len(kept)),
        )

    def take(self, which: NDArray) -> Self:
        """`which` is a mask, or rising positions."""
        user = self.user[which]
        shape = self.shape._replace(entries=len(user))
        return type(self)(user, self.item[which], self.value[which], self.time[which], shape)

    def less(self, amounts: NDArray | float) -> Self:
        return replace(self, value=(self.value - amounts).astype(np.float32))

    @property
    def mean(self) -> float:
        return float(self.value.mean(dtype=np.float64))

    @property
    def user_means(self) -> NDArray[np.float32]:
        """The overall mean for a user without ratings."""
        return self.mean + group_means(self.user, self.value - self.mean, self.shape.users)

    @property
    def matrix(self) -> csr_array:
        """(users, items). A rating of zero stays stored."""
        starts = np.searchsorted(self.user, np.arange(self.shape.users + 1))
        return csr_array((self.value, self.item, starts), shape=self.shape[:2], copy=True)


def group_means(groups: NDArray, values: NDArray, size: int, damping: float = 0) -> NDArray[np.float32]:
    """Each group's mean, as if it also held `damping` zeros. Zero for an empty group."""
    counts = np.bincount(groups, minlength=size) + damping
    return (np.bincount(groups, values, size) / np.maximum(counts, 1)).astype(np.float32)


def arrays(matrix: csr_array) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    """Row starts, columns and values, in the one set of types that the kernels are compiled for."""
    return np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, "f4")


def look_like_ratings(events: Events, value: NDArray) -> bool:
    """Ratings come from a short scale, once for each item. Quantities repeat, and most often are 1 or the least."""
    levels, counts = np.unique(value, return_counts=True)
    if len(levels) < 2 or levels[-1] > 10 or np.any(levels * 2 % 1) or levels[counts.argmax()] <= max(levels[0], 1):
        return False
    return len(np.unique(events.user.astype(np.int64) << 32 | events.item)) >= 0.95 * len(value)
