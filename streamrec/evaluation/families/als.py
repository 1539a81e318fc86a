"""Explicit ALS: alternating ridge regressions on the rated cells, once the biases are taken out."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from streamrec.arrays.jit import in_chunks, kernel
from streamrec.errors import StreamrecError
from streamrec.evaluation.families import biases
from streamrec.evaluation.families.data import Ratings, arrays
from streamrec.evaluation.families.fitted import BiasedLowRank, LowRank, starting_factors


def penalties(rows: csr_array, regularization: float, frequency_scaling: float) -> NDArray[np.float64]:
    """Return each row's penalty λCᵤ, where Cᵤ is nᵤ^ν divided by its mean over the rows that have ratings."""
    counts = np.diff(rows.indptr)
    scaled = counts.astype(np.float64) ** frequency_scaling
    return regularization * scaled / scaled[counts > 0].mean()


def fold_in(rows: csr_array, fixed: NDArray[np.float32], penalty: NDArray[np.float64]) -> NDArray[np.float32]:
    """Solve (QₛᵀQₛ + λCᵤI)p = Qₛᵀr for each row, where Qₛ holds the factors of the columns that it rated.

    rows: (n, m) ratings. fixed: (m, factors). penalty: (n,). Returns (n, factors), with zeros for an empty row. Raises
    ValueError if the shapes disagree, and StreamrecError if a row is singular for lack of a penalty.
    """
    if rows.shape[1] != len(fixed) or rows.shape[0] != len(penalty):
        raise ValueError(f"{rows.shape} ratings do not fit {len(fixed)} factors and {len(penalty)} penalties")
    counts = np.diff(rows.indptr)
    if np.any((counts > 0) & (counts < fixed.shape[1]) & (penalty <= 0)):
        raise StreamrecError("without regularisation, a row with fewer ratings than factors is singular")
    solved, cells = np.zeros((len(counts), fixed.shape[1]), np.float32), arrays(rows)
    with threadpool_limits(1, "blas"):
        in_chunks(lambda start, stop: _solve(start, stop, cells, fixed, penalty, solved), len(counts), 256)
    return solved


def sweeps(ratings: Ratings, factors: int, regularization: float, frequency_scaling: float) -> Iterator[LowRank]:
    """Yield the factors after each sweep over users and items, indefinitely."""
    by_user = ratings.matrix
    by_item = by_user.T.tocsr()
    q = starting_factors(np.random.default_rng(0), ratings.item, ratings.shape.items, factors, 0.3)
    while True:
        p = fold_in(by_user, q, penalties(by_user, regularization, frequency_scaling))
        q = fold_in(by_item, p, penalties(by_item, regularization, frequency_scaling))
        yield LowRank(p, q)


def fit(ratings: Ratings, factors: int, regularization: float, frequency_scaling: float = 0.5) -> BiasedLowRank:
    """Fit biases, then run ten sweeps on the residuals."""
    means = biases.fit(ratings, damping=5)
    residuals = ratings.less(means.predict(ratings.user, ratings.item, ratings.time))
    return BiasedLowRank(means, next(islice(sweeps(residuals, factors, regularization, frequency_scaling), 9, None)))


@kernel
def _solve(start: int, stop: int, cells: tuple, fixed: NDArray, penalty: NDArray, solved: NDArray) -> None:
    starts, columns, values = cells
    for row in range(start, stop):
        first, last = starts[row], starts[row + 1]
        if first < last:
            seen, rated = fixed[columns[first:last]].astype(np.float64), values[first:last].astype(np.float64)
            if len(seen) < fixed.shape[1]:  # the same solution from the smaller system
                solved[row] = seen.T @ np.linalg.solve(seen @ seen.T + penalty[row] * np.eye(len(seen)), rated)
            else:
                solved[row] = np.linalg.solve(seen.T @ seen + penalty[row] * np.eye(seen.shape[1]), seen.T @ rated)
