"""streamrec and the baselines, retrained and tuned side by side as a log unfolds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrec.evaluation.replay import Ranker
from streamrec.history.histories import Vectors
from streamrec.history.recency import NO_RECENCY
from streamrec.ranking.blend import SIGNALS, Blend
from streamrec.ranking.params import Recipe
from streamrec.ranking.pipeline import Model
from streamrec.settings.model import ModelSettings
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.als.ials import Hyper, train
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.training.holdout import Rehearsal
from streamrec.training.release import Verdict, choose_settings, starting_hyper
from streamrec.training.timeline import Timeline
from streamrec.training.tuning import HALF_LIVES, best_hyper, best_trend_half_life, climb

OURS, PLAIN, FOLLOWERS, TRENDING, POPULARITY = "streamrec", "plain fold-in", "followers alone", "trending", "popularity"
BASELINES = PLAIN, FOLLOWERS, TRENDING, POPULARITY

_ONLY_FOLLOWERS = Blend(tuple(float(name == "followers") for name in SIGNALS), (1e-6,) * len(SIGNALS))
_FOREVER = 1e15  # seconds


class BaselineSettings(NamedTuple):
    hyper: Hyper  # of plain fold-in
    half_lives: HalfLives  # of trending, and of followers


class Retrain(NamedTuple):
    time: int
    verdict: Verdict
    baselines: BaselineSettings
    rankers: dict[str, Ranker]


def retrains(
    timeline: Timeline, at: Sequence[tuple[int, int]], model_settings: ModelSettings, settings: RankingSettings
) -> Iterator[Retrain]:
    """One for each (tick, time), from the events before that time alone."""
    live: Model | None = None
    baselines = BaselineSettings(starting_hyper(None, model_settings), DEFAULT_HALF_LIVES)
    # Baselines ignore what the settings fix for streamrec's blend.
    common = RankingSettings.model_validate(settings.model_dump(include={"list_length", "allow_repeats"}))
    for tick, time in at:
        events = timeline.before(time)
        rehearsal = Rehearsal(events, timeline.users, settings, model_settings.seed)
        verdict = choose_settings(rehearsal, len(events.user), live, model_settings)
        if rehearsal.can_judge:
            rehearsal.settings = common
            baselines = _tuned(rehearsal, baselines, verdict, model_settings)
        rehearsal.forget()

        vectors = Vectors.of(events, timeline.users)
        simple = None
        if (vectors.entries["strength"] > 0).any():
            fits = {hyper: train(vectors, hyper) for hyper in {verdict.hyper, baselines.hyper}}
            live = live if verdict.refusal else Model(fits[verdict.hyper], verdict.recipe, verdict.search)
            simple = Model(fits[baselines.hyper], _followers_alone(baselines.half_lives))
        rankers = {
            OURS: Ranker(tick, live, live.half_lives if live else DEFAULT_HALF_LIVES, settings),
            PLAIN: Ranker(tick, simple, baselines.half_lives, common.model_copy(update={"plain_fold_in": True})),
            FOLLOWERS: Ranker(tick, simple, baselines.half_lives, common),
            TRENDING: Ranker(tick, None, baselines.half_lives, common),
            POPULARITY: Ranker(tick, None, HalfLives(_FOREVER, _FOREVER), common),
        }
        yield Retrain(time, verdict, baselines, rankers)


def _tuned(rehearsal: Rehearsal, start: BaselineSettings, ours: Verdict, settings: ModelSettings) -> BaselineSettings:
    """Each value by its baseline's own NDCG, as often as streamrec's, and on both halves of the rehearsal."""
    halves, thorough = [rehearsal.first, rehearsal.second], ours.search.retrains_since == 0
    half_lives = start.half_lives._replace(
        fast=best_trend_half_life(rehearsal, halves, start.half_lives.fast, thorough)
    )
    if not thorough:
        return start._replace(half_lives=half_lives)
    hyper = best_hyper(rehearsal, halves, start.hyper, NO_RECENCY, settings)

    def score(point: tuple[float, ...]) -> float:
        model = Model(rehearsal.factors(hyper), _followers_alone(half_lives._replace(slow=point[0])))
        return float(np.concatenate([rehearsal.blend_gains(half, model) for half in halves]).mean())

    (slow,) = climb(score, (ours.recipe.half_lives.slow,), [HALF_LIVES], len(HALF_LIVES))
    return BaselineSettings(hyper, half_lives._replace(slow=slow))


def _followers_alone(half_lives: HalfLives) -> Recipe:
    return Recipe(NO_RECENCY, half_lives, _ONLY_FOLLOWERS, _ONLY_FOLLOWERS, 0)
