"""The newest part of a log, set aside to judge models and trends that have not seen it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.entry import NEVER, SECOND
from streamrec.history.histories import Events, Histories
from streamrec.history.recency import Recency
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.model import Model
from streamrec.ranking.params import AWAY_AFTER, RankingParams
from streamrec.ranking.pipeline import rank
from streamrec.ranking.republish import BACK_OFF
from streamrec.ranking.rules import Rules
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams, train
from streamrec.signals.registry import counters, fit_signals
from streamrec.signals.snapshot import Arrays, HalfLives, Trend
from streamrec.signals.trend.counts import ItemCounts
from streamrec.training.metrics import gains, positions
from streamrec.training.split import split_time
from streamrec.training.timeline import Timeline, Visits

MOST_EVENTS = 3_000_000  # a longer log is tuned on a sample of its users
LEAST_VISITS, LEAST_USERS = 150, 20  # in each half, to tell settings apart
_HELD_OUT, _HELD_OUT_OF_FEW, _FEW_EVENTS = 0.1, 0.25, 20_000
_MOMENTS, _VISITS_PER_MOMENT, _VISITS_PER_USER, _MOST_ENTRIES = 24, 160, 30, 2_000_000
_OLDEST_LIST = 12 * 3_600 * SECOND  # on average, with a retrain a day

_SWEEPS = 8
_ENOUGH_VISITS = 4000  # a holdout reaches further back than a model lives only to find these
DAY_SECONDS = 86_400.0


class Moment(NamedTuple):
    """Visits whose lists were published at about the same time, and so share a trend snapshot."""

    time: int
    visits: Visits
    histories: Histories


@dataclass(frozen=True, eq=False)
class Half:
    """Half of the holdout's visits, with each user's history as it stood at the visit."""

    moments: list[Moment]
    visits: Visits  # those of all the moments, in order
    histories: Histories


class Holdout:
    """Models are fitted before a cut in time. The `first` half of what follows is to tune on, the `second` to check."""

    def __init__(
        self, events: Events, users: int, settings: RankingSettings, seed: int, model_seconds: float = DAY_SECONDS
    ) -> None:
        """`model_seconds` is how long a model serves, which is how old the holdout lets its own get."""
        rng, settings = np.random.default_rng(seed), settings.for_tuning()
        if len(events.user) > MOST_EVENTS:
            events = events.take((rng.random(users) < MOST_EVENTS / len(events.user))[events.user])
        self.settings, self._timeline = settings, Timeline(events, users)
        share = _HELD_OUT if len(events.user) > _FEW_EVENTS else _HELD_OUT_OF_FEW
        self.cut = split_time(events.time, share) if len(events.user) else 0
        visits = self._timeline.visits(self.cut, bool(settings.allow_repeats))
        visits = visits.take(np.flatnonzero(visits.previous != NEVER))
        if len(visits.time) > _ENOUGH_VISITS:
            as_old_as_a_model = int(visits.time[-1] - model_seconds * SECOND)
            self.cut = max(self.cut, min(as_old_as_a_model, int(visits.time[-_ENOUGH_VISITS])))
            visits = visits.take(np.flatnonzero(visits.time >= self.cut))
        self._training = Histories.of(self._timeline.before(self.cut), users)

        later = visits.time >= (split_time(visits.time, 0.5) if len(visits.time) else 0)
        self.first, self.second = (self._half(visits.take(np.flatnonzero(side))) for side in (~later, later))
        self._times = sorted({moment.time for moment in self.first.moments + self.second.moments})

        self.factors, self._fitted = lru_cache(3)(self._fit), fit_signals(self._training)
        self._log_counts, self._counted = lru_cache(6)(self._count_items), lru_cache(4)(self._count_signals)

    @property
    def rules(self) -> Rules:
        return Rules(self.settings.slot())

    @property
    def can_judge(self) -> bool:
        return bool((self._training.entries["opinion"] > 0).any()) and all(
            len(half.histories) >= LEAST_VISITS and len(np.unique(half.visits.user)) >= LEAST_USERS
            for half in (self.first, self.second)
        )

    def forget(self) -> None:
        """Free the log, the trends and the models. Only `fold_in_gains` works afterwards."""
        del self._timeline, self._training, self._log_counts, self._counted, self._fitted, self.factors

    def model(self, als_params: AlsParams, params: RankingParams) -> Model:
        """A model of the events before the cut."""
        return Model(self.factors(als_params), params, fitted=self._fitted)

    def trends(self, half: Half, half_lives: HalfLives) -> Iterator[tuple[Moment, Trend]]:
        """Each moment of the half, with the snapshot that production would have had then."""
        counted, by_half_life = self._counted(half_lives.slow), [self._log_counts(h) for h in (*half_lives, math.inf)]
        for moment in half.moments:
            log_counts = np.vstack([by_time[moment.time] for by_time in by_half_life])
            yield moment, Trend(moment.time, log_counts, counted[moment.time])

    def blend_gains(self, half: Half, model: Model) -> NDArray[np.float64]:
        """For each target of the half, the NDCG of the model's list."""
        return self._ranked_gains(self.trends(half, model.half_lives), model)

    def trending_gains(self, half: Half, half_life: float) -> NDArray[np.float64]:
        """For each target, the NDCG of the trending list at this half-life, in seconds."""
        by_half_life = self._log_counts(half_life), self._log_counts(math.inf)
        trends = ((m, Trend(m.time, np.vstack([by_time[m.time] for by_time in by_half_life]))) for m in half.moments)
        return self._ranked_gains(trends, None)

    def fold_in_gains(self, half: Half, factors: Factors, recency: Recency) -> NDArray[np.float64]:
        """For each target, the NDCG of fold-in alone."""
        user_factors = factors.fold_in(half.histories, recency.weights(half.histories))
        eligibility = Eligibility.of(half.histories, self.rules, Context())
        lists, _ = factors.top(user_factors, self.settings.list_length, eligibility.excluded)
        return gains(positions(lists, half.visits.targets))

    def _ranked_gains(self, trends: Iterator[tuple[Moment, Trend]], model: Model | None) -> NDArray[np.float64]:
        rules = self.rules
        places = [
            positions(rank(moment.histories, model, trend, rules).items, moment.visits.targets)
            for moment, trend in trends
        ]
        return gains(np.concatenate(places))

    def _half(self, visits: Visits) -> Half:
        published = np.maximum(_typical_publication(visits), self.cut)
        order = np.argsort(published, kind="stable")
        # Runs of consecutive lists, not a thin sample, so that a few snapshots are as fresh as production's.
        runs = [block[:_VISITS_PER_MOMENT] for block in np.array_split(order, _MOMENTS)]
        fair = self._fair_share(visits, np.concatenate(runs))
        runs = [kept for run in runs if len(kept := run[fair[run]])]

        chosen = visits.take(np.concatenate([order[:0], *runs]))
        histories = self._timeline.histories(chosen.user, chosen.time)
        rows = (np.arange(start, stop) for start, stop in pairwise(np.cumsum([0, *map(len, runs)])))
        moments = [
            Moment(int(published[run[0]]), chosen.take(some), histories.take(some))
            for run, some in zip(runs, rows, strict=True)
        ]
        return Half(moments, chosen, histories)

    def _fair_share(self, visits: Visits, drawn: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of the `drawn` visits to keep, so that no user decides the result and no history the cost."""
        rng, user = np.random.default_rng(0), visits.user
        keep_chance = np.minimum(_VISITS_PER_USER / np.bincount(user[drawn])[user[drawn]], 1)
        entries = float(keep_chance @ self._timeline.history_lengths(visits)[drawn])
        fair = np.zeros(len(user), np.bool_)
        fair[drawn] = rng.random(len(drawn)) < keep_chance * min(_MOST_ENTRIES / max(entries, 1), 1)
        return fair

    def _fit(self, als_params: AlsParams) -> Factors:
        return train(self._training, replace(als_params, sweeps=min(als_params.sweeps, _SWEEPS)))

    def _count_items(self, half_life: float) -> dict[int, NDArray[np.float32]]:
        counts, by_time = ItemCounts([half_life]), {}
        for start, stop in pairwise([NEVER, *self._times]):
            counts.add(self._timeline.observations(start, stop))
            by_time[stop] = counts.log_counts()
        return by_time

    def _count_signals(self, half_life: float) -> dict[int, dict[str, Arrays]]:
        by_time: dict[int, dict[str, Arrays]] = {time: {} for time in self._times}
        for name, counter in counters(half_life).items():
            for start, stop in pairwise([NEVER, *self._times]):
                counter.add(self._timeline.observations(start, stop), stop)
                users = [m.histories for m in self.first.moments + self.second.moments if m.time == stop]
                by_time[stop][name] = counter.snapshot(stop, Histories.joined(users))
        return by_time


def _typical_publication(visits: Visits) -> NDArray[np.int64]:
    """About when the list that a visit finds was published, under the policy of `due`."""
    absence = visits.time - visits.previous
    republished = visits.time - np.minimum(absence // (2 * BACK_OFF), _OLDEST_LIST)
    return np.where(absence > AWAY_AFTER, republished, visits.previous)
