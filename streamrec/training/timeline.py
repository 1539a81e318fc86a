"""A log in time order, and what was known at each moment of it."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.entry import NEVER
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import in_time_order, observe


class Visits(NamedTuple):
    """Each is one user's events at one time, such as a click or a basket. One list has to predict them all."""

    user: NDArray[np.int32]
    time: NDArray[np.int64]
    previous: NDArray[np.int64]  # the time of the user's event before, or NEVER
    targets: Histories  # the items that the list should hold

    @classmethod
    def joined(cls, parts: list[Visits]) -> Visits:
        user, time, previous, targets = zip(*parts, strict=True)
        return cls(np.concatenate(user), np.concatenate(time), np.concatenate(previous), Histories.joined(targets))

    def take(self, which: NDArray[np.integer]) -> Visits:
        return Visits(self.user[which], self.time[which], self.previous[which], self.targets.take(which))

    @property
    def user_of_target(self) -> NDArray[np.int32]:
        return np.repeat(self.user, self.targets.lengths)


class Timeline:
    """Events sorted by time, from which any user's history at any moment can be rebuilt."""

    def __init__(self, events: Events, users: int) -> None:
        self.events, self.users = events.take(np.argsort(events.time, kind="stable")), users
        # Rising, so that one search finds where a user's events reach any time.
        self._user_and_place = np.sort(self.events.user.astype(np.int64) << 32 | np.arange(len(events.user)))

    def before(self, time: int) -> Events:
        """The events strictly before a time in µs."""
        return self.events.take(slice(np.searchsorted(self.events.time, time)))

    def histories(self, users: NDArray[np.int32], before: NDArray[np.int64]) -> Histories:
        """Each of `users` as they stood strictly before the matching time."""
        first, counts = self._spans(users, before)
        rows = np.repeat(np.arange(len(users), dtype=np.int32), counts)
        places = self._user_and_place[np.arange(len(rows)) + (first - np.cumsum(counts) + counts)[rows]] & 0xFFFFFFFF
        return Histories.of(self.events.take(places)._replace(user=rows), len(users))

    def history_lengths(self, visits: Visits) -> NDArray[np.int64]:
        """The events behind each visit's vector, which decide its cost."""
        return self._spans(visits.user, visits.time)[1]

    def _spans(self, users: NDArray[np.int32], before: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
        owners = users.astype(np.int64) << 32
        first = np.searchsorted(self._user_and_place, owners)
        return first, np.searchsorted(self._user_and_place, owners | np.searchsorted(self.events.time, before)) - first

    def observations(self, start: int, stop: int) -> NDArray[np.void]:
        """Those of the events from the time `start` to just before `stop`."""
        observations, times = self._observations
        return observations[np.searchsorted(times, start) : np.searchsorted(times, stop)]

    def newest_observed(self, before: int) -> int:
        """The `as_of` of a trend snapshot taken at that time."""
        return int(self.observations(NEVER, before)["time"][-1:].sum())

    @cached_property
    def _observations(self) -> tuple[NDArray[np.void], NDArray[np.int64]]:
        observations = in_time_order(observe(Histories.empty(self.users), self.events))
        return observations, observations["time"].copy()

    def visits(self, since: int, repeats: bool | Literal["only"], consumed_types: int | None = None) -> Visits:
        """Visits from `since` on in which an item was liked that a slot's `repeats` allow. In time order.

        `consumed_types` has a bit for each type that makes an item had. None stands for all.
        """
        events = self.events.take(self._user_and_place & 0xFFFFFFFF)
        same_user = np.diff(events.user, prepend=-1) == 0
        opens = ~same_user | (np.diff(events.time, prepend=0) != 0)
        visit, openers = np.cumsum(opens) - 1, np.flatnonzero(opens)
        previous = np.where(same_user[openers], events.time[openers - 1], NEVER)

        wanted = (events.strength > 0) & (events.time >= since)
        if repeats is not True:
            pairs, pair = np.unique(events.user.astype(np.int64) << 32 | events.item, return_inverse=True)
            had = slice(None) if consumed_types is None else consumed_types >> events.type.astype(np.int64) & 1 > 0
            first_had = np.full(len(pairs), np.iinfo(np.int64).max)
            np.minimum.at(first_had, pair[had], events.time[had])
            wanted &= (events.time > first_had[pair]) == (repeats == "only")
        kept, rows = np.unique(visit[wanted], return_inverse=True)
        targets = Histories.of(events.take(wanted)._replace(user=rows.astype(np.int32)), len(kept))
        visits = Visits(events.user[openers[kept]], events.time[openers[kept]], previous[kept], targets)
        return visits.take(np.argsort(visits.time, kind="stable"))
