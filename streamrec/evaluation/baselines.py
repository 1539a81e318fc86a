"""Retraining streamrec and tuning the baselines at intervals through a log."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrec.evaluation.replay import Ranker
from streamrec.history.histories import Histories
from streamrec.history.recency import NO_RECENCY
from streamrec.ranking.blend import Blend
from streamrec.ranking.model import Model
from streamrec.ranking.params import RankingParams
from streamrec.settings.model import ModelSettings
from streamrec.settings.ranking import RankingSettings
from streamrec.settings.slots import Slot
from streamrec.signals.als.ials import AlsParams, train
from streamrec.signals.registry import column_names, fit_signals
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.training.holdout import Holdout
from streamrec.training.release import Verdict, choose_settings, starting_als_params
from streamrec.training.timeline import Timeline
from streamrec.training.tuning import HALF_LIVES, best_als_params, best_trend_half_life, coordinate_search

OURS, PLAIN, FOLLOWERS, TRENDING, POPULARITY = "streamrec", "plain fold-in", "followers alone", "trending", "popularity"
BASELINES = PLAIN, FOLLOWERS, TRENDING, POPULARITY

_FOREVER = 1e15  # seconds


class BaselineSettings(NamedTuple):
    """The baselines' tuned values."""

    als_params: AlsParams  # of plain fold-in
    half_lives: HalfLives  # of trending, and of followers


class Retrain(NamedTuple):
    """The outcome of one retrain at `time`, in µs, with a ranker for each method."""

    time: int
    verdict: Verdict
    baselines: BaselineSettings
    rankers: dict[str, Ranker]


def retrains(
    timeline: Timeline,
    at: Sequence[tuple[int, int]],
    model_settings: ModelSettings,
    settings: RankingSettings,
    model_seconds: float,
    slot: Slot,
) -> Iterator[Retrain]:
    """Retrain at each (tick, time in µs), on only the events before that time. Every ranker keeps `slot`'s rules."""
    live: Model | None = None
    baselines = BaselineSettings(starting_als_params(None, model_settings), DEFAULT_HALF_LIVES)
    # Baselines ignore what the settings fix for streamrec's blend.
    common = RankingSettings.model_validate(settings.for_tuning().model_dump(include={"list_length", "allow_repeats"}))
    plain, learned = (slot.model_copy(update={"ranker": ranker}) for ranker in ("fold_in", "learned"))
    for tick, time in at:
        events = timeline.before(time)
        holdout = Holdout(events, timeline.users, settings, model_settings.seed, model_seconds)
        verdict = choose_settings(holdout, len(events.user), live, model_settings)
        if holdout.can_judge:
            holdout.settings = common
            baselines = _tuned(holdout, baselines, verdict, model_settings)
        holdout.forget()

        histories = Histories.of(events, timeline.users)
        simple = None
        if (histories.entries["opinion"] > 0).any():
            fits = {
                als_params: train(histories, als_params) for als_params in {verdict.als_params, baselines.als_params}
            }
            if not verdict.refusal:
                live = Model(fits[verdict.als_params], verdict.params, verdict.search, fit_signals(histories))
            simple = Model(fits[baselines.als_params], _followers_alone(baselines.half_lives))
        rankers = {
            OURS: Ranker(tick, live, live.half_lives if live else DEFAULT_HALF_LIVES, settings, slot),
            PLAIN: Ranker(tick, simple, baselines.half_lives, common.model_copy(update={"plain_fold_in": True}), plain),
            FOLLOWERS: Ranker(tick, simple, baselines.half_lives, common, learned),
            TRENDING: Ranker(tick, None, baselines.half_lives, common, learned),
            POPULARITY: Ranker(tick, None, HalfLives(_FOREVER, _FOREVER), common, learned),
        }
        yield Retrain(time, verdict, baselines, rankers)


def _tuned(holdout: Holdout, start: BaselineSettings, ours: Verdict, settings: ModelSettings) -> BaselineSettings:
    """Tune each baseline by its own NDCG, as often as streamrec is tuned, on both halves of the holdout."""
    halves, thorough = [holdout.first, holdout.second], ours.search.retrains_since == 0
    half_lives = start.half_lives._replace(fast=best_trend_half_life(holdout, halves, start.half_lives.fast, thorough))
    if not thorough:
        return start._replace(half_lives=half_lives)
    als_params = best_als_params(holdout, halves, start.als_params, NO_RECENCY, settings)

    def score(point: tuple[float, ...]) -> float:
        model = holdout.model(als_params, _followers_alone(half_lives._replace(slow=point[0])))
        return float(np.concatenate([holdout.blend_gains(half, model) for half in halves]).mean())

    (slow,) = coordinate_search(score, (ours.params.half_lives.slow,), [HALF_LIVES], len(HALF_LIVES))
    return BaselineSettings(als_params, half_lives._replace(slow=slow))


def _followers_alone(half_lives: HalfLives) -> RankingParams:
    blend = Blend(tuple(float(name == "followers") for name in column_names()), (1e-6,) * len(column_names()))
    return RankingParams(NO_RECENCY, half_lives, blend, blend, 0)
