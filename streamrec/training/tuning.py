"""Searching for the settings that would have made the best lists on a rehearsal."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from streamrec.history.recency import Recency
from streamrec.ranking.blend import Blend
from streamrec.ranking.params import AWAY_AFTER, Recipe
from streamrec.ranking.pipeline import Model, Ranking
from streamrec.settings.model import ModelSettings
from streamrec.signals.als.factors import ALL_AVAILABLE, Factors
from streamrec.signals.als.ials import Hyper
from streamrec.signals.snapshot import HalfLives
from streamrec.training.holdout import Half, Rehearsal
from streamrec.training.logit import Choices, fit_blend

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
    rehearsal: Rehearsal, hyper: Hyper, recipe: Recipe, model_settings: ModelSettings, thorough: bool
) -> tuple[Hyper, Recipe]:
    """Improve on `hyper` and `recipe`. Only a `thorough` search varies α, λ and the slow half-life."""
    halves, settings = [rehearsal.first], rehearsal.settings
    recency = best_recency(rehearsal, rehearsal.factors(hyper), recipe.recency)
    if thorough:
        hyper = best_hyper(rehearsal, halves, hyper, recency, model_settings)
        recency = best_recency(rehearsal, rehearsal.factors(hyper), recency)
    fast = best_trend_half_life(rehearsal, halves, recipe.half_lives.fast, thorough)
    slow = [fast * ratio for ratio in _SLOW_RATIOS] if thorough else [max(recipe.half_lives.slow, 4 * fast)]
    # Past a few years, half-lives cannot be told apart.
    lives = dict.fromkeys(HalfLives(fast, min(life, HALF_LIVES[-1])) for life in slow)
    recipes = dict.fromkeys(recipe._replace(recency=recency, half_lives=pair).fixed_by(settings) for pair in lives)
    if settings.plain_fold_in:
        return hyper, next(iter(recipes))

    factors = rehearsal.factors(hyper)

    @cache
    def score(tried: Recipe) -> float:
        return rehearsal.blend_gains(rehearsal.first, Model(factors, tried)).mean()

    full = max((_with_fitted_blends(rehearsal, factors, tried) for tried in recipes), key=score)
    by_cost = (full.without_fold_in(), full._replace(fold_in_candidates=0), full)
    allowed = (tried.fixed_by(settings) for tried in by_cost)
    return hyper, next(tried for tried in allowed if score(tried) * _WORTH_ITS_COST >= score(full))


def best_hyper(
    rehearsal: Rehearsal, halves: Sequence[Half], start: Hyper, recency: Recency, settings: ModelSettings
) -> Hyper:
    """α and λ, by fold-in's own NDCG."""

    def hyper(point: Point) -> Hyper:
        return replace(start, alpha=point[0], regularization=point[1])

    def score(point: Point) -> float:
        return _mean([rehearsal.fold_in_gains(half, rehearsal.factors(hyper(point)), recency) for half in halves])

    ladders = [] if settings.alpha else _ALPHAS, [] if settings.regularization else _REGULARIZATIONS
    return hyper(climb(score, (start.alpha, start.regularization), ladders, _MOST_FITS))


def best_recency(rehearsal: Rehearsal, factors: Factors, start: Recency) -> Recency:
    """By fold-in's own NDCG."""
    settings = rehearsal.settings
    if settings.plain_fold_in:
        return start

    def score(point: Point) -> float:
        return rehearsal.fold_in_gains(rehearsal.first, factors, Recency(*point)).mean()

    half_lives = _RECENCY_HALF_LIVES if settings.recency_half_life is None else []
    floors = _RECENCY_FLOORS if settings.recency_floor is None else []
    return Recency(*climb(score, start, (half_lives, floors), _MOST_TRIES))


def best_trend_half_life(rehearsal: Rehearsal, halves: Sequence[Half], start: float, thorough: bool) -> float:
    """By the trending list's own NDCG."""
    if rehearsal.settings.trend_half_life_seconds:
        return rehearsal.settings.trend_half_life_seconds

    @cache
    def score(point: Point) -> float:
        return _mean([rehearsal.trending_gains(half, point[0]) for half in halves])

    point = max([(start,), *((life,) for life in _TREND_HALF_LIVES[::2])], key=score) if thorough else (start,)
    return climb(score, point, [_TREND_HALF_LIVES], _MOST_TRIES)[0]


def climb(score: Callable[[Point], float], start: Point, ladders: Sequence[Sequence[float]], most_tries: int) -> Point:
    """Move one value at a time along its ladder, for as long as that pays. An empty ladder fixes a value."""
    best, scores = tuple(start), {tuple(start): score(tuple(start))}
    origin = None
    while best != origin:
        origin = best
        for axis, upward in product(range(len(ladders)), (True, False)):
            rungs = [rung for rung in ladders[axis] if (rung > best[axis] if upward else rung < best[axis])]
            for rung in rungs if upward else reversed(rungs):
                point = (*best[:axis], rung, *best[axis + 1 :])
                if point not in scores and len(scores) < most_tries:
                    scores[point] = score(point)
                if scores.get(point, 0) <= scores[best] * _WORTH_A_MOVE:
                    break
                best = point
    return best


def _mean(gains: Sequence[NDArray[np.float64]]) -> float:
    return float(np.concatenate(gains).mean())


def _with_fitted_blends(rehearsal: Rehearsal, factors: Factors, start: Recipe) -> Recipe:
    settings, visits = rehearsal.settings, rehearsal.first.visits
    every_signal = Recipe(start.recency, start.half_lives).fixed_by(settings)
    choices = _choices(rehearsal, Model(factors, every_signal))
    informative, away = choices.likes > 0, visits.time - visits.previous > AWAY_AFTER

    def fitted(lists: NDArray[np.bool_], blend: Blend) -> Blend:
        if np.count_nonzero(informative & lists) < _LEAST_CHOICES:
            lists = informative
        return fit_blend(choices.take(informative & lists), blend, settings) if informative.any() else blend

    return every_signal._replace(present=fitted(~away, start.present), away=fitted(away, start.away)).fixed_by(settings)


def _choices(rehearsal: Rehearsal, model: Model) -> Choices:
    parts = []
    for moment, trend in rehearsal.trends(rehearsal.first, model.half_lives):
        ranking = Ranking(moment.vectors, model, trend, rehearsal.settings, ALL_AVAILABLE)
        starts, items, signals = ranking.candidates(ranking.suggested(), 0, len(moment.vectors))
        items, lengths, targets = items[: starts[-1]], np.diff(starts), moment.visits.targets
        rows = np.arange(len(lengths)) << 32
        liked = np.isin(np.repeat(rows, lengths) | items, np.repeat(rows, targets.lengths) | targets.entries["item"])
        parts.append((lengths, np.vstack([signals[:, : len(items)], model.item_signals(trend)[:, items]]), liked))
    return Choices(*(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True)))
