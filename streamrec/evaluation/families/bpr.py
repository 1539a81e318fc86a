"""BPR (Rendle et al. 2009): SGD on ln σ(p·qᵢ − p·qⱼ), for a liked item i and a sampled item j that is not."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.evaluation.families.data import Interactions, arrays
from streamrec.evaluation.families.fitted import LowRank, starting_factors


def fit(data: Interactions, factors: int, regularization: float, rate: float = 0.05, epochs: int = 40) -> LowRank:
    """Fit factors by SGD. An epoch takes the users in random order, and each of a user's likes once."""
    rng, (users, items, _) = np.random.default_rng(0), data.shape
    starts, liked, _ = arrays(data.likes)
    active, known = np.flatnonzero(np.diff(starts)), np.unique(liked)
    p = starting_factors(rng, active, users, factors, 0.01)
    q = starting_factors(rng, known, items, factors, 0.01)
    steps = np.array([rate, regularization], np.float32)
    for _ in range(epochs):
        _epoch(rng.permutation(active), starts, liked, rng.choice(known, len(liked)), p, q, steps)
    return LowRank(p, q)


@kernel
def _epoch(
    order: NDArray, starts: NDArray, liked: NDArray, sampled: NDArray, p: NDArray, q: NDArray, steps: NDArray
) -> None:
    rate, penalty = steps
    one, keep = np.float32(1), np.float32(1 - rate * penalty)
    liked_by, pull = np.full(len(q), -1, np.int32), np.empty(p.shape[1], np.float32)
    for u in order:
        for cell in range(starts[u], starts[u + 1]):
            liked_by[liked[cell]] = u
        for cell in range(starts[u], starts[u + 1]):
            i, j = liked[cell], sampled[cell]
            if liked_by[j] == u:
                continue
            margin = np.float32(0)
            for f in range(p.shape[1]):
                margin += p[u, f] * (q[i, f] - q[j, f])
            step = rate / (one + np.exp(margin))
            # Items move by the user's factor from before this step, or a hit item would feed its own growth.
            # A loop that wrote both qᵢ and qⱼ would not be vectorised.
            for f in range(p.shape[1]):
                pull[f] = step * p[u, f]
                p[u, f] = keep * p[u, f] + step * (q[i, f] - q[j, f])
            for f in range(p.shape[1]):
                q[i, f] = keep * q[i, f] + pull[f]
            for f in range(p.shape[1]):
                q[j, f] = keep * q[j, f] - pull[f]
