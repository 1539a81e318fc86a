"""timeSVD++ (Koren 2009): SVD++ with biases and user factors that drift.

An item has a bias for each period of the log. A user has a bias for each day on which they rated, and a slope for their
bias and their factor. Outside the times seen in training, drift holds its last value.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.families import svdpp
from streamrec.evaluation.families.data import Ratings
from streamrec.evaluation.families.fitted import LowRank

DAY = 86_400_000_000
PERIODS = 10
DRIFT_POWER = 0.4


@dataclass(frozen=True, eq=False)
class TimeFeatures:
    """The time spans and periods of the training ratings, from which bias terms and drift are computed."""

    first: NDArray[np.float64]  # each user's first, mean and last day
    middle: NDArray[np.float64]
    last: NDArray[np.float64]
    edges: NDArray[np.float64]  # between periods that hold equal numbers of ratings
    user_days: NDArray[np.int64]
    items: int

    @classmethod
    def of(cls, ratings: Ratings) -> Self:
        users, day = ratings.shape.users, ratings.time / DAY
        middle = np.bincount(ratings.user, day, users) / np.maximum(np.bincount(ratings.user, minlength=users), 1)
        first, last = middle.copy(), middle.copy()
        np.minimum.at(first, ratings.user, day)
        np.maximum.at(last, ratings.user, day)
        edges = np.quantile(day, np.arange(1, PERIODS) / PERIODS)
        return cls(first, middle, last, edges, np.unique(_user_day(ratings.user, ratings.time)), ratings.shape.items)

    @property
    def table_sizes(self) -> list[int]:
        return [len(self.middle), self.items, len(self.middle), self.items * PERIODS, len(self.user_days)]

    def terms(self, users: NDArray, items: NDArray, times: NDArray) -> svdpp.Terms:
        """Return the five bias terms and the drift of each (user, item, time in µs)."""
        day, user_day = times / DAY, _user_day(users, times)
        away = np.clip(day, self.first[users], self.last[users]) - self.middle[users]
        drift = np.sign(away) * np.abs(away / max(np.max(self.last - self.first), 1)) ** DRIFT_POWER
        period = items.astype(np.int64) * PERIODS + np.searchsorted(self.edges, day)
        day_slot = np.searchsorted(self.user_days, user_day).clip(max=len(self.user_days) - 1)
        slots = np.column_stack([users, items, users, period, day_slot]) + np.cumsum([0, *self.table_sizes[:-1]])
        # The narrow biases rest on few ratings. Scaling them down slows and regularises them.
        scales = np.broadcast_arrays(1, 1, drift, 0.3, 0.5 * (self.user_days[day_slot] == user_day))
        return svdpp.Terms(slots, np.column_stack(scales).astype(np.float32), drift.astype(np.float32))


def _user_day(users: NDArray, times: NDArray) -> NDArray[np.int64]:
    return (users.astype(np.int64) << 32) + times // DAY


@dataclass(frozen=True, eq=False)
class TimeSvdpp:
    mean: float
    features: TimeFeatures
    parameters: svdpp.Parameters

    def predict(self, users: NDArray, items: NDArray, times: NDArray) -> NDArray[np.floating]:
        slots, scales, drift = self.features.terms(users, items, times)
        factors = self.parameters.factors
        moved = drift * LowRank(self.parameters.slopes, factors.item_factors).cells(users, items)
        return self.mean + (self.parameters.biases[slots] * scales).sum(axis=1) + factors.cells(users, items) + moved


def fit(ratings: Ratings, factors: int, regularization: float, rate: float = 0.01, epochs: int = 30) -> TimeSvdpp:
    """Fit timeSVD++ by the SGD of SVD++."""
    features = TimeFeatures.of(ratings)
    terms = features.terms(ratings.user, ratings.item, ratings.time)
    parameters = svdpp.descend(ratings, terms, sum(features.table_sizes), factors, regularization, rate, epochs)
    return TimeSvdpp(ratings.mean, features, parameters)
