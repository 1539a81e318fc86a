"""Non-negative factors by multiplicative updates (Lee and Seung 1999), which never raise the squared error."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.evaluation.families.data import Interactions, Ratings, arrays
from streamrec.evaluation.families.family import Shape
from streamrec.evaluation.families.fitted import LowRank

# Entries that decay towards zero stop here, short of the subnormal floats that are slow to compute with.
FLOOR = np.float32(1e-9)


def _start(shape: Shape, factors: int, low: float, high: float) -> tuple[NDArray, NDArray]:
    rng = np.random.default_rng(0)
    p, q = (low + (high - low) * rng.random((rows, factors), np.float32) for rows in shape[:2])
    return p, q


def fit_likes(data: Interactions, factors: int, sweeps: int = 40) -> LowRank:
    """Fit every cell, with gaps as zeros: P ← P ∘ AQ / PQᵀQ, and likewise Q."""
    p, q = _start(data.shape, factors, 0.001, 0.1)
    halves = (data.likes, p, q), (data.likes.T, q, p)
    for likes, free, fixed in halves * sweeps:
        free /= free @ (fixed.T @ fixed) + FLOOR
        free *= likes @ fixed
        np.maximum(free, FLOOR, out=free)
    return LowRank(p, q)


@dataclass(frozen=True, eq=False)
class NonNegative:
    """Predicts p·q, or the user's mean where a factor is missing."""

    factors: LowRank
    user_means: NDArray[np.float32]  # for a user or an item without a factor

    def predict(self, users: NDArray, items: NDArray, times: NDArray) -> NDArray[np.floating]:
        products = self.factors.cells(users, items)
        return np.where(products > 0, products, self.user_means[users])


def fit_ratings(ratings: Ratings, factors: int, regularization: float, sweeps: int = 50) -> NonNegative:
    """Fit the rated cells only. A row with n ratings is regularised by λn."""
    typical = (ratings.mean / factors) ** 0.5
    p, q = _start(ratings.shape, factors, 0.5 * typical, 1.5 * typical)
    by_user = ratings.matrix
    halves = (arrays(by_user), p, q), (arrays(by_user.T.tocsr()), q, p)
    for cells, free, fixed in halves * sweeps:
        _update(cells, free, fixed, np.float32(regularization))
    return NonNegative(LowRank(p, q), ratings.user_means)


@kernel
def _update(cells: tuple, free: NDArray, fixed: NDArray, penalty: float) -> None:
    starts, columns, values = cells
    rank = free.shape[1]
    numerator, denominator = np.empty(rank, np.float32), np.empty(rank, np.float32)
    for row in range(len(free)):
        count = starts[row + 1] - starts[row]
        numerator[:], denominator[:] = 0, 0
        for cell in range(starts[row], starts[row + 1]):
            column, predicted = columns[cell], np.float32(0)
            for f in range(rank):
                predicted += free[row, f] * fixed[column, f]
            for f in range(rank):
                numerator[f] += values[cell] * fixed[column, f]
                denominator[f] += predicted * fixed[column, f]
        for f in range(rank):
            ratio = numerator[f] / (denominator[f] + penalty * count * free[row, f] + FLOOR)
            free[row, f] = max(free[row, f] * ratio, FLOOR) if count else 0
