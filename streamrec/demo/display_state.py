"""The state of the demo's display. The run writes it, and the view and the summary read it."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

SECOND_SLOT = "again"  # of items that the user has had


@dataclass
class Step:
    name: str
    fraction: float = 0
    detail: str = ""
    note: str = ""  # why it may take long


class FollowedEvent(NamedTuple):
    """One event of the followed user."""

    kind: str
    item: str
    place: int | None = None  # where the item stood in their list at the time
    imported: bool = False


class FollowedList(NamedTuple):
    """A list of the followed user, as read from the output topic."""

    items: list[str]
    version: int | None
    event_count: int
    source: str


@dataclass
class DisplayState:
    log: Callable[[str], None] = lambda line: None  # takes each line of the transcript, when there is no live view
    label: str = ""
    file: Path | None = None
    user: str = ""
    titles: dict[str, str] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    streaming: bool = False
    fraction: float = 0  # of the stream
    events: list[FollowedEvent] = field(default_factory=list)
    lists: list[FollowedList] = field(default_factory=list)  # only those that differ from the one before
    again: list[str] = field(default_factory=list)  # their latest list in SECOND_SLOT
    imported: int = 0
    sent: int = 0
    lists_read: int = 0
    delays: list[float] = field(default_factory=list)  # seconds from sending an event to reading a list that has it
    users: int = 0
    versions: list[int] = field(default_factory=list)  # as they went live
    users_on_newest: int = 0
    retrain: Step | None = None
    impressions: int = 0
    outcome: list[tuple[str, str]] = field(default_factory=list)  # of the experiment, each line with its name
    notes: list[str] = field(default_factory=list)
    step_started: float = field(default_factory=time.monotonic)

    def begin(self, name: str, note: str = "") -> Step:
        """Start a step of the set-up, and log it. A note is logged only the first time."""
        repeated = any(step.note == note for step in self.steps)
        self.steps.append(Step(name, note=note))
        self.step_started = time.monotonic()
        self.log(f"{name}.")
        if note and not repeated:
            self.log(f"  {note}")
        return self.steps[-1]

    def progress(self, stage: str, fraction: float) -> None:
        """A `Progress` that makes each stage a step."""
        if not self.steps or self.steps[-1].name != stage:
            self.begin(stage)
        self.steps[-1].fraction = fraction

    def title(self, item: str) -> str:
        return self.titles.get(item) or item

    @property
    def delay(self) -> str:
        if not (delays := sorted(self.delays)):
            return "not measured yet"
        slow = delays[int(0.95 * len(delays))]
        return f"median {statistics.median(delays) * 1000:,.0f} ms, 95% within {slow * 1000:,.0f} ms"


def counted(number: int, noun: str) -> str:
    """A number with its noun: "1 event", "2,000 events"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
