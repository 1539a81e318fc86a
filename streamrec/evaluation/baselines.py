"""The simple methods that streamrec is compared with, tuned at each retrain."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.replay import Ranker
from streamrec.history.histories import Histories
from streamrec.history.recency import NO_RECENCY
from streamrec.ranking.blend import Blend
from streamrec.ranking.model import Model
from streamrec.ranking.params import RankingParams
from streamrec.settings import Settings
from streamrec.settings.model import ModelSettings
from streamrec.settings.ranking import RankingSettings
from streamrec.settings.slots import Slot
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams
from streamrec.signals.registry import column_names
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.training.holdout import Holdout
from streamrec.training.release import Verdict, starting_als_params
from streamrec.training.timeline import Timeline
from streamrec.training.tuning import HALF_LIVES, best_als_params, best_trend_half_life, coordinate_search

PLAIN, FOLLOWERS, TRENDING, POPULARITY = "plain fold-in", "followers alone", "trending", "popularity"
BASELINES = PLAIN, FOLLOWERS, TRENDING, POPULARITY

_FOREVER = 1e15  # seconds


class BaselineSettings(NamedTuple):
    """The baselines' tuned values."""

    als_params: AlsParams  # of plain fold-in
    half_lives: HalfLives  # of trending, and of followers


class Baselines:
    """Keeps the baselines' values from one retrain to the next."""

    def __init__(self, timeline: Timeline, settings: Settings, slot: Slot, past: PastCatalog) -> None:
        self._model_settings, self._slot = settings.model, slot
        # Baselines ignore what the settings fix for streamrec's blend.
        shared = settings.ranking.for_tuning().model_dump(include={"list_length", "allow_repeats"})
        self._common = RankingSettings.model_validate(shared)
        self.tuned = BaselineSettings(starting_als_params(None, settings.model), DEFAULT_HALF_LIVES)

    def tune(self, holdout: Holdout, ours: Verdict) -> None:
        """Tune on a holdout that streamrec has finished with."""
        if holdout.can_judge:
            holdout.settings = self._common
            self.tuned = _tuned(holdout, self.tuned, ours, self._model_settings)

    def rankers(self, tick: int, histories: Histories, fit: Callable[[AlsParams], Factors] | None) -> dict[str, Ranker]:
        """Each baseline's ranker from `tick` on. `fit` trains on `histories`, and is None if nobody likes anything."""
        common, (als_params, half_lives) = self._common, self.tuned
        plain, learned = (self._slot.model_copy(update={"ranker": ranker}) for ranker in ("fold_in", "learned"))
        simple = Model(fit(als_params), _followers_alone(half_lives)) if fit else None
        return {
            PLAIN: Ranker(tick, simple, half_lives, common.model_copy(update={"plain_fold_in": True}), plain),
            FOLLOWERS: Ranker(tick, simple, half_lives, common, learned),
            TRENDING: Ranker(tick, None, half_lives, common, learned),
            POPULARITY: Ranker(tick, None, HalfLives(_FOREVER, _FOREVER), common, learned),
        }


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
