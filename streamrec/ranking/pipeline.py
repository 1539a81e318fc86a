"""Users' lists, from their vectors, the model and the trend. Everything that ranks goes through `rank`."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks, kernel
from streamrec.arrays.packing import pack, unpack
from streamrec.arrays.simd import read_only
from streamrec.history.histories import Histories
from streamrec.history.observations import NEVER, latest_likes
from streamrec.ranking.blend import FOLD_IN, FOLLOWERS, PERSONAL, SIGNALS, Candidates, pick_best
from streamrec.ranking.candidates import gather
from streamrec.ranking.params import AWAY_AFTER, RankingParams
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.reference import fold_in_reference
from streamrec.signals.snapshot import NO_TREND, HalfLives, Trend

_USERS_PER_TASK = 256


class Search(NamedTuple):
    """When α, λ and the slow half-life were last searched for."""

    events: int = 0  # in the log then; 0 for never
    retrains_since: int = 0


@dataclass(frozen=True, eq=False)
class Model:
    factors: Factors
    params: RankingParams = field(default_factory=RankingParams)
    search: Search = field(default_factory=Search)

    @property
    def half_lives(self) -> HalfLives:
        return self.params.half_lives

    def fold_in(self, histories: Histories) -> NDArray[np.float32]:
        return self.factors.fold_in(histories, self.params.recency.weights(histories))

    def reference_factor(self, entries: NDArray[np.void]) -> NDArray[np.float64]:
        """One user's factor by a float64 solve, recency included."""
        return fold_in_reference(self.factors, entries, self.params.recency.reference_weights(entries))

    def item_signals(self, trend: Trend) -> NDArray[np.float32]:
        """(signals, item keys): those that are the same for all users. The last marks items newer than the model."""
        known = trend.log_counts.shape[1]
        signals = np.zeros((len(SIGNALS) - PERSONAL, max(known, len(self.factors.row_of_key))), np.float32)
        signals[:-1, :known], signals[-1] = trend.strength, 1
        signals[-1, self.factors.keys] = 0
        return signals

    def priors(self, trend: Trend) -> NDArray[np.float32]:
        """(blends, item keys): what `item_signals` add to each score."""
        priors = self._priors.get(trend)
        if priors is None:
            signals = self.item_signals(trend)
            priors = np.array([blend.lifts(signals, PERSONAL).sum(axis=0) for blend in self.params.blends])
            self._priors[trend] = priors
        return priors

    @cached_property
    def _priors(self) -> WeakKeyDictionary[Trend, NDArray[np.float32]]:
        return WeakKeyDictionary()

    @cached_property
    def by_norm(self) -> NDArray[np.int32]:
        """The model's items, roughly by popularity."""
        return self.factors.keys[np.argsort(-np.linalg.norm(self.factors.items, axis=1), kind="stable")]

    def to_bytes(self) -> bytes:
        ranking = json.dumps({"recipe": self.params.to_json(), "search": self.search}, allow_nan=False)
        return pack({"ranking": ranking, **self.factors.arrays()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = unpack(data, "model")
        ranking = json.loads(arrays["ranking"].item())
        return cls(Factors.from_arrays(arrays), RankingParams.from_json(ranking["recipe"]), Search(*ranking["search"]))


class Lists(NamedTuple):
    items: NDArray[np.int32]  # (users, k), best first, padded with -1
    scores: NDArray[np.float32]  # (users, k)
    lengths: NDArray[np.int32]
    personal: NDArray[np.bool_]  # whether the user's history shaped the ranking
    factors: NDArray[np.float32]  # (users, d), with d = 0 without a model


def rank(
    histories: Histories,
    model: Model | None,
    trend: Trend | None,
    settings: RankingSettings,
    unavailable: NDArray[np.bool_],
) -> Lists:
    """Pure and thread-safe. A user's list does not depend on who else is in the batch."""
    trend, shape = trend or NO_TREND, (len(histories), settings.list_length)
    histories, unavailable = _read_only(histories), read_only(unavailable, np.bool_)
    if model is None:
        excluded, factors = _barred(histories, settings), np.empty((len(histories), 0), np.float32)
        items, scores = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
    else:
        ranking = Ranking(histories, model, trend, settings, unavailable)
        excluded, factors = ranking.excluded, ranking.user_factors
        items, scores = ranking.personal_lists()
    personal = items[:, 0] >= 0
    lengths = np.count_nonzero(items >= 0, axis=1).astype(np.int32)

    def fill_from(order: NDArray[np.int32]) -> None:
        _fill(
            items, scores, lengths, personal, excluded.starts, excluded.entries, unavailable, order, trend.strength[0]
        )

    if (lengths < settings.list_length).any():
        fill_from(trend.leaders)
    if (lengths < settings.list_length).any():
        fill_from(trend.order)
        if model is not None:
            fill_from(model.by_norm)
    return Lists(items, scores, lengths, personal, factors)


class Ranking:
    """The steps of `rank` that depend on users' histories, which tuning and `explain` look into."""

    def __init__(
        self,
        histories: Histories,
        model: Model,
        trend: Trend,
        settings: RankingSettings,
        unavailable: NDArray[np.bool_],
    ) -> None:
        self._histories, self._model, self._trend = _read_only(histories), model, trend
        self._settings, self._unavailable = settings, read_only(unavailable, np.bool_)
        self.excluded = _barred(self._histories, settings)
        self.user_factors = model.fold_in(histories)

    @cached_property
    def away(self) -> NDArray[np.uint8]:
        """For each user, which of the recipe's two blends applies."""
        last_active = _last_active(self._histories.starts, self._histories.entries)
        return (last_active <= self._trend.as_of - AWAY_AFTER).view(np.uint8)

    def personal_lists(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Items and scores. A row may be short, and is empty where the history says nothing."""
        model, k = self._model, self._settings.list_length
        if self._settings.plain_fold_in:
            plain = self.user_factors if model.params.recency.floor == 1 else model.factors.fold_in(self._histories)
            return model.factors.top(plain, k, self.excluded, self._unavailable)

        items, scores = np.full((len(self.excluded), k), -1, np.int32), np.zeros((len(self.excluded), k), np.float32)
        blends, priors = np.array(model.params.blends, np.float32), model.priors(self._trend)
        away, suggested = self.away, self.suggested()

        def work(start: int, stop: int) -> None:
            some = slice(start, stop)
            pick_best(self.candidates(suggested, start, stop), blends, priors, away[some], items[some], scores[some])

        in_chunks(work, len(items), _USERS_PER_TASK)
        return items, scores

    def suggested(self) -> NDArray[np.int32]:
        """Fold-in's own best items for each user, where the recipe wants them or no trend offers any."""
        params = self._model.params
        if not params.uses(FOLD_IN) or (not params.fold_in_candidates and self._trend.log_counts.size):
            return np.empty((len(self.excluded), 0), np.int32)
        count = max(params.fold_in_candidates, self._settings.list_length)
        return self._model.factors.top(self.user_factors, count, self.excluded, self._unavailable)[0]

    def candidates(self, suggested: NDArray[np.int32], start: int, stop: int) -> Candidates:
        params = self._model.params
        histories, excluded = (
            Histories(rows.starts[start : stop + 1], rows.entries) for rows in (self._histories, self.excluded)
        )
        return gather(
            excluded,
            latest_likes(histories) if params.uses(FOLLOWERS) else np.empty((stop - start, 0), np.int32),
            self.user_factors[start:stop] if params.uses(FOLD_IN) else None,
            suggested[start:stop],
            self._model.factors,
            self._trend,
            self._settings.list_length,
            self._unavailable,
        )


def _barred(histories: Histories, settings: RankingSettings) -> Histories:
    """What must stay out of each user's list."""
    if not settings.allow_repeats:
        return histories
    disliked = np.flatnonzero(histories.entries["strength"] < 0)
    return _read_only(Histories(np.searchsorted(disliked, histories.starts), histories.entries[disliked]))


def _read_only(histories: Histories) -> Histories:
    return Histories(read_only(histories.starts), read_only(histories.entries))


@kernel
def _last_active(starts: NDArray, entries: NDArray) -> NDArray:
    times = np.full(len(starts) - 1, NEVER)
    for user in range(len(times)):
        for entry in entries[starts[user] : starts[user + 1]]:
            times[user] = max(times[user], entry["last_seen"])
    return times


@kernel
def _fill(
    items: NDArray,
    scores: NDArray,
    lengths: NDArray,
    personal: NDArray,
    excluded_starts: NDArray,
    excluded: NDArray,
    unavailable: NDArray,
    order: NDArray,
    strength: NDArray,
) -> None:
    """Complete short lists from `order`. A trending list scores by `strength`; a personal one keeps its last score."""
    taken_by = np.zeros(order.max() + 1 if len(order) else 0, np.int32)
    for user in np.flatnonzero(lengths < items.shape[1]):
        length = lengths[user]
        for entry in excluded[excluded_starts[user] : excluded_starts[user + 1]]:
            if entry["item"] < len(taken_by):
                taken_by[entry["item"]] = user + 1
        for item in items[user, :length]:
            if item < len(taken_by):
                taken_by[item] = user + 1
        for item in order:
            if taken_by[item] == user + 1 or (item < len(unavailable) and unavailable[item]):
                continue
            own = strength[item] if item < len(strength) else 0
            items[user, length], scores[user, length] = item, scores[user, length - 1] if personal[user] else own
            length += 1
            if length == items.shape[1]:
                break
        lengths[user] = length
