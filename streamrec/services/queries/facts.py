"""What problems are judged from. Reading it takes a few queries, however many users there are."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from streamrec.errors import StreamrecError
from streamrec.positions import Partition, Position
from streamrec.services.queries.idle_rules import idle_rules
from streamrec.services.runtime.deployment import Deployment
from streamrec.settings import Settings
from streamrec.store import activity, intake, models, offsets, retrains, state, trend
from streamrec.store.activity import Backlog
from streamrec.store.intake import Minute
from streamrec.store.models import Version
from streamrec.store.retrains import Retrain
from streamrec.store.state import State

LATE, BEHIND = timedelta(seconds=15), timedelta(minutes=1)


@dataclass(frozen=True)
class InputStatus:
    topic: str
    partition: int
    next_offset: int | None
    lag: int | None
    halted: str | None


@dataclass(frozen=True)
class Topics:
    """The topics, as Kafka has them now."""

    inputs: list[InputStatus]
    backlog: Backlog | None  # None while Kafka is unreachable
    missing: list[str]
    outage: str | None


@dataclass(frozen=True)
class Facts:
    settings: Settings  # the reader's
    clock: datetime  # the database's
    state: State
    totals: dict[str, int]
    topics: Topics
    backlogs: dict[timedelta, Backlog | None]  # as they were, at least LATE and BEHIND ago
    minutes: dict[str, list[Minute]]
    workers: list[dict[str, Any]]
    scheduler: str | None
    scheduler_outage: str | None
    model: Version | None  # the active one
    retrains: list[Retrain]  # newest first
    trend_queued_at: datetime | None  # the oldest event that the trend lacks
    idle_rules: list[str]

    @property
    def awaits_events(self) -> bool:
        """Whether no event has ever been sent or imported."""
        inputs = [each for each in self.topics.inputs if each.topic in self.settings.event_topics]
        return not self.totals and not any(each.lag for each in inputs)


class _Extent(NamedTuple):
    topic_id: str
    first: int
    end: int

    def unread_from(self, at: Position | None) -> int:
        """An offset in a topic that has since been recreated says nothing of the new one."""
        return at.next_offset if at and at.topic_id == self.topic_id else self.first


def read_facts(deployment: Deployment) -> Facts:
    """Raises OutageError without Postgres. That Kafka is unreachable is one of the facts."""
    settings, database, outage = deployment.settings, deployment.database, None
    try:  # first, as it may take seconds, in which the rest would go out of date
        extents, missing = _ask_kafka(deployment)
    except StreamrecError as error:
        extents, missing, outage = {}, [], str(error)
    with database.long_transaction(snapshot=True) as tx:
        now = state.read(tx)
        stored = {p: at for p, at in offsets.read(tx).items() if p.topic in settings.input_topics}
        inputs, backlog = _compare(extents, stored)
        return Facts(
            settings=settings,
            clock=datetime.fromtimestamp(state.clock(tx) / 1e6, UTC),
            state=now,
            totals=activity.totals(tx),
            topics=Topics(inputs, None if outage else backlog, missing, outage),
            backlogs={age: activity.backlog_before(tx, age) for age in (LATE, BEHIND)},
            minutes=intake.minutes(tx),
            workers=activity.live_workers(tx),
            scheduler=retrains.leader(tx),
            scheduler_outage=retrains.leaders_outage(tx),
            model=next((v for v in models.versions(tx) if v.version == now.active_version), None),
            retrains=retrains.recent(tx, 5),
            trend_queued_at=trend.oldest_queued(tx),
            idle_rules=idle_rules(tx, [*settings.all_rules, *now.pushed_rules]),
        )


def _ask_kafka(deployment: Deployment) -> tuple[dict[Partition, _Extent], list[str]]:
    """The extent of each input partition, and the required topics that are missing."""
    settings, cluster = deployment.settings, deployment.cluster
    found = cluster.describe(sorted({*settings.input_topics, *settings.required_topics}))
    partitions = [p for name in settings.input_topics if name in found for p in found[name].partitions]
    firsts, ends = cluster.first_offsets(partitions), cluster.end_offsets(partitions)
    extents = {p: _Extent(found[p.topic].id, firsts[p], ends[p]) for p in partitions}
    return extents, [name for name in settings.required_topics if name not in found]


def _compare(extents: dict[Partition, _Extent], stored: dict[Partition, Position]) -> tuple[list[InputStatus], Backlog]:
    starts = {p: extent.unread_from(stored.get(p)) for p, extent in extents.items()}
    lags = {p: max(0, extent.end - starts[p]) for p, extent in extents.items()}
    inputs = [
        InputStatus(*p, at.next_offset if at else None, lags.get(p), at.halted if at else None)
        for p in sorted({*lags, *stored})
        for at in [stored.get(p)]
    ]
    return inputs, Backlog(sum(lags.values()), {str(p): [starts[p], extents[p].end] for p in lags if lags[p]})
