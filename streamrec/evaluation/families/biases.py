"""Predict ratings from damped means alone: the baseline that every other rating model should beat."""

import numpy as np

from streamrec.evaluation.families.data import Ratings, group_means
from streamrec.evaluation.families.fitted import Biases


def fit(ratings: Ratings, damping: float) -> Biases:
    """Fit item and user biases in turn. Each is shrunk as if by `damping` more ratings at the mean."""
    deviation = ratings.value - ratings.mean
    user_bias = np.zeros(ratings.shape.users, np.float32)
    for _ in range(5):
        item_bias = group_means(ratings.item, deviation - user_bias[ratings.user], ratings.shape.items, damping)
        user_bias = group_means(ratings.user, deviation - item_bias[ratings.item], ratings.shape.users, damping)
    return Biases(ratings.mean, user_bias, item_bias)
