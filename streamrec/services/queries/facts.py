"""What problems are judged from. Reading it takes a few queries, however many users there are."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from streamrec.errors import StreamrecError
from streamrec.positions import Partition, Position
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

    @property
    def awaits_events(self) -> bool:
        """Whether no event has ever been sent or imported."""
        inputs = [each for each in self.topics.inputs if each.topic in self.settings.event_topics]
        return not self.totals and not any(each.lag for each in inputs)


def read_facts(deployment: Deployment) -> Facts:
    """Raises OutageError without Postgres. That Kafka is unreachable is one of the facts."""
    with deployment.database.long_transaction(snapshot=True) as tx:
        now, positions = state.read(tx), offsets.read(tx)
        stored: dict[str, Any] = {
            "clock": datetime.fromtimestamp(state.clock(tx) / 1e6, UTC),
            "totals": activity.totals(tx),
            "backlogs": {age: activity.backlog_before(tx, age) for age in (LATE, BEHIND)},
            "minutes": intake.minutes(tx),
            "workers": activity.live_workers(tx),
            "scheduler": retrains.leader(tx),
            "scheduler_outage": retrains.leaders_outage(tx),
            "model": next((v for v in models.versions(tx) if v.version == now.active_version), None),
            "retrains": retrains.recent(tx, 5),
            "trend_queued_at": trend.oldest_queued(tx),
        }
    return Facts(deployment.settings, state=now, topics=_read_topics(deployment, positions), **stored)


def _read_topics(deployment: Deployment, positions: dict[Partition, Position]) -> Topics:
    settings = deployment.settings
    stored = {p: at for p, at in sorted(positions.items()) if p.topic in settings.input_topics}
    try:
        found = deployment.cluster.describe({*settings.input_topics, *settings.required_topics})
        partitions = [p for name in settings.input_topics if name in found for p in found[name].partitions]
        # An offset in a topic that has since been recreated says nothing of the new one.
        starts = {p: at.next_offset for p, at in stored.items() if p in partitions and at.topic_id == found[p.topic].id}
        starts |= deployment.cluster.first_offsets(p for p in partitions if p not in starts)
        ends = deployment.cluster.end_offsets(partitions)
    except StreamrecError as error:
        return Topics(
            [InputStatus(*p, at.next_offset, None, at.halted) for p, at in stored.items()], None, [], str(error)
        )
    lags = {p: max(0, ends[p] - starts[p]) for p in partitions}
    inputs = [
        InputStatus(*p, at.next_offset if at else None, lags.get(p), at.halted if at else None)
        for p in sorted({*lags, *stored})
        for at in [stored.get(p)]
    ]
    backlog = Backlog(sum(lags.values()), {str(p): [starts[p], ends[p]] for p in partitions if lags[p]})
    return Topics(inputs, backlog, [name for name in settings.required_topics if name not in found], None)
