"""Searching for the settings that would have made the best lists on the holdout."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from streamrec.history.activity import AWAY_AFTER
from streamrec.history.recency import Recency
from streamrec.ranking.blend import Blend
from streamrec.ranking.model import Model
from streamrec.ranking.params import RankingParams
from streamrec.ranking.stages import Stages
from streamrec.settings.model import ModelSettings
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams
from streamrec.signals.snapshot import HalfLives
from streamrec.training.holdout import Half, Holdout
from streamrec.training.logit import Choices, fit_blend
from streamrec.training.metrics import is_target

HALF_LIVES = [60.0 * 2**step for step in range(23)]  # a minute to eight years
_TREND_HALF_LIVES = HALF_LIVES[:19]
_SLOW_RATIOS = (16, 64, 256)
_ALPHAS = [10.0 * 4**step for step in range(-4, 5)]
_REGULARIZATIONS = [10.0 * 3**step for step in range(-12, 8)]
_RECENCY_HALF_LIVES = [2.0**step for step in range(-2, 7)]
_RECENCY_FLOORS = [0.0, 0.003, 0.02, 0.1, 0.3, 1.0]
_MOST_FITS, _MOST_TRIES = 10, 24
_WORTH_A_MOVE = 1.003
_WORTH_ITS_COST = 1.01
_LEAST_CHOICES = 100  # lists, for a blend of their own

Point = tuple[float, ...]


def tune(
    holdout: Holdout, als_params: AlsParams, params: RankingParams, model_settings: ModelSettings, thorough: bool
) -> tuple[AlsParams, RankingParams]:
    """Improve on `als_params` and `params`. Only a `thorough` search varies α, λ and the slow half-life."""
    halves, settings = [holdout.first], holdout.settings
    recency = best_recency(holdout, holdout.factors(als_params), params.recency)
    if thorough:
        als_params = best_als_params(holdout, halves, als_params, recency, model_settings)
        recency = best_recency(holdout, holdout.factors(als_params), recency)
    fast = best_trend_half_life(holdout, halves, params.half_lives.fast, thorough)
    slow = [fast * ratio for ratio in _SLOW_RATIOS] if thorough else [max(params.half_lives.slow, 4 * fast)]
    # Past a few years, half-lives cannot be told apart.
    lives = dict.fromkeys(HalfLives(fast, min(life, HALF_LIVES[-1])) for life in slow)
    params = replace(params, recency=recency)
    tried_params = dict.fromkeys(replace(params, half_lives=pair).fixed_by(settings) for pair in lives)
    if settings.plain_fold_in:
        return als_params, next(iter(tried_params))

    @cache
    def score(tried: RankingParams) -> float:
        return holdout.blend_gains(holdout.first, holdout.model(als_params, tried)).mean()

    full = max((_with_fitted_blends(holdout, als_params, tried) for tried in tried_params), key=score)
    by_cost = (full.without_fold_in(), replace(full, fold_in_candidates=0), full)
    allowed = (tried.fixed_by(settings) for tried in by_cost)
    return als_params, next(tried for tried in allowed if score(tried) * _WORTH_ITS_COST >= score(full))


def best_als_params(
    holdout: Holdout, halves: Sequence[Half], start: AlsParams, recency: Recency, settings: ModelSettings
) -> AlsParams:
    """Search for α and λ, by fold-in's own NDCG."""

    def als_params(point: Point) -> AlsParams:
        return replace(start, alpha=point[0], regularization=point[1])

    def score(point: Point) -> float:
        return _mean([holdout.fold_in_gains(half, holdout.factors(als_params(point)), recency) for half in halves])

    grids = [] if settings.alpha else _ALPHAS, [] if settings.regularization else _REGULARIZATIONS
    return als_params(coordinate_search(score, (start.alpha, start.regularization), grids, _MOST_FITS))


def best_recency(holdout: Holdout, factors: Factors, start: Recency) -> Recency:
    """Search for the recency half-life and floor, by fold-in's own NDCG."""
    settings = holdout.settings
    if settings.plain_fold_in:
        return start

    def score(point: Point) -> float:
        return holdout.fold_in_gains(holdout.first, factors, Recency(*point)).mean()

    half_lives = _RECENCY_HALF_LIVES if settings.recency_half_life is None else []
    floors = _RECENCY_FLOORS if settings.recency_floor is None else []
    return Recency(*coordinate_search(score, start, (half_lives, floors), _MOST_TRIES))


def best_trend_half_life(holdout: Holdout, halves: Sequence[Half], start: float, thorough: bool) -> float:
    """Search for the fast half-life, in seconds, by the trending list's own NDCG."""
    if holdout.settings.trend_half_life_seconds:
        return holdout.settings.trend_half_life_seconds

    @cache
    def score(point: Point) -> float:
        return _mean([holdout.trending_gains(half, point[0]) for half in halves])

    point = max([(start,), *((life,) for life in _TREND_HALF_LIVES[::2])], key=score) if thorough else (start,)
    return coordinate_search(score, point, [_TREND_HALF_LIVES], _MOST_TRIES)[0]


def coordinate_search(
    score: Callable[[Point], float], start: Point, grids: Sequence[Sequence[float]], most_tries: int
) -> Point:
    """Move one value at a time along its grid, for as long as that pays. An empty grid fixes a value."""
    best, scores = tuple(start), {tuple(start): score(tuple(start))}
    origin = None
    while best != origin:
        origin = best
        for axis, upward in product(range(len(grids)), (True, False)):
            values = [value for value in grids[axis] if (value > best[axis] if upward else value < best[axis])]
            for value in values if upward else reversed(values):
                point = (*best[:axis], value, *best[axis + 1 :])
                if point not in scores and len(scores) < most_tries:
                    scores[point] = score(point)
                if scores.get(point, 0) <= scores[best] * _WORTH_A_MOVE:
                    break
                best = point
    return best


def _mean(gains: Sequence[NDArray[np.float64]]) -> float:
    return float(np.concatenate(gains).mean())


def _with_fitted_blends(holdout: Holdout, als_params: AlsParams, start: RankingParams) -> RankingParams:
    settings, visits = holdout.settings, holdout.first.visits
    uniform = start.present._replace(weights=(1.0,) * len(start.present.weights))
    every_signal = replace(start, present=uniform, away=uniform, fold_in_candidates=RankingParams.fold_in_candidates)
    every_signal = every_signal.fixed_by(settings)
    choices = _choices(holdout, holdout.model(als_params, every_signal))
    informative, away = choices.likes > 0, (visits.time - visits.previous > AWAY_AFTER) & start.timed

    def fitted(lists: NDArray[np.bool_], blend: Blend) -> Blend:
        if np.count_nonzero(informative & lists) < _LEAST_CHOICES:
            lists = informative
        return fit_blend(choices.take(informative & lists), blend, settings) if informative.any() else blend

    return replace(every_signal, present=fitted(~away, start.present), away=fitted(away, start.away)).fixed_by(settings)


def _choices(holdout: Holdout, model: Model) -> Choices:
    parts = []
    for moment, trend in holdout.trends(holdout.first, model.half_lives):
        stages = Stages(moment.histories, model, trend, holdout.rules, holdout.context(moment))
        (starts, items, _), features = stages.all_features()
        parts.append((np.diff(starts), features, is_target(starts, items, moment.visits.targets)))
    return Choices(*(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)))
