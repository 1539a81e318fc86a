"""Nearest neighbours, among items or among users.

Only item kNN's ranking has a table to fit. The others look for neighbours when asked, so their cost is in scoring.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.baselines.data import Interactions, Ratings, group_means
from streamrec.baselines.family import Family
from streamrec.baselines.fitted import ItemToItem
from streamrec.baselines.neighbours import Neighbours, Similarity


def fit_items(data: Interactions, similarity: Similarity, neighbours: int) -> ItemToItem:
    items = Neighbours.of(data.likes.T.tocsr(), similarity)
    return ItemToItem(data.likes, items.nearest(np.arange(data.shape.items), neighbours))


@dataclass(frozen=True, eq=False)
class UserVotes:
    users: Neighbours
    count: int

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        return (self.users.nearest(users, self.count) @ self.users.rows).toarray()


def fit_users(data: Interactions, similarity: Similarity, neighbours: int) -> UserVotes:
    return UserVotes(Neighbours.of(data.likes, similarity), neighbours)


@dataclass(frozen=True, eq=False)
class WeightedDeviations:
    """A user's mean, plus how far the nearest users who rated the item went from theirs. By item, roles swap."""

    rows: Neighbours
    means: NDArray[np.float32]
    deviations: csr_array  # by column
    count: int
    by_item: bool

    def predict(self, users: NDArray, items: NDArray, times: NDArray) -> NDArray[np.floating]:
        rows, columns = (items, users) if self.by_item else (users, items)
        return self.means[rows] + self.rows.average(rows, columns, self.deviations, self.count)


def fit_ratings(ratings: Ratings, similarity: Similarity, neighbours: int, by_item: bool) -> WeightedDeviations:
    if by_item:
        users, items, _ = ratings.shape
        ratings = Ratings.of(ratings.item, ratings.user, ratings.value, ratings.time, items, users)
    means = ratings.mean + group_means(ratings.user, ratings.value - ratings.mean, ratings.shape.users)
    deviations = ratings.less(means[ratings.user]).matrix
    # Pearson compares ratings with each row's gaps filled by its mean, so a gap is a deviation of zero.
    rows = Neighbours.of(deviations if similarity == "pearson" else ratings.matrix, similarity)
    return WeightedDeviations(rows, means, deviations.T.tocsr(), neighbours, by_item)


def _trials(usual: int, other: int) -> list[dict]:
    pairs = [("cosine", usual), ("jaccard", usual), ("pearson", usual), ("cosine", other)]
    return [{"similarity": similarity, "neighbours": count} for similarity, count in pairs]


ITEM_RANKING = Family(
    "item-knn", "ranking", fit_items, _trials(100, 20), lambda shape, trial: 24 * shape.items * trial["neighbours"]
)
USER_RANKING = Family("user-knn", "ranking", fit_users, _trials(200, 50))
ITEM_RATING = Family("item-knn", "rating", partial(fit_ratings, by_item=True), _trials(40, 100))
USER_RATING = Family("user-knn", "rating", partial(fit_ratings, by_item=False), _trials(40, 100))
