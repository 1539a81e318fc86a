"""Replaying the end of a log through the production code, beside the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.errors import StreamrecError
from streamrec.evaluation.exposure import Exposure
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.replay import Method, Ranker, last_publications, replay
from streamrec.evaluation.retrains import OURS, Retrain, retrains
from streamrec.evaluation.together import Judged, judge_together
from streamrec.history.entry import NEVER, SECOND
from streamrec.history.histories import Events, Histories
from streamrec.progress import Progress, no_progress
from streamrec.settings import Settings
from streamrec.settings.slots import Slot
from streamrec.training.split import split_time
from streamrec.training.timeline import Timeline, Visits

HOUR, DAY = 3_600, 86_400
MOST_RETRAINS = 200
_USUAL_RETRAINS, _MOST_TICKS = 24, 2_000
_MOST_VISITS, _MOST_HISTORY = 120_000, 50_000_000  # judged, and the events behind them
_ROUND_INTERVALS = [60, 600, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY, 30 * DAY]
_SLOWER = 4


class Plan(NamedTuple):
    """The times and sample of a replay. Once these are fixed, no list depends on a later event."""

    start: int  # µs; events from here on are judged
    retrain_seconds: float
    trend_seconds: float
    judged_share: float = 1.0  # of the visits; all events are replayed


class Cadence(NamedTuple):
    """streamrec's lists with a retrain every so often."""

    seconds: float | None  # None: one fit at the start, and no retrain
    streamed: NDArray[np.int32]
    batch: NDArray[np.int32]  # lists computed only at each retrain


@dataclass(frozen=True, eq=False)
class Backtest:
    """Every method's list for every judged visit: (visits, k) item keys, padded with -1."""

    plan: Plan
    visits: Visits  # those judged; every array of lists has a row for each
    baselines: dict[str, NDArray[np.int32]]
    cadences: list[Cadence]  # the plan's first
    retrains: list[Retrain]
    events: dict[str, int]  # how many from the start on, by what became of them
    catalogue: int
    republished: int
    slot: Slot
    together: Judged | None
    exposure: Exposure
    ranked_at: NDArray[np.int64]  # µs: each visit's list reflects the events before this, in the plan's cadence
    batch_ranked_at: NDArray[np.int64]


def run_backtest(
    events: Events,
    users: int,
    settings: Settings,
    progress: Progress = no_progress,
    last: float = 0.2,
    retrain_seconds: float | None = None,
    plan: Plan | None = None,
    slot: Slot | None = None,
    past: PastCatalog | None = None,
) -> Backtest:
    """Replay the log, and judge the newest `last` share of its events, or those that `plan` says.

    `events` name `users` users. `slot` is `default` unless given, and `past` is the catalogue that its rules read.
    Raises StreamrecError if no returning user likes anything in that part.
    """
    slot, past = slot or settings.slot(), past or PastCatalog(list(settings.events.counted_weights))
    human = ~_beyond_limit(events, users, settings.events.max_items_per_user)
    timeline = Timeline(events.take(human), users)
    start = plan.start if plan else split_time(events.time, last)
    visits = timeline.visits(start, slot.allow_repeats, past.rules(slot).consumed_types if slot.consumed_by else None)
    listed = visits.previous != NEVER
    if not listed.any():
        wanted = "an item again" if slot.allow_repeats == "only" else "a new item"
        raise StreamrecError(f"nothing to judge: in the last part of the log, no returning user likes {wanted}")
    plan = plan or _plan(timeline, start, visits.take(np.flatnonzero(listed)), settings, retrain_seconds)
    sampled = np.random.default_rng(settings.model.seed).random(len(listed)) < plan.judged_share
    counts = _fates(events.time >= start, human, visits.targets.lengths, listed, sampled)
    visits = visits.take(np.flatnonzero(listed & sampled))

    retrain_times = _ticks(timeline, start, plan.retrain_seconds)
    if len(retrain_times) > MOST_RETRAINS:
        raise StreamrecError(f"that interval needs {len(retrain_times):,} retrains, and the most is {MOST_RETRAINS}")
    windows = _ticks(timeline, start, plan.trend_seconds, past.window_changes)
    times = np.unique(np.concatenate([retrain_times, windows, _ticks(timeline, start, plan.trend_seconds)]))
    refreshes = set(np.searchsorted(times, windows).tolist())
    progress("retraining", 0)
    history = []
    at = list(zip(np.searchsorted(times, retrain_times).tolist(), retrain_times.tolist(), strict=True))
    for retrain in retrains(timeline, at, settings, plan.retrain_seconds, slot, past):
        history.append(retrain)
        progress("retraining", len(history) / len(at))

    schedules = _schedules(history, plan.retrain_seconds)
    published = [last_publications(timeline, visits, times, rankers, refreshes) for rankers in schedules.values()]
    names = [name for name in history[0].rankers if name != OURS]
    methods = [Method([r.rankers[name] for r in history], published[0].ticks, visits.time) for name in names]
    for rankers, (ticks, _) in zip(schedules.values(), published, strict=True):
        methods += [Method(rankers, ticks, visits.time), _batch(rankers, visits, times)]
    lists = iter(replay(timeline, visits, times, methods, progress, past))
    baselines = {name: next(lists) for name in names}
    cadences = [Cadence(seconds, next(lists), next(lists)) for seconds in schedules]
    catalogue = int(np.count_nonzero(np.bincount(timeline.events.item)))
    progress("judging together", 0)
    first = history[0].rankers[OURS].model
    together = judge_together(timeline, start, first, slot, past, settings.model.seed) if first else None
    ticks, republished = published[0]
    ranked_at = np.maximum(times[ticks], visits.previous + 1), methods[len(names) + 1].known_before
    found = baselines, cadences, history, counts, catalogue, republished
    return Backtest(plan, visits, *found, slot, together, Exposure.of(timeline.events), *ranked_at)


