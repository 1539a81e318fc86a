"""What the demo plays: a history to import, events to stream, and one user to follow."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from streamrec.demo import simulator
from streamrec.demo.audience import Audience
from streamrec.errors import StreamrecError
from streamrec.events.topics.messages import Event, Item
from streamrec.settings.events import EventSettings

EVENTS_PER_SECOND = 250

_LISTENER = "you"
_EARLIER = "folk", 4
_PHASES = ("jazz", 4), ("metal", 4), ("techno", 4)


class TimedMessage(NamedTuple):
    at: float  # the fraction of the stream's duration
    message: Event | Item


@dataclass(frozen=True)
class Scenario:
    label: str  # where the data comes from
    user: str
    history: pl.DataFrame  # with the event's field names, oldest first
    items: list[Item]
    stream: Iterator[TimedMessage]  # by rising `at`
    file: Path | None = None
    audience: Audience | None = None  # a recorded log cannot respond to lists, so it has no experiment


def interleave(
    others: Iterator[Event | Item], other_count: int, followed: Iterator[Event], size: int
) -> Iterator[TimedMessage]:
    """Merge two streams, each spread evenly over the run, so that the followed user's events come one by one."""
    return heapq.merge(
        (TimedMessage(n / other_count, message) for n, message in zip(range(other_count), others, strict=False)),
        (TimedMessage((n + 0.5) / size, event) for n, event in enumerate(followed)),
        key=lambda timed: timed.at,
    )


def simulated(settings: EventSettings, seconds: float) -> Scenario:
    """A scenario in which a folk listener tries three other genres, while a thousand others go on listening."""
    if ignored := sorted({"listen", "like", "dislike"} - settings.counted_weights.keys()):
        raise StreamrecError(f"the simulation sends {ignored[0]} events, which events.ignore_types drops")
    simulation, now = simulator.Simulation(), datetime.now(UTC)
    plays = (now - timedelta(minutes=4 * ago) for ago in range(_EARLIER[1], 0, -1))
    earlier = simulation.script(_LISTENER, _EARLIER, clock=lambda: next(plays))
    history = pl.DataFrame(map(msgspec.structs.asdict, [*simulation.history(now), *earlier]))
    others = (drawn if isinstance(drawn, Item) else _as_message(drawn) for drawn in simulation.live())
    followed = map(_as_message, simulation.script(_LISTENER, *_PHASES))
    return Scenario(
        label="SIMULATED data: every listener, track and play is invented",
        user=_LISTENER,
        history=history.sort("timestamp"),
        items=simulation.items(),
        stream=interleave(others, round(seconds * EVENTS_PER_SECOND), followed, sum(count for _, count in _PHASES)),
        audience=Audience(simulation),
    )


def _as_message(drawn: simulator.Event) -> Event:
    return msgspec.convert(msgspec.to_builtins(drawn), Event)
