"""Nearest neighbours, among items or among users.

Only item kNN's ranking has a table to fit. The others look for neighbours when asked, so their cost is in scoring.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.evaluation.families.data import Interactions, Ratings
from streamrec.evaluation.families.fitted import ItemToItem
from streamrec.evaluation.families.neighbours import Neighbours, Similarity


def fit_items(data: Interactions, similarity: Similarity, neighbours: int) -> ItemToItem:
    """Keep each item's `neighbours` most similar items, weighted by similarity."""
    items = Neighbours.of(data.likes.T.tocsr(), similarity)
    return ItemToItem(data.likes, items.nearest(np.arange(data.shape.items), neighbours))


@dataclass(frozen=True, eq=False)
class UserVotes:
    """Scores an item by the summed similarity of those among the `count` nearest users who like it."""

    users: Neighbours
    count: int

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        return (self.users.nearest(users, self.count) @ self.users.rows).toarray()


def fit_users(data: Interactions, similarity: Similarity, neighbours: int) -> UserVotes:
    """Index the users. Their neighbours are found when scoring."""
    return UserVotes(Neighbours.of(data.likes, similarity), neighbours)


@dataclass(frozen=True, eq=False)
class WeightedDeviations:
    """Predicts the user's mean plus a similarity-weighted mean deviation.

    The neighbours are the nearest users who rated the item or, with `by_item`, the nearest items that the user rated.
    """

    rows: Neighbours
    user_means: NDArray[np.float32]
    deviations: csr_array  # from the rater's mean; a column for each of `rows`
    count: int
    by_item: bool

    def predict(self, users: NDArray, items: NDArray, times: NDArray) -> NDArray[np.floating]:
        rows, columns = (items, users) if self.by_item else (users, items)
        return self.user_means[users] + self.rows.average(rows, columns, self.deviations, self.count)


def fit_ratings(ratings: Ratings, similarity: Similarity, neighbours: int, by_item: bool) -> WeightedDeviations:
    """Index the users, or with `by_item` the items. Their neighbours are found when predicting."""
    means = ratings.user_means
    deviations = ratings.less(means[ratings.user]).matrix
    # Pearson compares deviations, so that a gap stands for the user's mean and not for a rating of zero.
    compared = deviations if similarity == "pearson" else ratings.matrix
    rows, by_column = (compared.T, deviations) if by_item else (compared, deviations.T)
    return WeightedDeviations(Neighbours.of(rows.tocsr(), similarity), means, by_column.tocsr(), neighbours, by_item)