def _plan(timeline: Timeline, start: int, visits: Visits, settings: Settings, retrain_seconds: float | None) -> Plan:
    """The settings' own intervals, stretched only as far as it takes to finish in minutes."""
    if retrain_seconds is None:
        own = settings.scheduler.retrain_interval_seconds
        longer = [own, *(seconds for seconds in _ROUND_INTERVALS if seconds > own)]
        retrain_seconds = _shortest(timeline, start, longer, _USUAL_RETRAINS)
    trend_seconds = _shortest(timeline, start, [settings.ranking.trend_interval_seconds], _MOST_TICKS)
    share = min(_MOST_VISITS / len(visits.time), _MOST_HISTORY / int(timeline.history_lengths(visits).sum()), 1.0)
    return Plan(start, retrain_seconds, trend_seconds, share)


def _shortest(timeline: Timeline, start: int, choices: list[float], most_ticks: int) -> float:
    """The first of `choices` that gives few enough ticks, or the last one doubled until it does."""
    seconds, *rest = choices
    if len(_ticks(timeline, start, seconds)) <= most_ticks:
        return seconds
    return _shortest(timeline, start, rest or [2 * seconds], most_ticks)


def _ticks(timeline: Timeline, start: int, seconds: float, news: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """Regular times from just before `start`, without those that no new event precedes, or none of the times `news`."""
    step, times = max(round(seconds * SECOND), 1), timeline.events.time
    news = times if news is None else news[news < times[-1]]
    ticks = start - 1 + step * np.unique((news[news >= start] - (start - 1)) // step + 1)
    return np.append(start - 1, ticks[ticks < times[-1]])


def _schedules(history: Sequence[Retrain], seconds: float) -> dict[float | None, list[Ranker]]:
    """Slower cadences reuse some of the models: the first of each longer period."""
    elapsed = np.array([retrain.time - history[0].time for retrain in history]) / SECOND
    schedules: dict[float | None, list[Ranker]] = {seconds: [retrain.rankers[OURS] for retrain in history]}
    kept = np.unique(elapsed // (seconds * _SLOWER), return_index=True)[1]
    if 1 < len(kept) < len(history):
        schedules[seconds * _SLOWER] = [history[at].rankers[OURS] for at in kept]
    if len(history) > 1:
        schedules[None] = [history[0].rankers[OURS]]
    return schedules


def _batch(rankers: Sequence[Ranker], visits: Visits, times: NDArray[np.int64]) -> Method:
    swaps = np.array([ranker.since for ranker in rankers])
    ticks = swaps[np.searchsorted(times[swaps], visits.time) - 1]
    return Method(rankers, ticks, times[ticks])


def _beyond_limit(events: Events, users: int, most_items: int) -> NDArray[np.bool_]:
    """For each event, whether it comes at or after the one that makes its user a bot."""
    beyond = np.zeros(len(events.user), np.bool_)
    busy = events.take((np.bincount(events.user, minlength=users) > most_items)[events.user])
    for user in np.flatnonzero(Histories.of(busy, users).lengths > most_items):
        own = np.flatnonzero(events.user == user)
        own = own[np.argsort(events.time[own], kind="stable")]
        beyond[own[np.sort(np.unique(events.item[own], return_index=True)[1])[most_items] :]] = True
    return beyond


def _fates(late: NDArray, human: NDArray, targets: NDArray, listed: NDArray, sampled: NDArray) -> dict[str, int]:
    return {
        "judged": int(targets[listed & sampled].sum()),
        "not_sampled": int(targets[listed & ~sampled].sum()),
        "no_list": int(targets[~listed].sum()),
        "not_a_new_like": int(np.count_nonzero(late & human) - targets.sum()),
        "from_bots": int(np.count_nonzero(late & ~human)),
    }
