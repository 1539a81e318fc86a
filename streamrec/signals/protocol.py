"""What a signal is, and what the pipeline hands to it. docs/architecture.md shows how to add one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.catalog.catalog import Catalog
from streamrec.history.activity import activity
from streamrec.history.histories import Histories
from streamrec.history.observations import latest_likes
from streamrec.history.recency import Recency
from streamrec.signals.als.factors import Factors
from streamrec.signals.snapshot import Arrays, HalfLives, Trend

_NO_VOTES = np.empty(0, np.float32)
_COLD_CANDIDATES = 2
_CLOSENESS = Recency(half_life=2.0, floor=0.0)


class Column(NamedTuple):
    """One feature, which adds weight·log(1 + feature/softness) to a score. These values serve until they are tuned."""

    name: str
    weight: float = 0.0
    softness: float = 0.05
    least_weight: float = 0.0  # that tuning may give it


class Input(NamedTuple):
    """One number that the learned scorer reads, as about log(1 + value/softness). 0 stands for no evidence."""

    name: str
    softness: float


@dataclass(frozen=True, eq=False)
class Batch:
    """Some users, and all that their lists are ranked with."""

    histories: Histories
    user_factors: NDArray[np.float32]  # (users, d)
    excluded: Histories  # for each user, the items that they may not be offered
    blocked: NDArray[np.bool_]  # by item key, those that nobody may be offered; keys past its end are not
    factors: Factors
    cold: Factors | None  # of items that the model lacks, estimated from their attributes
    recency: Recency
    fitted: Mapping[str, Arrays]  # by signal name, what `Signal.fit` returned
    trend: Trend
    list_length: int
    fold_in_candidates: int
    catalog: Catalog
    attributes: tuple[str, ...]  # the names of those that tell of taste
    now: NDArray[np.int64]  # µs, for each user: the trend's time, or their latest event if that is later

    def between(self, start: int, stop: int) -> Self:
        """A view of some of the users."""
        histories, excluded = self.histories.between(start, stop), self.excluded.between(start, stop)
        user_factors, now = self.user_factors[start:stop], self.now[start:stop]
        return replace(self, histories=histories, excluded=excluded, user_factors=user_factors, now=now)

    @cached_property
    def latest(self) -> NDArray[np.int32]:
        """`latest_likes` of the histories."""
        return latest_likes(self.histories)

    @cached_property
    def last_liked(self) -> Candidates:
        """Each user's latest like, as a shortlist of one. Key 0 stands in where there is none."""
        return Candidates(np.arange(len(self.now) + 1), self.latest[:, 0].clip(0), _NO_VOTES)

    @cached_property
    def activity(self) -> NDArray[np.void]:
        """An ACTIVITY record for each user."""
        return activity(self.histories, self.now)

    @cached_property
    def closeness(self) -> NDArray[np.float32]:
        """For each of `histories.entries`: 1 if no like is later, halving with every two that are."""
        return _CLOSENESS.all_weights(self.histories)

    def top(self, count: int) -> NDArray[np.int32]:
        """(users, about `count`), padded with -1: the model's best eligible items, and the best few that it lacks."""
        parts = [np.empty((len(self.user_factors), 0), np.int32)]
        for factors, most in (self.factors, count), (self.cold, _COLD_CANDIDATES):
            if factors and most:
                parts.append(factors.top(self.user_factors, most, self.excluded, self.blocked)[0])
        return np.hstack(parts)


class Proposals(NamedTuple):
    """User u is proposed the first `most` eligible keys of `items[starts[u]:stops[u]]`. Key -1 is padding."""

    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    items: NDArray[np.int32]
    most: int
    votes: NDArray[np.float32] = _NO_VOTES  # optional, one for each of `items`

    @classmethod
    def for_all(cls, items: NDArray[np.int32], users: int, most: int) -> Self:
        """The same items, best first, for every user."""
        return cls(np.zeros(users, np.int64), np.full(users, len(items)), items, most)

    @classmethod
    def of_rows(cls, rows: Ragged) -> Self:
        """All of each user's row of item keys."""
        return cls(rows.starts[:-1], rows.starts[1:], rows.entries, len(rows.entries))

    @classmethod
    def by_row(cls, items: NDArray[np.int32]) -> Self:
        """From a (users, n) matrix of item keys."""
        starts = np.arange(len(items)) * items.shape[1]
        return cls(starts, starts + items.shape[1], items.ravel(), items.shape[1])


class Candidates(NamedTuple):
    """The items to score: user u's are `items[starts[u]:starts[u + 1]]`."""

    starts: NDArray[np.int64]
    items: NDArray[np.int32]
    votes: NDArray[np.float32]  # for each of `items`, the sum of the votes that the signal being asked gave it

    @classmethod
    def of_one_user(cls, items: NDArray[np.int32]) -> Self:
        return cls(np.array([0, len(items)]), items, _NO_VOTES)


class Counter(Protocol):
    """A signal's running counts, which the scheduler feeds.

    Its attributes go into the trend's checkpoint, so they are arrays, numbers, or tuples or objects of those.
    """

    def add(self, observations: NDArray[np.void], now: int) -> None:
        """Count OBSERVATION records, given in time order. `now` is the clock, in µs."""

    def snapshot(self, now: int, needed_by: Histories | None = None) -> Arrays:
        """The counts at the event time `now`, in µs. Given `needed_by`, only those users will be ranked with them."""


class Signal(Protocol):
    """One kind of evidence, for the blend, the learned scorer or both. A subclass must hold no state of its own."""

    name: str
    columns: tuple[Column, ...] = ()  # in the blend; see `features`
    item_inputs: tuple[Input, ...] = ()  # of the learned scorer; see `describe_items`
    user_inputs: tuple[Input, ...] = ()
    needs: str | None = None  # a column. Where the blend gives it no weight, this signal is not used either
    personal: bool = True  # if not, `features` is asked once for each snapshot, about all items, and ignores the users
    always_proposes: bool = False  # otherwise a signal whose weights are all 0 is not computed
    needs_repeats: bool = False  # if so, it is not computed for a slot that allows none
    needs_times: bool = False  # if so, it is not used where the log's times are only an order

    def fit(self, histories: Histories) -> Arrays:
        """State learnt at each retrain. It is stored with the model, and comes back in `batch.fitted[name]`."""
        return {}

    def counter(self, half_lives: HalfLives) -> Counter | None:
        """State that follows the stream. Its snapshot is in `batch.trend.counted[name]`."""
        return None

    def candidates(self, batch: Batch) -> Proposals | None:
        """Items worth scoring for each user. The pipeline drops those that are not eligible."""
        return None

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        """(columns, candidates), from 0 to 1, for the candidates of all signals."""
        return np.empty((0, len(candidates.items)), np.float32)

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        """(item inputs, candidates), none below 0, for the blend's best candidates. Rows left off the end are 0."""
        return np.empty((0, len(shortlist.items)), np.float32)

    def describe_users(self, batch: Batch) -> NDArray[np.float32]:
        """(user inputs, users), likewise."""
        return np.empty((0, len(batch.histories)), np.float32)

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        """(items, entries): each history entry's term in each item's feature, for a batch of one user."""
        return np.zeros((len(items), len(batch.histories.row(0))))
