"""Truncated SVD: of the likes, or of ratings centred by item with gaps filled by means (Sarwar et al. 2000)."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import svds

from streamrec.evaluation.families.data import Interactions, Ratings, group_means
from streamrec.evaluation.families.fitted import BiasedLowRank, Biases, LowRank


def truncate(matrix: csr_array, factors: int) -> LowRank:
    """Return the best approximation of A with rank at most `factors`, as user factors A·V and item factors V."""
    if not matrix.count_nonzero():
        right = np.zeros((1, matrix.shape[1]))
    elif min(matrix.shape) <= 2 * factors + 1:  # too small for Lanczos to save anything
        right = np.linalg.svd(matrix.toarray(), full_matrices=False).Vh[:factors]
    else:
        start = np.random.default_rng(0).standard_normal(min(matrix.shape))
        right = svds(matrix.astype(np.float64), factors, tol=1e-3, v0=start, return_singular_vectors="vh")[2]
    item_factors = np.ascontiguousarray(right.T, np.float32)
    return LowRank(matrix @ item_factors, item_factors)


def fit_likes(data: Interactions, factors: int) -> LowRank:
    """Factorise the matrix of likes."""
    return truncate(data.likes, factors)


def fit_ratings(ratings: Ratings, factors: int) -> BiasedLowRank:
    """Factorise the ratings less each item's mean."""
    offsets = group_means(ratings.item, ratings.value - ratings.mean, ratings.shape.items)
    # A gap filled with its column's mean is zero once centred, so the matrix stays sparse.
    centred = ratings.less(ratings.mean + offsets[ratings.item]).matrix
    means = Biases(ratings.mean, np.zeros(ratings.shape.users, np.float32), offsets)
    return BiasedLowRank(means, truncate(centred, factors))
