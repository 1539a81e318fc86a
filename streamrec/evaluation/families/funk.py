"""Funk SVD: μ + bᵤ + bᵢ + p·q by SGD on the rated cells. Without biases it is the MAP estimate of PMF."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.evaluation.families.data import Ratings
from streamrec.evaluation.families.fitted import BiasedLowRank, Biases, LowRank, starting_factors


def fit(
    ratings: Ratings, factors: int, regularization: float, rate: float = 0.01, epochs: int = 30, biased: bool = True
) -> BiasedLowRank:
    """Fit by SGD with learning rate `rate`. Unless `biased`, μ and the biases stay at zero."""
    rng, (users, items, _) = np.random.default_rng(0), ratings.shape
    p = starting_factors(rng, ratings.user, users, factors, 0.1)
    q = starting_factors(rng, ratings.item, items, factors, 0.1)
    biases = Biases(ratings.mean * biased, np.zeros(users, np.float32), np.zeros(items, np.float32))
    # User by user, as in SVD++, so that the two differ by their model and not by their order of visits.
    order = np.argsort(rng.permutation(users)[ratings.user], kind="stable")
    cells = ratings.user[order], ratings.item[order], ratings.less(biases.mean).value[order]
    steps = np.array([rate, rate * biased, regularization], np.float32)
    for _ in range(epochs):
        _epoch(*cells, p, q, biases.user_bias, biases.item_bias, steps)
    return BiasedLowRank(biases, LowRank(p, q))


@kernel
def _epoch(
    user: NDArray, item: NDArray, target: NDArray, p: NDArray, q: NDArray, b_u: NDArray, b_i: NDArray, steps: NDArray
) -> None:
    rate, bias_rate, penalty = steps
    for cell in range(len(user)):
        u, i = user[cell], item[cell]
        error = target[cell] - b_u[u] - b_i[i]
        for f in range(p.shape[1]):
            error -= p[u, f] * q[i, f]
        b_u[u] += bias_rate * (error - penalty * b_u[u])
        b_i[i] += bias_rate * (error - penalty * b_i[i])
        for f in range(p.shape[1]):
            p_f, q_f = p[u, f], q[i, f]
            p[u, f] += rate * (error * q_f - penalty * p_f)
            q[i, f] += rate * (error * p_f - penalty * q_f)
