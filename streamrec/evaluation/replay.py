"""Finding the list that each visit would have been shown in production."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.methods.query import Lister, Query
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.trends import TrendKind, Trends
from streamrec.history.entry import NEVER, SECOND
from streamrec.progress import Progress
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import rank
from streamrec.ranking.republish import due
from streamrec.settings.ranking import RankingSettings
from streamrec.settings.slots import Slot
from streamrec.signals.snapshot import NO_TREND, HalfLives
from streamrec.training.timeline import Timeline, Visits

_BATCH_EVENTS = 1_000_000
_LIST_COST = 200  # the memory that a list takes, in events


class Ranker(NamedTuple):
    """What ranks lists from one retrain to the next."""

    since: int  # a tick: an index into the times at which the trend is published
    model: Model | None
    half_lives: HalfLives
    settings: RankingSettings
    own_slot: Slot | None = None
    lister: Lister | None = None  # in place of the production ranking
    is_baseline: bool = False

    @property
    def slot(self) -> Slot:
        return self.own_slot or self.settings.slot()

    @property
    def trend_kind(self) -> TrendKind:
        return TrendKind(self.half_lives, self.is_baseline)

    def lists(self, query: Query) -> NDArray[np.int32]:
        if self.lister:
            return self.lister(query)
        return rank(query.histories, self.model, query.trend, query.rules, query.context).items


class Method(NamedTuple):
    """One way of making lists, and when each visit's list was made."""

    rankers: Sequence[Ranker]  # the first from tick 0
    ticks: NDArray[np.int64]  # for each visit, the tick whose trend and ranker made its list
    known_before: NDArray[np.int64]  # for each visit, the list reflects the user's events before this time


class Publications(NamedTuple):
    """When the lists that visits found were ranked."""

    ticks: NDArray[np.int64]  # as in Method
    republished: int  # lists ranked again because the trend had moved, for all users


def last_publications(
    timeline: Timeline,
    visits: Visits,
    times: NDArray[np.int64],
    rankers: Sequence[Ranker],
    refreshes: Collection[int] = (),
) -> Publications:
    """Follow the policy through the tick `times`: a list is ranked at each event, at each swap, and when `due`.

    All are ranked again at the ticks in `refreshes` too.
    """
    events, swaps = timeline.events, {ranker.since: ranker for ranker in rankers}
    event_edges = np.append(np.searchsorted(events.time, times), len(events.time))
    visit_edges = np.append(np.searchsorted(visits.time, times, side="right"), len(visits.time))
    last_active, ranked_at = np.full(timeline.users, NEVER), np.zeros(timeline.users, np.int64)
    ranked_on, ticks = np.zeros(timeline.users, np.int64), np.zeros(len(visits.time), np.int64)
    np.maximum.at(last_active, events.user[: event_edges[0]], events.time[: event_edges[0]])
    ranker, republished = rankers[0], 0

    for tick, time in enumerate(times):
        as_of = timeline.newest_observed(time)
        if tick in swaps or tick in refreshes:
            ranker = swaps.get(tick, ranker)
            ranked_at[:], ranked_on[:] = as_of, tick
        else:
            users = np.flatnonzero(
                due(last_active, ranked_at, ranker.model, replace(NO_TREND, as_of=as_of), ranker.settings)
            )
            budget = int(ranker.settings.republish_per_second * (time - times[tick - 1]) / SECOND)
            if len(users) > budget:
                users = users[np.argsort(-last_active[users], kind="stable")[:budget]]
            ranked_at[users], ranked_on[users] = as_of, tick
            republished += len(users)

        waiting = slice(visit_edges[tick], visit_edges[tick + 1])
        ticks[waiting] = np.where(visits.previous[waiting] >= time, tick, ranked_on[visits.user[waiting]])
        arrived = events.take(slice(event_edges[tick], event_edges[tick + 1]))
        np.maximum.at(last_active, arrived.user, arrived.time)
        ranked_at[arrived.user], ranked_on[arrived.user] = as_of, tick
    return Publications(ticks, republished)


def replay(
    timeline: Timeline,
    visits: Visits,
    times: NDArray[np.int64],
    methods: Sequence[Method],
    progress: Progress,
    past: PastCatalog = PastCatalog(),  # noqa: B008 (immutable)
) -> list[NDArray[np.int32]]:
    """For each method, (visits, k) item keys. One pass serves all, since they share most trends and histories."""
    lists = [np.full((len(visits.time), c.rankers[0].slot.list_length), -1, np.int32) for c in methods]
    costs = timeline.history_lengths(visits) + _LIST_COST
    queues = [_by_tick(method.ticks, len(times), costs) for method in methods]
    rankers = [method.rankers[0] for method in methods]
    trends = Trends(timeline)
    for tick, time in enumerate(times):
        for at, method in enumerate(methods):
            rankers[at] = next((ranker for ranker in method.rankers if ranker.since == tick), rankers[at])
        trends.move_to(time, {ranker.trend_kind for ranker in rankers})
        unavailable = past.unavailable(time)
        for rows, known_before, askers in _shared_batches(methods, [queue[tick] for queue in queues]):
            histories, users = timeline.histories(visits.user[rows], known_before), visits.user[rows]
            # A list was ranked at this tick, or at the user's latest event if that came later.
            context = Context(unavailable, np.maximum(time, histories.last_active()))
            made: dict[int, NDArray[np.int32]] = {}  # the cadences share some of their rankers
            for at in askers:
                if id(ranker := rankers[at]) not in made:
                    trend, rules = trends.snapshot(ranker.trend_kind), past.rules(ranker.slot)
                    made[id(ranker)] = ranker.lists(Query(users, known_before, histories, time, trend, rules, context))
                lists[at][rows] = made[id(ranker)]
        progress("replaying", (tick + 1) / len(times))
    return lists


def _shared_batches(
    methods: Sequence[Method], batches: Sequence[list[NDArray[np.int64]]]
) -> Iterable[tuple[NDArray[np.int64], NDArray[np.int64], list[int]]]:
    """Each distinct one of the methods' batches of visits, with its `known_before` and the methods that have it."""
    distinct: dict[bytes, tuple[NDArray[np.int64], NDArray[np.int64], list[int]]] = {}
    for at, (method, own) in enumerate(zip(methods, batches, strict=True)):
        for rows in own:
            known_before = method.known_before[rows]
            distinct.setdefault(rows.tobytes() + known_before.tobytes(), (rows, known_before, []))[2].append(at)
    return distinct.values()


def _by_tick(ticks: NDArray[np.int64], count: int, costs: NDArray[np.int64]) -> list[list[NDArray[np.int64]]]:
    """For each tick, its visits in batches of bounded memory."""
    queues = np.split(np.argsort(ticks, kind="stable"), np.cumsum(np.bincount(ticks, minlength=count))[:-1])
    return [np.array_split(rows, 1 + costs[rows].sum() // _BATCH_EVENTS) if len(rows) else [] for rows in queues]
