"""The trend snapshots of a replay."""

import math
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.entry import NEVER
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import HalfLives, Trend
from streamrec.signals.transitions.signal import FOLLOWERS, Followers
from streamrec.signals.trend.counts import ItemCounts
from streamrec.training.timeline import Timeline


class TrendKind(NamedTuple):
    half_lives: HalfLives
    for_baselines: bool = False  # which read only the items' counts and their followers


class _UnguardedTrend(Trend):
    """Lets an item that one user likes follow others. Production does not, but a baseline need not resist abuse."""

    @cached_property
    def shared(self) -> NDArray[np.bool_]:
        return np.ones(self.log_counts.shape[1], np.bool_)


class Trends:
    """The scheduler's counts, once for each kind in use. A count is brought up to date only when it is asked for."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._now = timeline, NEVER
        self._counts: dict[TrendKind | float, tuple[Any, int]] = {}  # with the time that each has reached
        self._snapshots: dict[TrendKind, Trend] = {}

    def move_to(self, time: int, in_use: Collection[TrendKind]) -> None:
        self._now, self._snapshots = int(time), {}
        needed = {*in_use, *(kind.half_lives.slow for kind in in_use if kind.for_baselines)}
        self._counts = {key: counts for key, counts in self._counts.items() if key in needed}

    def snapshot(self, kind: TrendKind) -> Trend:
        if kind not in self._snapshots:
            self._snapshots[kind] = self._for_baselines(kind) if kind.for_baselines else self._in_full(kind)
        return self._snapshots[kind]

    def _in_full(self, kind: TrendKind) -> Trend:
        counts, news = self._behind(kind, lambda: TrendCounts(kind.half_lives, lambda: self._now))
        counts.add(news)
        return counts.snapshot()

    def _for_baselines(self, kind: TrendKind) -> Trend:
        """Followers are kept apart, or each change of the fast half-life would count them all again."""
        items, news = self._behind(kind, lambda: ItemCounts((*kind.half_lives, math.inf), lambda: self._now))
        items.add(news)
        followers, news = self._behind(kind.half_lives.slow, lambda: Followers().counter(kind.half_lives))
        followers.add(news, self._now)
        return _UnguardedTrend(items.as_of, items.log_counts(), {FOLLOWERS: followers.snapshot(items.horizon)})

    def _behind[Counts](self, key: TrendKind | float, new: Callable[[], Counts]) -> tuple[Counts, NDArray[np.void]]:
        """The counts, and the observations that the caller must add to them."""
        counts, until = self._counts.get(key) or (new(), NEVER)
        self._counts[key] = counts, self._now
        return counts, self._timeline.observations(until, self._now)
