"""Tuning each baseline by its own NDCG, on both halves of a retrain's holdout."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from streamrec.evaluation.methods.frequent import OwnFrequent
from streamrec.evaluation.methods.item_knn import ItemKnn, Similarity
from streamrec.evaluation.methods.likes import Likes
from streamrec.evaluation.methods.models import followers_params, weighted_fold_in
from streamrec.evaluation.methods.query import Lister, Query
from streamrec.evaluation.methods.session_knn import Neighbourhood, SessionKnn
from streamrec.history.entry import NEVER
from streamrec.history.histories import Histories
from streamrec.history.recency import NO_RECENCY, Recency
from streamrec.ranking.rules import Rules
from streamrec.settings.model import ModelSettings
from streamrec.signals.als.ials import AlsParams
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives, Trend
from streamrec.signals.trend.counts import ItemCounts
from streamrec.training.holdout import Holdout
from streamrec.training.metrics import gains, positions
from streamrec.training.release import Verdict
from streamrec.training.tuning import HALF_LIVES, Point, best_als_params, best_trend_half_life, coordinate_search

_RECENCY = [2.0**step for step in range(-2, 9)], [0, 0.003, 0.02, 0.1, 0.3, 1]
_SIMILARITY: dict[str, list[float]] = {
    "by_user": [0, 1],
    "rarity": [0, 0.25, 0.5, 0.75, 1],
    "neighbours": [25, 50, 100, 200, 400],
    "shrinkage": [0, 10, 100, 1000],
    "length_power": [0, 0.5, 1],
    "itself": [0, 1],
}
_NEIGHBOURHOOD: dict[str, list[float]] = {
    "step_power": [0, 0.5, 1, 2, 4],
    "sample": [125, 250, 500, 1000, 2000, 4000, 8000, 16_000],
    "latest": [1, 2, 5, 10, 25, 60, 150],
    "neighbours": [25, 50, 100, 200, 400, 800, 1600],
    "score_power": [0, 0.5, 1, 2, 4],
    "length_power": [0, 0.5, 1, 2],
    "rarity": [0, 0.15, 0.3, 0.5],
    "earlier_visits": [0, 0.25, 1],
}
_EVERY_RETRAIN = {"step_power", "sample"}  # of _NEIGHBOURHOOD: those that say how much recency counts
_MOST_TRIES, _MOST_FITTED_TRIES = 48, 24  # the second where most tries need a fit of their own
_POOLED_MOMENTS = 8  # share one trend for a baseline that reads it only to fill and break ties, which saves calls
_MOST_VISITS, _MOST_ENTRIES = 4_000, 500_000  # tuned on, and in their histories; a thorough retrain takes twice that
_SOME_RECENCY = Recency(half_life=4.0, floor=0.1)


class BaselineSettings(NamedTuple):
    """The baselines' tuned values. The defaults serve a log that is too small to tune on."""

    als_params: AlsParams  # of plain fold-in
    weighted_als_params: AlsParams  # of recency-weighted fold-in
    half_lives: HalfLives = DEFAULT_HALF_LIVES  # of trending, and of followers
    fold_in_recency: Recency = _SOME_RECENCY
    own_half_life: float = DEFAULT_HALF_LIVES.slow  # seconds
    similarity: Similarity = Similarity()  # of item kNN, as is the next
    knn_recency: Recency = _SOME_RECENCY
    neighbourhood: Neighbourhood = Neighbourhood()


class Trial(NamedTuple):
    """Lists to make, and the items that each should hold."""

    query: Query
    targets: Histories


