"""The trend snapshot that all workers share, and the counts behind it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.packing import pack, unpack
from streamrec.history.observations import in_time_order
from streamrec.signals.transitions.counts import TransitionCounts, Transitions
from streamrec.signals.trend.counts import ItemCounts, wall_clock

_LEADERS = 1_000


class HalfLives(NamedTuple):
    fast: float  # seconds
    slow: float  # also that of followers


DEFAULT_HALF_LIVES = HalfLives(fast=61_440.0, slow=61_440.0 * 64)


@dataclass(frozen=True, eq=False)
class Trend:
    as_of: int  # the newest event time
    log_counts: NDArray[np.float32]  # (3, item keys): log2 of the fast, slow and all-time counts; -inf where unknown
    followers: Transitions

    @cached_property
    def strength(self) -> NDArray[np.float32]:
        """Each count over the greatest of its kind."""
        below_top = self.log_counts - self.log_counts.max(axis=1, keepdims=True, initial=np.finfo(np.float32).min)
        return np.exp2(np.maximum(below_top, -100)) * (self.log_counts > -np.inf)  # denormal numbers are slow

    @cached_property
    def leaders(self) -> NDArray[np.int32]:
        """The start of `order`, which is far cheaper to find."""
        fast = self.log_counts[0]
        return self._ordered(np.partition(fast, -_LEADERS)[-_LEADERS] if len(fast) > _LEADERS else -np.inf)

    @cached_property
    def order(self) -> NDArray[np.int32]:
        """Every known item, by the fast trend."""
        return self._ordered(-np.inf)

    def _ordered(self, least: float) -> NDArray[np.int32]:
        keys = np.flatnonzero(self.log_counts[0] > least)
        return keys[np.argsort(-self.log_counts[0, keys], kind="stable")].astype(np.int32)

    def to_bytes(self) -> bytes:
        return pack({"as_of": self.as_of, "heat": self.log_counts, **self.followers._asdict()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = unpack(data, "trend")
        return cls(int(arrays.pop("as_of")), arrays.pop("heat"), Transitions(**arrays))


class TrendCounts:
    """Takes observations in any order. Memory grows with the catalogue, to at most 256 MB for followers."""

    def __init__(self, half_lives: HalfLives, clock: Callable[[], int] = wall_clock) -> None:
        self.half_lives, self._clock = half_lives, clock
        self._items = ItemCounts((*half_lives, math.inf), clock)
        self._followers = TransitionCounts(half_lives.slow)

    def add(self, observations: NDArray[np.void]) -> None:
        self._items.add(observations)
        self._followers.add(in_time_order(observations), self._clock())

    def snapshot(self) -> Trend:
        return Trend(self._items.as_of, self._items.log_counts(), self._followers.snapshot(self._items.horizon))


NO_TREND = Trend(
    0,
    np.empty((3, 0), np.float32),
    Transitions(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.float32)),
)
