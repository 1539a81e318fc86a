"""How far two items share their values, such as attributes or title words, with rare values counting for more."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.arrays.ragged import Ragged

_MOST_HOLDERS = 5_000  # kept for each value
_MOST_VALUES = 8  # of one item, whose holders are candidates


@dataclass(frozen=True, eq=False)
class Overlap:
    """The cosine of items' values, each weighted by its inverse document frequency."""

    weights: csr_array  # (item keys, values), with rows of unit length
    holders: Ragged  # for each value, the keys of the most popular items that have it

    @classmethod
    def of(cls, values: csr_array, popular: NDArray[np.int32]) -> Self:
        """`values` is 1 where an item has a value. `popular` holds keys, best first; newer items follow those."""
        items, counts = values.shape[0], np.bincount(values.indices, minlength=values.shape[1])
        # A value of one item alone, such as its address, would only make it seem less like every other.
        values, counts = values[:, counts > 1], counts[counts > 1]
        rarity = np.log((np.count_nonzero(np.diff(values.indptr)) + 1) / counts).astype(np.float32)
        lengths = np.repeat(np.sqrt(values @ rarity**2), np.diff(values.indptr))
        weights = csr_array((rarity[values.indices] / lengths, values.indices, values.indptr), values.shape)

        popular, newest = popular[popular < items], np.arange(items, dtype=np.int32)[::-1]
        order = np.concatenate([popular, newest[~np.isin(newest, popular)]])
        by_value = values[order].tocsc()
        first = np.arange(by_value.nnz) - np.repeat(by_value.indptr[:-1], counts) < _MOST_HOLDERS
        return cls(weights, Ragged(by_value.indptr.astype(np.int64), order[by_value.indices]).where(first))

    def knows(self, items: int | NDArray[np.int32]) -> NDArray[np.bool_]:
        """Whether each item shares any value with another."""
        return self.weights.indptr.take(items + 1, mode="clip") > self.weights.indptr.take(items, mode="clip")

    def sharing(self, item: int) -> list[NDArray[np.int32]]:
        """For each of the item's rarest values, the keys of items that have it, the most popular first."""
        values, weights = self._row(item)
        return [self.holders.row(value) for value in values[np.argsort(-weights, kind="stable")[:_MOST_VALUES]]]

    def between(self, item: int, others: NDArray[np.int32]) -> NDArray[np.float32]:
        """The item's overlap with each of the others, from 0 to 1."""
        own, (values, weights) = np.zeros(self.weights.shape[1], np.float32), self._row(item)
        own[values] = weights
        overlaps, inside = np.zeros(len(others), np.float32), others < self.weights.shape[0]
        overlaps[inside] = self.weights[others[inside]] @ own
        return overlaps

    def _row(self, item: int) -> tuple[NDArray[np.integer], NDArray[np.float32]]:
        span = slice(*self.weights.indptr.take([item, item + 1], mode="clip"))
        return self.weights.indices[span], self.weights.data[span]
