"""The trend snapshot: what the scheduler has counted of the stream so far, shared by all workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.packing import pack, unpack

Arrays = Mapping[str, NDArray]

_LEADERS = 1_000
_SLOWER_SHARE, _SLOWER_USERS = 0.05, 24.0
_TIE_BREAK = np.float32(1e-3)  # the evidence of an item that one user likes


class HalfLives(NamedTuple):
    fast: float  # seconds
    slow: float  # also that of followers


DEFAULT_HALF_LIVES = HalfLives(fast=61_440.0, slow=61_440.0 * 64)


@dataclass(frozen=True, eq=False)
class Trend:
    as_of: int  # the newest event time, in µs
    log_counts: NDArray[np.float32]  # (3, item keys): log2 of the fast, slow and all-time counts; -inf where unknown
    counted: Mapping[str, Arrays] = field(default_factory=dict)  # by signal name, its counter's snapshot

    @cached_property
    def strength(self) -> NDArray[np.float32]:
        """(3, item keys), from 0 to 1: the evidence for each item at each half-life, over the greatest.

        One user is no evidence, so 1 is taken off each count. Where even the greatest is then only a few users, the
        next slower evidence makes up the shortfall. Elsewhere that only breaks ties.
        """
        counts = np.exp2(np.maximum(self.log_counts, -30))  # denormal numbers are slow
        strength, slower, enough = np.empty_like(counts), counts[-1] > 0.5, 0.0
        for row in reversed(range(len(counts))):
            evidence = np.maximum(counts[row] - 1, 0)
            evidence += np.float32(max(enough - evidence.max(initial=0), _TIE_BREAK)) * slower
            greatest = evidence.max(initial=_TIE_BREAK)
            strength[row] = slower = evidence / greatest
            enough = min(_SLOWER_SHARE * greatest, _SLOWER_USERS)
        return strength

    @cached_property
    def shared(self) -> NDArray[np.bool_]:
        """By item key, whether more than one user likes the item."""
        return self.log_counts[-1] > 0.5

    @cached_property
    def most_users(self) -> np.float32:
        """How many like the most liked item."""
        return np.exp2(self.log_counts[-1].max(initial=0))

    @cached_property
    def slow_shares(self) -> NDArray[np.float32]:
        """(item keys + 1,): each item's share of the slow trend, and never 0. The last stands for later keys."""
        return np.append(self.strength[1], np.float32(0)) / self.strength[1].sum(initial=1) + np.float32(1e-5)

    def strength_of(self, keys: NDArray[np.int32], rows: int = 3) -> NDArray[np.float32]:
        """(rows, *keys.shape): the first rows of `strength`, which is 0 for a key that is newer than the snapshot."""
        if not self.strength.size:
            return np.zeros((rows, *keys.shape), np.float32)
        return self.strength[:rows].take(keys, axis=1, mode="clip") * (keys < self.strength.shape[1])

    @cached_property
    def leaders(self) -> NDArray[np.int32]:
        """The start of `order`, which is far cheaper to find."""
        fast = self.strength[0]
        return self._ordered(np.partition(fast, -_LEADERS)[-_LEADERS] if len(fast) > _LEADERS else 0)

    @cached_property
    def order(self) -> NDArray[np.int32]:
        """Every liked item, by the fast trend."""
        return self._ordered(0)

    def _ordered(self, least: float) -> NDArray[np.int32]:
        keys = np.flatnonzero(self.strength[0] > least)
        return keys[np.argsort(-self.strength[0, keys], kind="stable")].astype(np.int32)

    def to_bytes(self) -> bytes:
        return pack({"as_of": self.as_of, "log_counts": self.log_counts, "counted": self.counted})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises NewerFormatError, or StreamrecError for a damaged snapshot."""
        arrays = unpack(data, "trend")
        return cls(int(arrays["as_of"]), arrays["log_counts"], arrays.get("counted", {}))


NO_TREND = Trend(0, np.empty((3, 0), np.float32))
