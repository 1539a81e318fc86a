"""The signals that lists are ranked with. Tuning, storage, serving and explanations all follow this list."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks
from streamrec.history.histories import Histories
from streamrec.history.observations import in_time_order
from streamrec.signals.age import Age
from streamrec.signals.als.likeness import Likeness
from streamrec.signals.als.signal import FoldIn
from streamrec.signals.attributes import Attributes
from streamrec.signals.context import UserContext
from streamrec.signals.novelty import Novelty
from streamrec.signals.protocol import Column, Counter, Signal
from streamrec.signals.repeats import Repeats
from streamrec.signals.sequence import Sequence
from streamrec.signals.snapshot import Arrays, HalfLives, Trend
from streamrec.signals.transitions.signal import Followers, Predecessors
from streamrec.signals.trend.counts import ItemCounts, wall_clock
from streamrec.signals.trend.signal import Trending

_SIDE_BY_SIDE = 20_000  # observations, from which each counter gets a thread

SIGNALS: list[Signal] = [
    FoldIn(),
    Followers(),
    Trending(),
    Novelty(),
    Repeats(),
    Attributes(),
    Predecessors(),
    Sequence(),
    Likeness(),
    Age(),
    UserContext(),
]


def columns() -> list[Column]:
    """Every signal's columns, in the order in which a blend holds their weights."""
    return [column for signal in SIGNALS for column in signal.columns]


def column_names() -> list[str]:
    return [column.name for column in columns()]


def fit_signals(histories: Histories) -> dict[str, Arrays]:
    """What each signal learns from all users' histories, by its name."""
    return {signal.name: arrays for signal in SIGNALS if (arrays := signal.fit(histories))}


def counters(half_lives: HalfLives, blend_only: bool = False) -> dict[str, Counter]:
    """A new counter for each signal that has one, by its name."""
    wanted = (signal for signal in SIGNALS if signal.columns or not blend_only)
    return {signal.name: counter for signal in wanted if (counter := signal.counter(half_lives))}


class TrendCounts:
    """All the running counts behind a trend snapshot. Observations may come in any order; `clock` gives µs."""

    def __init__(self, half_lives: HalfLives, clock: Callable[[], int] = wall_clock) -> None:
        self.half_lives, self._clock = half_lives, clock
        self._items = ItemCounts((*half_lives, math.inf), clock)
        self._counters = counters(half_lives)

    def add(self, observations: NDArray[np.void]) -> None:
        self._items.add(observations)
        ordered, own = in_time_order(observations), list(self._counters.values())

        def count(start: int, stop: int) -> None:
            for counter in own[start:stop]:
                counter.add(ordered, self._clock())

        in_chunks(count, len(own), 1 if len(ordered) >= _SIDE_BY_SIDE else len(own))

    def snapshot(self) -> Trend:
        counted = {name: counter.snapshot(self._items.horizon) for name, counter in self._counters.items()}
        return Trend(self._items.as_of, self._items.log_counts(), counted)
