"""Split a log in time, and score a family's predictions of the later part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.evaluation.families.data import Interactions, Ratings
from streamrec.evaluation.families.family import Ranker, Rater
from streamrec.history.histories import Events, Histories
from streamrec.training import metrics
from streamrec.training.metrics import Estimate
from streamrec.training.split import new_likes, split_time

MOST_USERS = 10_000
MOST_RATINGS = 100_000
SCORES_PER_BLOCK = 1 << 23
TOP_RATING = 5  # the scale that the learning rates and penalties suit

type Offered = Callable[[NDArray[np.int32], int], NDArray[np.bool_]]
"""Whether each of these item keys may be listed at this time, in µs."""


class Part(NamedTuple):
    """Events, with the raw `value` of each."""

    events: Events
    value: NDArray[np.float64]

    def take(self, which: NDArray) -> Part:
        """Select events by a mask or by positions."""
        return Part(self.events.take(which), self.value[which])

    def without_bots(self, most_items: int) -> Part:
        """Drop the users who have more than `most_items` distinct items."""
        distinct = Histories.of(self.events, int(self.events.user.max(initial=0)) + 1).lengths
        return self.take(distinct[self.events.user] <= most_items)

    def split(self, later_share: float) -> tuple[Part, Part]:
        """Return the earlier events, and the newest `later_share`. Events that share a time stay together."""
        later = self.events.time >= split_time(self.events.time, later_share)
        return self.take(~later), self.take(later)


class Cut(NamedTuple):
    """A train/test split, renumbered from the training events alone so that no array's shape leaks the test part.

    Items are numbered from the most to the least frequent, and new ones follow. `users` and `items` count those in
    training. Test events of new users are dropped.
    """

    earlier: Part
    later: Part
    users: int
    items: int
    offered: NDArray[np.bool_]  # for each of those items, whether a list may hold it

    @classmethod
    def of(cls, earlier: Part, later: Part, offered: Offered | None = None) -> Cut:
        user_number, users = _by_count(earlier.events.user, later.events.user)
        item_number, items = _by_count(earlier.events.item, later.events.item)
        keys = np.argsort(item_number)[:items].astype(np.int32)
        allowed = offered(keys, int(earlier.events.time.max())) if offered and items else np.ones(items, np.bool_)
        earlier, later = (
            Part(events._replace(user=user_number[events.user], item=item_number[events.item]), value)
            for events, value in (earlier, later)
        )
        return cls(earlier, later.take(later.events.user < users), users, items, allowed)


def _by_count(earlier: NDArray, later: NDArray) -> tuple[NDArray[np.int32], int]:
    counts = np.bincount(earlier, minlength=later.max(initial=0) + 1)
    return np.argsort(np.argsort(-counts, kind="stable")).astype(np.int32), int(np.count_nonzero(counts))


def _sample(size: int, most: int) -> NDArray[np.int64]:
    return np.sort(np.random.default_rng(0).permutation(size)[:most])


class Evaluation(NamedTuple):
    """One model's metrics on the held-out events."""

    error: float  # 1 − NDCG, or RMSE
    cases: NDArray[np.float64]  # each user's NDCG, or each rating's squared error
    figures: dict[str, float]


