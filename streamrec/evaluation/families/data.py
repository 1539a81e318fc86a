"""Training data for the families: interactions for ranking, and ratings for predicting ratings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.evaluation.families.family import Shape
from streamrec.history.histories import Events, Histories


@dataclass(frozen=True, eq=False)
class Interactions:
    """Training events, with the histories and the matrix of likes that they add up to."""

    events: Events
    histories: Histories
    likes: csr_array  # (users, items): 1 where the summed strength is positive

    @classmethod
    def of(cls, events: Events, users: int, items: int) -> Self:
        """Build from events whose user and item numbers are below `users` and `items`."""
        histories = Histories.of(events, users)
        liked = (histories.entries["opinion"] > 0).astype(np.float32)
        likes = csr_array((liked, histories.entries["item"], histories.starts), shape=(users, items), copy=True)
        likes.eliminate_zeros()
        return cls(events, histories, likes)

    @property
    def shape(self) -> Shape:
        return Shape(self.likes.shape[0], self.likes.shape[1], len(self.events.user))

    @property
    def popularity(self) -> NDArray[np.int64]:
        """(items,): the number of users who like each item."""
        return np.bincount(self.likes.indices, minlength=self.shape.items)


@dataclass(frozen=True, eq=False)
class Ratings:
    """Parallel arrays with one entry for each rated (user, item), sorted by user and then item. Times are in µs."""

    user: NDArray[np.int32]
    item: NDArray[np.int32]
    value: NDArray[np.float32]
    time: NDArray[np.int64]
    shape: Shape

    @classmethod
    def of(cls, user: NDArray, item: NDArray, value: NDArray, time: NDArray, users: int, items: int) -> Self:
        """Build from parallel arrays in any order, keeping each user's latest rating of an item."""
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
        """Select ratings by a mask, or by ascending positions."""
        user = self.user[which]
        shape = self.shape._replace(entries=len(user))
        return type(self)(user, self.item[which], self.value[which], self.time[which], shape)

    def less(self, amounts: NDArray | float) -> Self:
        """Subtract a number, or one amount for each rating, from the values."""
        return replace(self, value=(self.value - amounts).astype(np.float32))

    @property
    def mean(self) -> float:
        return float(self.value.mean(dtype=np.float64))

    @property
    def user_means(self) -> NDArray[np.float32]:
        """(users,): each user's mean rating, or the overall mean for a user with none."""
        return self.mean + group_means(self.user, self.value - self.mean, self.shape.users)

    @property
    def matrix(self) -> csr_array:
        """The sparse (users, items) matrix. A rating of zero is stored explicitly."""
        starts = np.searchsorted(self.user, np.arange(self.shape.users + 1))
        return csr_array((self.value, self.item, starts), shape=self.shape[:2], copy=True)


def group_means(groups: NDArray, values: NDArray, size: int, damping: float = 0) -> NDArray[np.float32]:
    """Return (size,): each group's mean value, as if it also held `damping` zeros. An empty group gives zero."""
    counts = np.bincount(groups, minlength=size) + damping
    return (np.bincount(groups, values, size) / np.maximum(counts, 1)).astype(np.float32)


def arrays(matrix: csr_array) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    """Return the CSR row starts, columns and values, in the types that the kernels are compiled for."""
    return np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, "f4")


def look_like_ratings(events: Events, value: NDArray) -> bool:
    """Guess whether `value`, with one entry for each event, holds ratings rather than quantities.

    Ratings come from a short scale, once for each user and item. Quantities repeat, and are most often 1 or the
    smallest value.
    """
    levels, counts = np.unique(value, return_counts=True)
    if len(levels) < 2 or levels[-1] > 10 or np.any(levels * 2 % 1) or levels[counts.argmax()] <= max(levels[0], 1):
        return False
    return len(np.unique(events.user.astype(np.int64) << 32 | events.item)) >= 0.95 * len(value)
