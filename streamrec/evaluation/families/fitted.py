"""Fitted models that several families share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class LowRank:
    """Scores p·q, from (users, factors) and (items, factors) matrices."""

    user_factors: NDArray[np.float32]
    item_factors: NDArray[np.float32]

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        return self.user_factors[users] @ self.item_factors.T

    def cells(self, users: NDArray, items: NDArray) -> NDArray[np.float32]:
        """Return p·q for each (user, item) pair of two parallel arrays."""
        return np.einsum("nd,nd->n", self.user_factors[users], self.item_factors[items])


@dataclass(frozen=True, eq=False)
class Biases:
    """Predicts μ + bᵤ + bᵢ."""

    mean: float
    user_bias: NDArray[np.float32]
    item_bias: NDArray[np.float32]

    def predict(self, users: NDArray, items: NDArray, times: NDArray) -> NDArray[np.floating]:
        return self.mean + self.user_bias[users] + self.item_bias[items]


@dataclass(frozen=True, eq=False)
class BiasedLowRank:
    """Predicts μ + bᵤ + bᵢ + p·q."""

    biases: Biases
    factors: LowRank

    def predict(self, users: NDArray, items: NDArray, times: NDArray) -> NDArray[np.floating]:
        return self.biases.predict(users, items, times) + self.factors.cells(users, items)


@dataclass(frozen=True, eq=False)
class ItemToItem:
    """An item's score is the sum of the weights that lead to it from the user's likes."""

    likes: csr_array  # (users, items)
    weights: csr_array  # (from item, to item)

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        return (self.likes[users] @ self.weights).toarray()


def starting_factors(
    rng: np.random.Generator, present: NDArray, rows: int, factors: int, spread: float
) -> NDArray[np.float32]:
    """Return (rows, factors) normal values with standard deviation `spread`.

    Rows not listed in `present` are never trained, so they start at zero and add no noise.
    """
    start = rng.standard_normal((rows, factors), np.float32) * np.float32(spread)
    start[np.bincount(present, minlength=rows) == 0] = 0
    return start
