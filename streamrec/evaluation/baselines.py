"""The simple methods that streamrec is compared with, tuned at each retrain."""

from collections.abc import Callable
from functools import lru_cache, partial

from streamrec.evaluation.baseline_tuning import BaselineSettings, Tuning
from streamrec.evaluation.methods.frequent import OwnFrequent
from streamrec.evaluation.methods.item_knn import ItemKnn
from streamrec.evaluation.methods.likes import Likes
from streamrec.evaluation.methods.models import followers, followers_params, popularity, weighted_fold_in
from streamrec.evaluation.methods.query import Lister
from streamrec.evaluation.methods.session_knn import SessionKnn
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.replay import Ranker
from streamrec.history.histories import Histories
from streamrec.ranking.model import Model
from streamrec.settings import Settings
from streamrec.settings.ranking import RankingSettings
from streamrec.settings.slots import Slot
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams
from streamrec.training.holdout import Holdout
from streamrec.training.release import Verdict, starting_als_params
from streamrec.training.timeline import Timeline

PLAIN, WEIGHTED, FOLLOWERS = "plain fold-in", "recency-weighted fold-in", "followers alone"
ITEM_KNN, SESSION_KNN, TRENDING, POPULARITY = "item kNN", "V-SKNN", "trending", "popularity"
FREQUENT, DECAYED = "own most frequent", "own decayed counts"


class Baselines:
    """Keeps the baselines' values from one retrain to the next."""

    def __init__(self, timeline: Timeline, settings: Settings, slot: Slot, past: PastCatalog) -> None:
        self._timeline, self._likes = timeline, Likes(timeline.events)
        self._model_settings, self._slot = settings.model, slot
        # Baselines ignore what the settings fix for streamrec's blend.
        shared = settings.ranking.for_tuning().model_dump(include={"list_length", "allow_repeats"})
        self._common = RankingSettings.model_validate(shared)
        # The replay asks in time order, so one table of neighbours is held at a time.
        self._item_knn = lru_cache(1)(partial(ItemKnn, self._likes))
        als_params = starting_als_params(None, settings.model)
        self.tuned = BaselineSettings(als_params, als_params)

    def tune(self, holdout: Holdout, ours: Verdict) -> None:
        """Tune on a holdout that streamrec has finished with."""
        if holdout.can_judge:
            holdout.settings = self._common
            self.tuned = Tuning(holdout, ours, self._likes).improved(self.tuned, self._model_settings)

    def rankers(self, tick: int, histories: Histories, fit: Callable[[AlsParams], Factors] | None) -> dict[str, Ranker]:
        """Each baseline's ranker from `tick` on.

        `histories` hold all events so far. `fit` trains on them, and is None if nobody likes anything.
        """
        tuned, likes, item_knn = self.tuned, self._likes, self._item_knn
        fitted_before = int(histories.entries["last_seen"].max(initial=self._timeline.events.time[0] - 1)) + 1

        def ranker(lister: Lister | None, model: Model | None = None, kind: str = "learned") -> Ranker:
            slot = self._slot.model_copy(update={"ranker": kind})
            return Ranker(tick, model, tuned.half_lives, self._common, slot, lister, is_baseline=True)

        rankers = dict.fromkeys((PLAIN, WEIGHTED, FOLLOWERS), ranker(None))
        if fit:
            params = followers_params(tuned.half_lives)
            plain, weighted = Model(fit(tuned.als_params), params), Model(fit(tuned.weighted_als_params), params)
            rankers[PLAIN] = ranker(None, plain, "fold_in")
            rankers[WEIGHTED] = ranker(partial(weighted_fold_in, weighted, tuned.fold_in_recency), kind="fold_in")
            rankers[FOLLOWERS] = ranker(partial(followers, plain))
        rankers[ITEM_KNN] = ranker(
            lambda query: item_knn(fitted_before, tuned.similarity).lists(query, tuned.knn_recency)
        )
        rankers[SESSION_KNN] = ranker(SessionKnn(likes, tuned.neighbourhood).lists)
        if self._slot.allow_repeats or self._slot.consumed_by:
            rankers[FREQUENT] = ranker(OwnFrequent(likes, tuned.own_half_life, decayed=False).lists)
            rankers[DECAYED] = ranker(OwnFrequent(likes, tuned.own_half_life, decayed=True).lists)
        return rankers | {TRENDING: ranker(None), POPULARITY: ranker(popularity)}