@dataclass(frozen=True, eq=False)
class RankingJudge:
    """Scores a ranker: each returning user gets `k` items that they have not had, compared with their new likes."""

    data: Interactions
    users: NDArray[np.int64]
    relevant: Histories
    eligible: int
    k: int
    offered: NDArray[np.bool_]

    @classmethod
    def of(cls, cut: Cut, k: int) -> Self:
        data = Interactions.of(cut.earlier.events, cut.users, cut.items)
        relevant = new_likes(data.histories, cut.later.events)
        eligible = np.flatnonzero((relevant.lengths > 0) & (np.diff(data.likes.indptr) > 0))
        users = eligible[_sample(len(eligible), MOST_USERS)]
        return cls(data, users, relevant.take(users), len(eligible), k, cut.offered & (data.popularity > 0))

    def judge(self, model: Ranker) -> Evaluation:
        """Compute NDCG, recall and coverage. Raises FloatingPointError if a score is not finite."""
        lists, offered = np.full((len(self.users), self.k), -1, np.int32), self.offered
        block = max(SCORES_PER_BLOCK // len(offered), 1)
        for start in range(0, len(lists), block):
            users = self.users[start : start + block]
            scores, had = _finite(model.scores(users)), self.data.histories.take(users)
            scores[np.repeat(np.arange(len(users)), had.lengths), had.entries["item"]] = -np.inf
            _top(np.ascontiguousarray(scores, np.float32), offered, lists[start : start + block])
        ndcg = metrics.ndcg(lists, self.relevant)
        mean, recall = float(ndcg.mean()), float(metrics.recall(lists, self.relevant).mean())
        coverage = metrics.coverage(lists, int(offered.sum()))
        return Evaluation(1 - mean, ndcg, {"ndcg": mean, "recall": recall, "coverage": coverage})

    def estimate(self, evaluation: Evaluation) -> Estimate:
        """Return the mean NDCG with its 95% interval."""
        return metrics.bootstrap(evaluation.cases)

    def training_error(self, model: Ranker) -> None:
        """Return None: lists exclude training items, so ranking has no training error."""


@kernel
def _top(scores: NDArray, offered: NDArray, lists: NDArray) -> None:
    """Fill each row of `lists` with the best offered items. Ties go to the lower number, the more popular item."""
    best = np.empty(lists.shape[1], np.float32)
    for row in range(len(lists)):
        best[:] = -np.inf
        for item in range(len(offered)):
            if scores[row, item] > best[-1] and offered[item]:
                place = len(best) - 1
                while place > 0 and best[place - 1] < scores[row, item]:
                    best[place], lists[row, place] = best[place - 1], lists[row, place - 1]
                    place -= 1
                best[place], lists[row, place] = scores[row, item], item


@dataclass(frozen=True, eq=False)
class RatingJudge:
    """Scores a rater on returning users' later ratings, new items included. Errors are in the log's own unit."""

    data: Ratings
    held_out: Ratings
    eligible: int
    unit: float

    @classmethod
    def of(cls, cut: Cut) -> Self:
        unit = float(cut.earlier.value.max(initial=0)) / TOP_RATING or 1
        columns = int(cut.later.events.item.max(initial=cut.items)) + 1
        data, later = (
            Ratings.of(events.user, events.item, value / unit, events.time, cut.users, items)
            for (events, value), items in ((cut.earlier, cut.items + 1), (cut.later, columns))
        )
        held_out = later.take(_sample(len(later.value), MOST_RATINGS))
        np.minimum(held_out.item, cut.items, out=held_out.item)  # one unrated column stands for every new item
        return cls(data, held_out, len(later.value), unit)

    @property
    def users(self) -> NDArray[np.int32]:
        return np.unique(self.held_out.user)

    def judge(self, model: Rater) -> Evaluation:
        """Compute RMSE. Raises FloatingPointError if a prediction is not finite."""
        squares = self._squared_errors(model, self.held_out)
        rmse = float(np.sqrt(squares.mean()))
        return Evaluation(rmse, squares, {"rmse": rmse})

    def estimate(self, evaluation: Evaluation) -> Estimate:
        """Return the RMSE with its 95% interval, bootstrapped by user."""
        return Estimate(*np.sqrt(metrics.bootstrap(evaluation.cases, self.held_out.user)).tolist())

    def training_error(self, model: Rater) -> float:
        """Return the RMSE on a sample of the training ratings."""
        sample = self.data.take(_sample(len(self.data.value), MOST_RATINGS))
        return float(np.sqrt(self._squared_errors(model, sample).mean()))

    def _squared_errors(self, model: Rater, ratings: Ratings) -> NDArray[np.float64]:
        predicted = _finite(model.predict(ratings.user, ratings.item, ratings.time)).astype(np.float64)
        return np.square(self.unit * (predicted.clip(self.data.value.min(), self.data.value.max()) - ratings.value))


def _finite(answers: NDArray) -> NDArray:
    if not np.isfinite(answers).all():
        raise FloatingPointError("its answers are not finite")
    return answers


Judge = RankingJudge | RatingJudge
