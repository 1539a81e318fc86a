"""The state of the whole system at a glance, for `status` and the dashboard."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any

import numpy as np

from streamrec.events.terms import NO_WEIGHT
from streamrec.services.queries.diagnosis import problems_in
from streamrec.services.queries.facts import Facts, InputStatus, read_facts
from streamrec.services.queries.problems import Problem
from streamrec.services.queries.retrains import as_of_now
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import staleness
from streamrec.store import activity, intake, items, state, users
from streamrec.store.database import Transaction
from streamrec.store.retrains import Retrain

OTHERS = "(others)"
_CAUSES_SHOWN = 2 * intake.CAUSES_KEPT
_MOST_COUNTED, _SAMPLED_PAGES, _PAGE_USERS = 50_000, 50, 200


@dataclass(frozen=True)
class Status:
    events: int
    users: int
    items: int
    bots: int
    stale_lists: int  # waiting for a worker to refresh them
    stale_lists_estimated: bool  # from a sample, where users are many
    dropped: dict[str, int]  # by cause
    dropped_types: dict[str, int]  # those without a weight, the most frequent first
    dead_letters: int
    dead_letter_causes: dict[str, int]  # the most frequent first
    lag: int | None  # None while Kafka is unreachable
    inputs: list[InputStatus]
    model_version: int | None
    model_age_seconds: float | None
    pinned: bool
    trend_age_seconds: float | None
    workers: list[dict[str, Any]]
    scheduler: str | None
    retrains: list[Retrain]  # newest first
    problems: list[str]  # each with what to do, the gravest first
    problem_details: list[Problem]  # the same, in parts
    next_steps: list[str]  # until the first event comes


def read_status(deployment: Deployment) -> Status:
    """Raises OutageError without Postgres."""
    facts = read_facts(deployment)
    with deployment.database.long_transaction(snapshot=True) as tx:
        totals, (user_count, bots), item_count = activity.totals(tx), users.count(tx), items.count(tx)
        stale, estimated = _stale_lists(tx, user_count)
        types, causes = intake.cause_totals(tx, "type"), intake.cause_totals(tx, "dead letter")
    now, problems = facts.state, problems_in(facts)
    events, dead_letters = totals.pop(activity.LOGGED, 0), totals.pop(activity.DEAD_LETTERS, 0)
    return Status(
        events=events,
        users=user_count,
        items=item_count,
        bots=bots,
        stale_lists=user_count if deployment.settings.topics.recommendations in facts.topics.missing else stale,
        stale_lists_estimated=estimated,
        dropped=totals,
        dropped_types=_adding_up(types, totals.get(NO_WEIGHT, 0)),
        dead_letters=dead_letters,
        dead_letter_causes=_adding_up(causes, dead_letters),
        lag=facts.topics.backlog.lag if facts.topics.backlog else None,
        inputs=facts.topics.inputs,
        model_version=now.active_version,
        model_age_seconds=(facts.clock - facts.model.created_at).total_seconds() if facts.model else None,
        pinned=now.pinned,
        trend_age_seconds=facts.clock.timestamp() - now.trend_changed / 1e6 if now.trend_changed else None,
        workers=facts.workers,
        scheduler=facts.scheduler,
        retrains=[as_of_now(job, now, facts.scheduler) for job in facts.retrains],
        problems=list(map(str, problems)),
        problem_details=problems,
        next_steps=_next_steps(facts),
    )


def read_history(deployment: Deployment, span: timedelta, points: int = 180) -> list[dict[str, Any]]:
    """Throughput, lag and worst event-to-list delay of all workers together, oldest first."""
    with deployment.database.long_transaction() as tx:
        return activity.history(tx, span, points)


def read_dead_letters(deployment: Deployment, limit: int = 20) -> list[dict[str, Any]]:
    with deployment.database.transaction() as tx:
        return intake.recent_dead_letters(tx, limit)


def _stale_lists(tx: Transaction, user_count: int) -> tuple[int, bool]:
    """Their number, and whether it is estimated. Pages are evenly spread, as the refresh goes round in key order."""
    now, unavailable = state.read(tx), items.unavailable(tx)
    if user_count <= _MOST_COUNTED:
        return int(staleness(users.page(tx, 0, _MOST_COUNTED, users.FRESHNESS), now, unavailable).any.sum()), False
    starts = np.linspace(0, users.last_key(tx), _SAMPLED_PAGES, endpoint=False, dtype=np.int64).tolist()
    pages = (users.page(tx, after, _PAGE_USERS, users.FRESHNESS) for after in starts)
    return round(user_count * np.concatenate([staleness(rows, now, unavailable).any for rows in pages]).mean()), True


def _adding_up(named: dict[str, int], total: int) -> dict[str, int]:
    """The first of the counts, and then whatever they leave of the total."""
    shown = dict(islice(named.items(), _CAUSES_SHOWN))
    if rest := total - sum(shown.values()):
        shown[OTHERS] = shown.get(OTHERS, 0) + rest
    return shown


def _next_steps(facts: Facts) -> list[str]:
    if not facts.awaits_events:
        return []
    example = '{"user_id": "ana", "item_id": "kettle"}'
    steps = [
        "Load past events from a CSV, Parquet or JSON Lines file: `streamrec import FILE`.",
        f"Send new ones to the topic {facts.settings.topics.events} as `{example}`, or with `streamrec send FILE`.",
    ]
    if not (facts.workers and facts.scheduler):
        steps.append("Start a worker and a scheduler, to turn them into lists: `streamrec run` is both.")
    return steps