class Tuning:
    """One retrain's search. What streamrec searches for only at a thorough retrain, so do the baselines."""

    def __init__(self, holdout: Holdout, ours: Verdict, likes: Likes) -> None:
        self._holdout, self._ours, self._likes = holdout, ours, likes
        self._halves, self._thorough = [holdout.first, holdout.second], ours.search.retrains_since == 0
        moments = sorted(holdout.first.moments + holdout.second.moments, key=lambda moment: moment.time)
        visits, entries = np.sum([(len(half.histories), len(half.histories.entries)) for half in self._halves], axis=0)
        excess = max(visits / _MOST_VISITS, entries / _MOST_ENTRIES) / (2 if self._thorough else 1)
        self._moments = moments[:: math.ceil(excess)]
        self._fresh: list[Trial] = []
        self._pooled: list[Trial] = []

    def improved(self, start: BaselineSettings, settings: ModelSettings) -> BaselineSettings:
        holdout, als_params = self._holdout, start.als_params
        holdout.factors = cache(holdout.factors)  # the two fold-ins try many of the same fits
        fast = best_trend_half_life(holdout, self._halves, start.half_lives.fast, self._thorough)
        half_lives = start.half_lives._replace(fast=fast)
        if self._thorough:
            als_params = best_als_params(holdout, self._halves, als_params, NO_RECENCY, settings)
            half_lives = self._for_followers(half_lives, als_params)

        self._fresh = self._trials(half_lives)
        self._pooled = [_joined(trials) for trials in batched(self._fresh, _POOLED_MOMENTS, strict=False)]
        weighted_als_params, recency = self._for_fold_in(start.weighted_als_params, start.fold_in_recency, settings)
        return BaselineSettings(
            als_params,
            weighted_als_params,
            half_lives,
            recency,
            self._for_own_items(start.own_half_life),
            *self._for_item_knn(start.similarity, start.knn_recency),
            self._for_session_knn(start.neighbourhood),
        )

    def _for_followers(self, half_lives: HalfLives, als_params: AlsParams) -> HalfLives:
        def score(point: Point) -> float:
            model = self._holdout.model(als_params, followers_params(half_lives._replace(slow=point[0])))
            return float(np.concatenate([self._holdout.blend_gains(half, model) for half in self._halves]).mean())

        (slow,) = coordinate_search(score, (self._ours.params.half_lives.slow,), [HALF_LIVES], len(HALF_LIVES))
        return half_lives._replace(slow=slow)

    def _for_fold_in(self, als: AlsParams, recency: Recency, settings: ModelSettings) -> tuple[AlsParams, Recency]:
        plain = Rules(self._holdout.rules.slot.model_copy(update={"ranker": "fold_in"}), self._holdout.catalog)

        def best_recency(als_params: AlsParams, start: Recency) -> Recency:
            model = self._holdout.model(als_params, followers_params(DEFAULT_HALF_LIVES))

            def lister(point: Point) -> Lister:
                return lambda query: weighted_fold_in(model, Recency(*point), query._replace(rules=plain))

            return Recency(*_best(lister, self._pooled, start, _RECENCY))

        if self._thorough:
            recency = best_recency(self._ours.als_params, recency)
            als = best_als_params(self._holdout, self._halves, self._ours.als_params, recency, settings)
        return als, best_recency(als, recency)

    def _for_own_items(self, start: float) -> float:
        if not self._holdout.settings.allow_repeats:
            return start

        def lister(point: Point) -> Lister:
            return OwnFrequent(self._likes, point[0], decayed=True).lists

        if self._thorough:  # far from its best, the score is too flat to follow
            start = max([start, *HALF_LIVES[::3]], key=lambda life: _score(lister((life,)), self._pooled))
        return _best(lister, self._pooled, (start,), [HALF_LIVES])[0]

    def _for_item_knn(self, similarity: Similarity, recency: Recency) -> tuple[Similarity, Recency]:
        fitted = lru_cache(2)(partial(ItemKnn, self._likes, self._holdout.cut))

        def lister(point: Point) -> Lister:
            return partial(fitted(Similarity(*point[2:])).lists, recency=Recency(*point[:2]))

        grids = [_SIMILARITY[name] if self._thorough else [] for name in Similarity._fields]
        best = _best(lister, self._pooled, (*recency, *similarity), [*_RECENCY, *grids], _MOST_FITTED_TRIES)
        return Similarity(*best[2:]), Recency(*best[:2])

    def _for_session_knn(self, start: Neighbourhood) -> Neighbourhood:
        grids = [_NEIGHBOURHOOD[name] if self._thorough or name in _EVERY_RETRAIN else [] for name in start._fields]
        best = _best(lambda point: SessionKnn(self._likes, Neighbourhood(*point)).lists, self._fresh, start, grids)
        return Neighbourhood(*best)

    def _trials(self, half_lives: HalfLives) -> list[Trial]:
        """One for each moment. Its trend has only the items' counts, which are all that these baselines read."""
        holdout, counts, counted, trials = self._holdout, ItemCounts((*half_lives, math.inf)), NEVER, []
        for moment in self._moments:
            counts.add(holdout.timeline.observations(counted, counted := moment.time))
            visits, trend = moment.visits, Trend(moment.time, counts.log_counts())
            asked = visits.user, visits.time, moment.histories, moment.time
            trials.append(Trial(Query(*asked, trend, holdout.rules, holdout.context(moment)), visits.targets))
        return trials


def _joined(trials: Sequence[Trial]) -> Trial:
    """As of the first."""
    queries = [trial.query for trial in trials]
    query = queries[0]._replace(
        users=np.concatenate([each.users for each in queries]),
        known_before=np.concatenate([each.known_before for each in queries]),
        histories=Histories.joined([each.histories for each in queries]),
    )
    return Trial(query, Histories.joined([trial.targets for trial in trials]))


def _best(
    lister: Callable[[Point], Lister],
    trials: list[Trial],
    start: Point,
    grids: Sequence[Sequence[float]],
    most_tries: int = _MOST_TRIES,
) -> Point:
    return coordinate_search(lambda point: _score(lister(point), trials), start, grids, most_tries)


def _score(lister: Lister, trials: list[Trial]) -> float:
    return float(gains(np.concatenate([positions(lister(query), targets) for query, targets in trials])).mean())
