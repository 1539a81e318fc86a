"""An item's neighbours by the cosine of factors, without scoring most of a large catalogue."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.signals.als.factors import Factors

MOST_SCORED = 8_000  # items, for one search. With no more in the model, all are scored
_SAMPLE_PER_CLUSTER, _ROUNDS, _BLOCK = 32, 4, 8_192


@dataclass(frozen=True, eq=False)
class Cosines:
    """The model's items in k-means clusters of their directions. A search scores those of the nearest clusters."""

    factors: Factors
    centres: NDArray[np.float32]  # (clusters, d), of unit length
    members: Ragged  # each cluster's item keys, by falling norm
    directions: NDArray[np.int8]  # (members, d): their unit factors × 127, which a search reads in sequence

    @classmethod
    def of(cls, factors: Factors) -> Self:
        norms = np.sqrt(np.einsum("ij,ij->i", factors.items, factors.items))
        rows = np.argsort(-norms, kind="stable")[: np.count_nonzero(norms)]
        clusters = math.isqrt(len(rows)) // 2 if len(rows) > MOST_SCORED else 1
        sample = _unit(factors.items[np.random.default_rng(0).permutation(rows)[: clusters * _SAMPLE_PER_CLUSTER]])
        centres = sample[:clusters]
        for _ in range(_ROUNDS * (clusters > 1)):
            places = _nearest(sample, centres), np.arange(len(sample))
            centres = _unit(csr_array((np.ones(len(sample), "f4"), places), (clusters, len(sample))) @ sample)
        cluster = _nearest(factors.items, centres)[rows] if len(rows) else rows
        rows, directions = rows[np.argsort(cluster, kind="stable")], np.empty((len(rows), centres.shape[1]), np.int8)
        for at in range(0, len(rows), _BLOCK):
            directions[at : at + _BLOCK] = np.rint(127 * _unit(factors.items[rows[at : at + _BLOCK]]))
        members = Ragged.from_lengths(np.bincount(cluster, minlength=len(centres)), factors.keys[rows])
        return cls(factors, centres, members, directions)

    def nearest(self, item: int) -> NDArray[np.int32]:
        """Up to MOST_SCORED keys, nearest first but for rounding. None for an item that the model lacks."""
        vector = self.factors.vectors(np.array([item]))[0]
        if not vector.any():
            return np.empty(0, np.int32)
        clusters = np.argsort(-(self.centres @ vector))
        places, products = _search(vector, clusters, self.members.starts, self.directions, MOST_SCORED)
        return self.members.entries[places[np.argsort(-products)]]

    def between(self, item: int, others: NDArray[np.int32]) -> NDArray[np.float32]:
        """The item's cosine with each of the others. It is 0 where the model lacks either."""
        vector = _unit(self.factors.vectors(np.array([item])))[0]
        return _cosines(vector, self.factors.padded_items, self.factors.rows_of(others)).clip(-1, 1)


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)).astype(np.float32)


def _nearest(rows: NDArray[np.float32], centres: NDArray[np.float32]) -> NDArray[np.intp]:
    return np.concatenate([(rows[at : at + _BLOCK] @ centres.T).argmax(axis=1) for at in range(0, len(rows), _BLOCK)])


@kernel
def _search(
    vector: NDArray, clusters: NDArray, starts: NDArray, directions: NDArray, most: int
) -> tuple[NDArray, NDArray]:
    places, products, filled = np.empty(most, np.int64), np.empty(most, np.float32), 0
    for cluster in clusters:
        for place in range(starts[cluster], min(starts[cluster + 1], starts[cluster] + most - filled)):
            product = np.float32(0)
            for column in range(np.uint64(len(vector))):
                product += np.float32(directions[np.uint64(place), column]) * vector[column]
            places[filled], products[filled] = place, product
            filled += 1
    return places[:filled], products[:filled]


@kernel
def _cosines(unit: NDArray, matrix: NDArray, rows: NDArray) -> NDArray:
    cosines = np.zeros(len(rows), np.float32)
    for at, row in enumerate(rows):
        if row >= 0:
            product = square = np.float32(0)
            for column in range(np.uint64(len(unit))):
                value = matrix[np.uint32(row), column]
                product += value * unit[column]
                square += value * value
            cosines[at] = product / np.sqrt(square) if square > 0 else 0
    return cosines
