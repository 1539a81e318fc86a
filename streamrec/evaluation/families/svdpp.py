"""SVD++ (Koren 2008): Funk SVD with implicit feedback. A user's factor is pᵤ + Σyⱼ/√nᵤ, over the items rated."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.evaluation.families.data import Ratings, arrays
from streamrec.evaluation.families.fitted import BiasedLowRank, Biases, LowRank, starting_factors


class Terms(NamedTuple):
    """The bias terms and the drift of each rating. timeSVD++ differs from SVD++ only in these."""

    slots: NDArray[np.int64]  # (ratings, terms): places in one table of biases
    scales: NDArray[np.float32]  # (ratings, terms): what each of those biases is multiplied by
    drift: NDArray[np.float32]  # (ratings,): the multiple of the user's slope that is added to their factor


@dataclass(frozen=True, eq=False)
class Parameters:
    biases: NDArray[np.float32]
    factors: LowRank  # users' rows include Σyⱼ/√nᵤ
    slopes: NDArray[np.float32]


def descend(
    ratings: Ratings, terms: Terms, biases: int, factors: int, regularization: float, rate: float, epochs: int
) -> Parameters:
    """Run SGD for SVD++ or timeSVD++. `biases` is the size of the table that `terms.slots` indexes."""
    rng, (users, items, _) = np.random.default_rng(0), ratings.shape
    p = starting_factors(rng, ratings.user, users, factors, 0.1)
    q = starting_factors(rng, ratings.item, items, factors, 0.1)
    y, slopes, bias = np.zeros_like(q), np.zeros_like(p), np.zeros(biases, np.float32)
    rated = ratings.less(ratings.mean).matrix
    cells, steps = arrays(rated), np.array([rate, regularization], np.float32)
    for _ in range(epochs):
        _epoch(rng.permutation(users), cells, tuple(terms), (p, q, y, slopes, bias), steps)
    rated.data = 1 / np.sqrt(np.diff(rated.indptr)[ratings.user], dtype=np.float32)
    return Parameters(bias, LowRank(p + rated @ y, q), slopes)


def fit(ratings: Ratings, factors: int, regularization: float, rate: float = 0.01, epochs: int = 30) -> BiasedLowRank:
    """Fit SVD++, with one bias for each user and each item."""
    users, items, entries = ratings.shape
    slots = np.column_stack([ratings.user, users + ratings.item.astype(np.int64)])
    terms = Terms(slots, np.ones(slots.shape, np.float32), np.zeros(entries, np.float32))
    parameters = descend(ratings, terms, users + items, factors, regularization, rate, epochs)
    return BiasedLowRank(Biases(ratings.mean, parameters.biases[:users], parameters.biases[users:]), parameters.factors)


@kernel
def _epoch(order: NDArray, cells: tuple, terms: tuple, tables: tuple, steps: NDArray) -> None:
    """Each rating shrinks all of the user's yⱼ by one ratio and adds one vector to them all.

    So the ratio and the vector are accumulated, and applied once: the same result in O(nᵤ) in place of O(nᵤ²).
    """
    (starts, item, target), (slots, scales, drift), (p, q, y, slopes, bias) = cells, terms, tables
    rate, penalty = steps
    keep, rank = np.float32(1 - rate * penalty), p.shape[1]
    implicit, added, user_vector = np.empty(rank, np.float32), np.empty(rank, np.float32), np.empty(rank, np.float32)
    for u in order:
        rated = item[starts[u] : starts[u + 1]]
        norm = np.float32(max(len(rated), 1) ** -0.5)
        implicit[:], added[:] = 0, 0
        for j in rated:
            for f in range(rank):
                implicit[f] += norm * y[j, f]
        for cell in range(starts[u], starts[u + 1]):
            i, moved, error = item[cell], drift[cell], target[cell]
            for term in range(slots.shape[1]):
                error -= bias[slots[cell, term]] * scales[cell, term]
            for f in range(rank):
                user_vector[f] = p[u, f] + moved * slopes[u, f] + implicit[f]
                error -= user_vector[f] * q[i, f]
            step = rate * error
            for term in range(slots.shape[1]):
                bias[slots[cell, term]] = keep * bias[slots[cell, term]] + step * scales[cell, term]
            for f in range(rank):
                pull = step * q[i, f]
                q[i, f] = keep * q[i, f] + step * user_vector[f]
                p[u, f] = keep * p[u, f] + pull
                slopes[u, f] = keep * slopes[u, f] + pull * moved
                implicit[f] = keep * implicit[f] + pull
                added[f] = keep * added[f] + pull
        kept = keep ** len(rated)
        for j in rated:
            for f in range(rank):
                y[j, f] = kept * y[j, f] + norm * added[f]
