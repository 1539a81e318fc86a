"""The newest part of a log, set aside to judge models and trends that have not seen it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog.catalog import NO_CATALOG, Catalog
from streamrec.history.activity import AWAY_AFTER
from streamrec.history.entry import NEVER, SECOND
from streamrec.history.histories import Events, Histories
from streamrec.history.recency import Recency
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.model import Model
from streamrec.ranking.params import RankingParams
from streamrec.ranking.pipeline import rank
from streamrec.ranking.republish import BACK_OFF
from streamrec.ranking.rules import Rules
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.als.factors import ALL_AVAILABLE, Factors
from streamrec.signals.als.ials import AlsParams, train
from streamrec.signals.attributes import telling_attributes
from streamrec.signals.registry import counters, fit_signals
from streamrec.signals.snapshot import Arrays, HalfLives, Trend
from streamrec.signals.trend.counts import ItemCounts
from streamrec.training.metrics import gains, positions
from streamrec.training.order_only import ending_together
from streamrec.training.split import split_time
from streamrec.training.timeline import Timeline, Visits

MOST_EVENTS = 3_000_000  # a longer log is tuned on a sample of its users
LEAST_VISITS, LEAST_USERS = 150, 20  # in each half, to tell settings apart
_HELD_OUT, _HELD_OUT_OF_FEW, _FEW_EVENTS = 0.1, 0.25, 20_000
_OLDEST_LIST = 12 * 3_600 * SECOND  # on average, with a retrain a day

_SWEEPS = 8
_FOREVER = 1e10  # seconds
ENOUGH_VISITS = 24_000  # a holdout reaches further back than a model lives only to find these
DAY_SECONDS = 86_400.0


class Sample(NamedTuple):
    """The most to draw of some visits."""

    moments: int
    visits_per_moment: int
    visits_per_user: int
    entries: int  # events behind all the histories


_TUNING = Sample(moments=24, visits_per_moment=160, visits_per_user=30, entries=2_000_000)  # for each half


class Moment(NamedTuple):
    """Visits whose lists were published at about the same time, and so share a trend snapshot."""

    time: int
    visits: Visits
    histories: Histories
    published: NDArray[np.int64]  # for each visit, from `time` on


@dataclass(frozen=True, eq=False)
class Half:
    """Half of the holdout's visits, with each user's history as it stood at the visit."""

    moments: list[Moment]
    visits: Visits  # those of all the moments, in order
    histories: Histories


class Holdout:
    """Models are fitted before a cut in time. The `first` half of what follows is to tune on, the `second` to check."""

    def __init__(
        self,
        events: Events,
        users: int,
        settings: RankingSettings,
        seed: int,
        model_seconds: float = DAY_SECONDS,
        catalog: Catalog = NO_CATALOG,
        unavailable: Callable[[int], NDArray[np.bool_]] = lambda time: ALL_AVAILABLE,
    ) -> None:
        """`model_seconds` is how long a model serves, which is how old the holdout lets its own get.

        `unavailable` marks, by key, the items that could not be offered at a time in µs.
        """
        self._unavailable = unavailable
        rng, settings = np.random.default_rng(seed), settings.for_tuning()
        if len(events.user) > MOST_EVENTS:
            events = events.take((rng.random(users) < MOST_EVENTS / len(events.user))[events.user])
        self.settings, self.catalog, self.timeline = settings, catalog, Timeline(events, users)
        aligned = ending_together(self.timeline.events, users)
        self.timed = aligned is None
        if aligned is not None:
            events, self.timeline, self.settings = aligned, Timeline(aligned, users), _without_decay(settings)
            model_seconds = 0
        share = _HELD_OUT if len(events.user) > _FEW_EVENTS else _HELD_OUT_OF_FEW
        self.cut = split_time(events.time, share) if len(events.user) else 0
        self._visits = {bool(settings.allow_repeats): (visits := self._returning(bool(settings.allow_repeats)))}
        if len(visits.time) > ENOUGH_VISITS:
            as_old_as_a_model = int(visits.time[-1] - model_seconds * SECOND)
            self.cut = max(self.cut, min(as_old_as_a_model, int(visits.time[-ENOUGH_VISITS])))
            visits = self.visits(bool(settings.allow_repeats))
        self._training = Histories.of(self.timeline.before(self.cut), users)

        later = visits.time >= (split_time(visits.time, 0.5) if len(visits.time) else 0)
        self.first, self.second = (self._half(visits.take(np.flatnonzero(side))) for side in (~later, later))
        self._times = sorted({moment.time for moment in self.first.moments + self.second.moments})

        self.factors, self._fitted = lru_cache(3)(self._fit), fit_signals(self._training)
        self._log_counts, self._counted = lru_cache(6)(self._count_items), lru_cache(4)(self._count_signals)

    @property
    def rules(self) -> Rules:
        return Rules(self.settings.slot(), self.catalog)

    def context(self, moment: Moment) -> Context:
        return Context(self._unavailable(moment.time))

    def visits(self, allow_repeats: bool) -> Visits:
        """Those of returning users, from the cut on."""
        visits = self._visits.get(allow_repeats) or self._returning(allow_repeats)
        return visits.take(np.flatnonzero(visits.time >= self.cut))

    def telling_attributes(self) -> tuple[str, ...]:
        return telling_attributes(self._training, self.catalog)

    @property
    def can_judge(self) -> bool:
        return bool((self._training.entries["opinion"] > 0).any()) and all(
            len(half.histories) >= LEAST_VISITS and len(np.unique(half.visits.user)) >= LEAST_USERS
            for half in (self.first, self.second)
        )

    def forget(self) -> None:
        """Free the log, the trends and the models. Only `fold_in_gains` works afterwards."""
        del self.timeline, self._training, self._log_counts, self._counted, self._fitted, self.factors

    def model(self, als_params: AlsParams, params: RankingParams) -> Model:
        """A model of the events before the cut."""
        return Model(self.factors(als_params), params, fitted=self._fitted)

    def trends(self, half: Half, half_lives: HalfLives) -> Iterator[tuple[Moment, Trend]]:
        """Each moment of the half, with the snapshot that production would have had then."""
        counted, by_half_life = self._counted(half_lives), [self._log_counts(h) for h in (*half_lives, math.inf)]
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
            positions(rank(moment.histories, model, trend, rules, self.context(moment)).items, moment.visits.targets)
            for moment, trend in trends
        ]
        return gains(np.concatenate(places))

    def moments(self, visits: Visits, sample: Sample) -> Iterator[Moment]:
        """A sample of these visits, in time order."""
        published = np.maximum(_typical_publication(visits), self.cut)
        order = np.argsort(published, kind="stable")
        # Runs of consecutive lists, not a thin sample, so that a few snapshots are as fresh as production's.
        runs = [block[: sample.visits_per_moment] for block in np.array_split(order, sample.moments)]
        fair = self._fair_share(visits, np.concatenate(runs), sample)
        for run in filter(len, (run[fair[run]] for run in runs)):
            chosen = visits.take(run)
            yield Moment(
                int(published[run[0]]), chosen, self.timeline.histories(chosen.user, chosen.time), published[run]
            )

    def _half(self, visits: Visits) -> Half:
        moments = list(self.moments(visits, _TUNING))
        chosen = Visits.joined([visits.take(np.empty(0, np.intp)), *(moment.visits for moment in moments)])
        return Half(moments, chosen, Histories.joined([Histories.empty(0), *(moment.histories for moment in moments)]))

    def _returning(self, allow_repeats: bool) -> Visits:
        visits = self.timeline.visits(self.cut, allow_repeats)
        return visits.take(np.flatnonzero(visits.previous != NEVER))

    def _fair_share(self, visits: Visits, drawn: NDArray[np.int64], sample: Sample) -> NDArray[np.bool_]:
        """Which of the `drawn` visits to keep, so that no user decides the result and no history the cost."""
        rng, user = np.random.default_rng(0), visits.user
        keep_chance = np.minimum(sample.visits_per_user / np.bincount(user[drawn])[user[drawn]], 1)
        entries = float(keep_chance @ self.timeline.history_lengths(visits)[drawn])
        fair = np.zeros(len(user), np.bool_)
        fair[drawn] = rng.random(len(drawn)) < keep_chance * min(sample.entries / max(entries, 1), 1)
        return fair

    def _fit(self, als_params: AlsParams) -> Factors:
        return train(self._training, replace(als_params, sweeps=min(als_params.sweeps, _SWEEPS)))

    def _count_items(self, half_life: float) -> dict[int, NDArray[np.float32]]:
        counts, by_time = ItemCounts([half_life]), {}
        for start, stop in pairwise([NEVER, *self._times]):
            counts.add(self.timeline.observations(start, stop))
            by_time[stop] = counts.log_counts()
        return by_time

    def _count_signals(self, half_lives: HalfLives) -> dict[int, dict[str, Arrays]]:
        by_time: dict[int, dict[str, Arrays]] = {time: {} for time in self._times}
        for name, counter in counters(half_lives, blend_only=True).items():
            for start, stop in pairwise([NEVER, *self._times]):
                counter.add(self.timeline.observations(start, stop), stop)
                users = [m.histories for m in self.first.moments + self.second.moments if m.time == stop]
                by_time[stop][name] = counter.snapshot(stop, Histories.joined(users))
        return by_time


def _without_decay(settings: RankingSettings) -> RankingSettings:
    names = "trend_half_life_seconds", "slow_half_life_seconds"
    return settings.model_copy(update={name: getattr(settings, name) or _FOREVER for name in names})


def _typical_publication(visits: Visits) -> NDArray[np.int64]:
    """About when the list that a visit finds was published, under the policy of `due`."""
    absence = visits.time - visits.previous
    republished = visits.time - np.minimum(absence // (2 * BACK_OFF), _OLDEST_LIST)
    return np.where(absence > AWAY_AFTER, republished, visits.previous)
