"""The one way from histories to lists: eligible items, candidates, features, scores, and filling short lists."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks
from streamrec.history.histories import Histories
from streamrec.history.recency import NO_RECENCY
from streamrec.ranking.blend import pick_best
from streamrec.ranking.eligibility import Eligibility
from streamrec.ranking.model import Model
from streamrec.ranking.params import AWAY_AFTER
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.protocol import Batch, Candidates, Proposals, Signal
from streamrec.signals.registry import column_names
from streamrec.signals.snapshot import NO_TREND, Trend

_USERS_PER_TASK = 256


class Lists(NamedTuple):
    """One list for each user of a batch."""

    items: NDArray[np.int32]  # (users, k) item keys, best first, padded with -1
    scores: NDArray[np.float32]  # (users, k)
    lengths: NDArray[np.int32]
    personal: NDArray[np.bool_]  # whether the user's history shaped the ranking
    factors: NDArray[np.float32]  # (users, d), with d = 0 without a model
    incomplete: NDArray[np.bool_]  # whether the model and the trend had too few items for it


def rank(
    histories: Histories,
    model: Model | None,
    trend: Trend | None,
    settings: RankingSettings,
    unavailable: NDArray[np.bool_],
    catalog: Callable[[int], NDArray[np.int32]] | None = None,
) -> Lists:
    """Each user's list. Pure and thread-safe, and a list does not depend on who else is in the batch.

    `unavailable` is indexed by item key, and keys past its end are available. `catalog(n)` gives n item keys, or all if
    there are fewer, and is called only when the model and the trend leave a list short.
    """
    trend, eligibility = trend or NO_TREND, Eligibility.of(histories, settings, unavailable)
    if model is None:
        (items, scores), factors = _empty_lists(histories, settings), np.empty((len(histories), 0), np.float32)
    else:
        pipeline = Pipeline(histories, model, trend, settings, eligibility)
        (items, scores), factors = pipeline.personal_lists(), pipeline.user_factors
    personal = items[:, 0] >= 0

    def fill_from(order: NDArray[np.int32]) -> None:
        short = np.flatnonzero(items[:, -1] < 0)
        theirs = eligibility._replace(excluded=eligibility.excluded.take(short))
        items[short], scores[short] = _filled(items[short], scores[short], personal[short], theirs, order, trend)

    fallbacks = _fallbacks(model, trend)
    while (incomplete := items[:, -1] < 0).any() and (order := next(fallbacks, None)) is not None:
        fill_from(order)
    if catalog and incomplete.any():
        fill_from(catalog(int(eligibility.excluded.lengths.max()) + settings.list_length))
    return Lists(items, scores, np.count_nonzero(items >= 0, axis=1).astype(np.int32), personal, factors, incomplete)


class Pipeline:
    """The stages of `rank` that need a model, for one batch of users. Tuning and `explain` look into them."""

    def __init__(
        self, histories: Histories, model: Model, trend: Trend, settings: RankingSettings, eligibility: Eligibility
    ) -> None:
        self._model, self._settings, params = model, settings, model.params
        self.user_factors = user_factors = model.fold_in(histories)
        recency = NO_RECENCY if settings.plain_fold_in else params.recency
        if settings.plain_fold_in and params.recency.floor != 1:
            user_factors = model.factors.fold_in(histories)
        learnt, sizes = (model.factors, recency, model.fitted), (settings.list_length, params.fold_in_candidates)
        self.batch = Batch(
            histories, user_factors, eligibility.excluded, eligibility.unavailable, *learnt, trend, *sizes
        )
        self._keys = max(trend.log_counts.shape[1], len(model.factors.row_of_key))
        self._personal = [signal for signal in model.signals if signal.personal]
        self._impersonal = [signal for signal in model.signals if not signal.personal]

    @cached_property
    def away(self) -> NDArray[np.uint8]:
        """For each user, which of the model's two blends applies."""
        return (self.batch.histories.last_active() <= self.batch.trend.as_of - AWAY_AFTER).view(np.uint8)

    def personal_lists(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Items and scores, (users, k). A row may be short, and is empty where the history says nothing."""
        batch = self.batch
        if self._settings.plain_fold_in:
            return batch.factors.top(batch.user_factors, batch.list_length, batch.excluded, batch.unavailable)
        items, scores = _empty_lists(batch.histories, self._settings)
        blends = np.array(self._model.params.blends, np.float32).take(_columns_of(self._personal), axis=2)
        priors, away = self._priors(), self.away

        def work(start: int, stop: int) -> None:
            some = slice(start, stop)
            pick_best(
                *self._candidates(batch.between(start, stop)), blends, priors, away[some], items[some], scores[some]
            )

        in_chunks(work, len(items), _USERS_PER_TASK)
        return items, scores

    def all_features(self) -> tuple[Candidates, NDArray[np.float32]]:
        """The candidates and their features, (columns, candidates). Those of a signal that is not in use are 0."""
        candidates, personal = self._candidates(self.batch)
        features = np.zeros((len(column_names()), len(candidates.items)), np.float32)
        features[_columns_of(self._personal)] = personal
        features[_columns_of(self._impersonal)] = self._item_features()[:, candidates.items]
        return candidates, features

    def _candidates(self, batch: Batch) -> tuple[Candidates, NDArray[np.float32]]:
        """What any signal proposes, if eligible, and the personal signals' features of it."""
        # Of equal scores the first proposed wins, and in this order that is the trend's choice.
        proposals = {s.name: found for s in reversed(self._model.signals) if (found := s.candidates(batch))}
        candidates = Eligibility(batch.excluded, batch.unavailable).gather(list(proposals.values()), self._keys)
        votes = dict(zip(proposals, candidates.votes, strict=True))
        return candidates, _features(self._personal, batch, candidates, votes)

    def _item_features(self) -> NDArray[np.float32]:
        every_item = Candidates(np.array([0, self._keys]), np.arange(self._keys, dtype=np.int32), np.empty(0, "f4"))
        return _features(self._impersonal, self.batch, every_item, {})

    def _priors(self) -> NDArray[np.float32]:
        """(blends, item keys): the part of each score that is the same for all users."""
        model, trend = self._model, self.batch.trend
        if trend not in model.priors:
            features, which = self._item_features(), _columns_of(self._impersonal)
            model.priors[trend] = np.array([blend.parts(features, which).sum(axis=0) for blend in model.params.blends])
        return model.priors[trend]


def _columns_of(signals: list[Signal]) -> list[int]:
    names = column_names()
    return [names.index(column.name) for signal in signals for column in signal.columns]


def _features(signals: list[Signal], batch: Batch, candidates: Candidates, votes: dict[str, NDArray]) -> NDArray:
    zeros = np.zeros((1, len(candidates.items)), np.float32)
    rows = (signal.features(batch, candidates._replace(votes=votes.get(signal.name, zeros[0]))) for signal in signals)
    return np.concatenate([zeros[:0], *rows], dtype=np.float32)


def _empty_lists(histories: Histories, settings: RankingSettings) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    shape = len(histories), settings.list_length
    return np.full(shape, -1, np.int32), np.zeros(shape, np.float32)


def _fallbacks(model: Model | None, trend: Trend) -> Iterator[NDArray[np.int32]]:
    """Orders to fill short lists from. Each is sorted only if those before it were not enough."""
    yield trend.leaders
    yield trend.order
    if model is not None:
        yield model.by_norm


def _filled(
    items: NDArray, scores: NDArray, personal: NDArray, eligibility: Eligibility, order: NDArray, trend: Trend
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Lists completed from `order`. A trending list scores by the fast trend, and a personal one repeats its last."""
    (users, k), had = items.shape, items >= 0
    found = eligibility.gather([Proposals.by_row(items), Proposals.for_all(order, users, k)], most=k)
    listed = np.arange(k) < np.diff(found.starts)[:, None]
    items[listed], last = found.items, scores[np.arange(users), had.sum(axis=1) - 1]
    added = np.where(personal[:, None], last[:, None], trend.strength_of(items)[0])
    return items, np.where(listed & ~had, added, scores)
