"""The state of the whole system at a glance, for `status` and the dashboard."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from streamrec.errors import StreamrecError
from streamrec.positions import Partition, Position
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import staleness
from streamrec.store import activity, items, models, offsets, retrains, state, users
from streamrec.store.database import Transaction
from streamrec.store.retrains import Retrain
from streamrec.store.state import State


@dataclass(frozen=True)
class InputStatus:
    topic: str
    partition: int
    next_offset: int | None
    lag: int | None
    halted: str | None


@dataclass(frozen=True)
class Status:
    events: int
    users: int
    items: int
    bots: int
    stale_lists: int  # waiting for a worker to refresh them
    dropped: dict[str, int]  # by cause
    dead_letters: int
    lag: int | None  # None while Kafka is unreachable
    inputs: list[InputStatus]
    model_version: int | None
    model_age_seconds: float | None
    pinned: bool
    trend_age_seconds: float | None
    workers: list[dict[str, Any]]
    scheduler: str | None
    retrains: list[Retrain]  # newest first
    problems: list[str]


def read_status(deployment: Deployment) -> Status:
    settings = deployment.settings
    with deployment.database.long_transaction(snapshot=True) as tx:
        now, clock = state.read(tx), state.clock(tx) / 1e6
        totals, census, item_count = (
            activity.totals(tx),
            _census(tx, now),
            items.count(tx),
        )
        positions, versions, workers = offsets.read(tx), models.versions(tx), activity.live_workers(tx)
        leader, recent = retrains.leader(tx), retrains.recent(tx, 5)
    inputs, kafka_problem = _inputs(deployment, positions)
    born = next((v.created_at.timestamp() for v in versions if v.version == now.active_version), None)
    problems = [
        kafka_problem,
        *dict.fromkeys(each.halted for each in inputs),
        not workers and "no worker is running",
        any(worker["model_version"] != now.active_version for worker in workers)
        and "a worker is not on the active model; if that lasts, look for model_damaged in its log",
        any(worker["list_settings"] != now.list_settings for worker in workers)
        and "a worker was started with other [ranking] settings; all rank with those of the last to start",
        not now.trend_fits_model and not leader and "the trend is not the active model's until a scheduler recounts it",
        not leader and "no scheduler is running",
        recent and recent[0].status == "failed" and f"the last retrain failed: {recent[0].message}",
        now.rebuilding and "a rebuild is under way; if it was interrupted, run `streamrec rebuild` again",
        not now.counts_as(settings.events) and "the event settings are not those in force; run `streamrec rebuild`",
    ]
    return Status(
        events=totals.pop(activity.LOGGED, 0),
        users=census["users"],
        items=item_count,
        bots=census["bots"],
        stale_lists=census["stale"],
        dead_letters=totals.pop(activity.DEAD_LETTERS, 0),
        dropped=totals,
        lag=None if kafka_problem else sum(each.lag or 0 for each in inputs),
        inputs=inputs,
        model_version=now.active_version,
        model_age_seconds=None if born is None else clock - born,
        pinned=now.pinned,
        trend_age_seconds=clock - now.trend_changed / 1e6 if now.trend_changed else None,
        workers=workers,
        scheduler=leader,
        retrains=recent,
        problems=[problem for problem in problems if isinstance(problem, str)],
    )


def read_history(deployment: Deployment, span: timedelta, points: int = 180) -> list[dict[str, Any]]:
    """Throughput, lag and worst event-to-list delay of all workers together, oldest first."""
    with deployment.database.transaction() as tx:
        return activity.history(tx, span, points)


def read_dead_letters(deployment: Deployment, limit: int = 20) -> list[dict[str, Any]]:
    with deployment.database.transaction() as tx:
        return activity.recent_dead_letters(tx, limit)


def _census(tx: Transaction, now: State) -> Counter[str]:
    census, after, unavailable = Counter[str](), 0, items.unavailable(tx)
    while len(rows := users.page(tx, after, 20_000, ("bot", *users.FRESHNESS))):
        stale = staleness(rows, now, unavailable).any
        census.update(users=len(rows), bots=int(rows.bot.sum()), stale=int(stale.sum()))
        after = int(rows.key[-1])
    return census


def _inputs(deployment: Deployment, stored: dict[Partition, Position]) -> tuple[list[InputStatus], str | None]:
    names, lags, problem = deployment.settings.input_topics, {}, None
    try:
        partitions = [p for topic in deployment.cluster.describe(names).values() for p in topic.partitions]
        firsts, ends = deployment.cluster.first_offsets(partitions), deployment.cluster.end_offsets(partitions)
        lags = {p: max(0, ends[p] - (stored[p].next_offset if p in stored else firsts[p])) for p in partitions}
    except StreamrecError as error:
        problem = str(error)
    return [
        InputStatus(*p, at.next_offset if at else None, lags.get(p), at.halted if at else None)
        for p in sorted({*lags, *(p for p in stored if p.topic in names)})
        for at in [stored.get(p)]
    ], problem
