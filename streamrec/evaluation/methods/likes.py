"""A whole log's likes, by user and by session, indexed so that any moment of the log can be looked up."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.history.activity import AWAY_AFTER
from streamrec.history.histories import Events


class Sessions(NamedTuple):
    """Runs of one user's likes, numbered in the order of their starts. Each holds an item once, from its first like.

    A like's place is its position among all likes in time order.
    """

    starts: NDArray[np.int64]  # session s is `items[starts[s]:starts[s + 1]]`
    items: NDArray[np.int32]
    places: NDArray[np.int32]  # of each of `items`; they rise within a session
    ones: NDArray[np.float32]  # for each of `items`
    item_starts: NDArray[np.int64]  # item a is in the sessions `holders[item_starts[a]:item_starts[a + 1]]`
    holders: NDArray[np.int32]
    holder_places: NDArray[np.int32]  # they rise for each item
    longest: int  # the most items in a session

    @classmethod
    def of(cls, likes: Likes, opens: NDArray[np.bool_]) -> Self:
        """`opens` marks each of `likes` that begins a session."""
        session = np.argsort(np.argsort(likes.places[opens]))[np.cumsum(opens) - 1]
        firsts = np.unique(session << 32 | likes.items, return_index=True)[1]
        firsts = firsts[np.argsort(session[firsts] << 32 | likes.places[firsts])]
        numbers, items, places = session[firsts].astype(np.int32), likes.items[firsts], likes.places[firsts]
        by_item = np.argsort(items.astype(np.int64) << 32 | places)
        starts = np.searchsorted(numbers, np.arange(np.count_nonzero(opens) + 1))
        item_starts = np.searchsorted(items[by_item], np.arange(likes.keys + 1))
        holders = item_starts, numbers[by_item], places[by_item]
        return cls(starts, items, places, np.ones(len(items), "f4"), *holders, int(np.diff(starts).max(initial=0)))

    def before(self, place: int) -> tuple[Ragged, NDArray[np.int64]]:
        """By the likes before this place: the sessions that hold each item, and each session's length."""
        holders = Ragged(self.item_starts, self.holders).where(self.holder_places < place)
        return holders, np.bincount(holders.entries, minlength=len(self.starts) - 1)


class Likes:
    """The events of positive strength, by user and then by time. A user likes an item at most once at a time."""

    def __init__(self, events: Events) -> None:
        """`events` are in time order."""
        self.keys = int(events.item.max(initial=0)) + 1
        likes = events.take(events.strength > 0)
        self._all_times = likes.time
        moment = np.cumsum(np.diff(likes.time, prepend=0) != 0)
        order = np.argsort(likes.user, kind="stable")
        basket = np.cumsum(np.diff(likes.user[order].astype(np.int64) << 32 | moment[order], prepend=-1) != 0)
        order = order[np.sort(np.unique(basket << 32 | likes.item[order], return_index=True)[1])]
        self.places, self.items, self.times = order.astype(np.int32), likes.item[order], likes.time[order]
        self._user_and_place = likes.user[order].astype(np.int64) << 32 | order

        opens_user = np.diff(likes.user[order], prepend=-1) != 0
        self.opens_visit = opens_user | (np.diff(self.times, prepend=0) > AWAY_AFTER)
        self.visits, self.users = Sessions.of(self, self.opens_visit), Sessions.of(self, opens_user)

    def place_of(self, time: int) -> int:
        """That of the first like at or after this time, in µs."""
        return int(np.searchsorted(self._all_times, time))

    def spans(self, users: NDArray[np.int32], before: NDArray[np.int64]) -> tuple[NDArray, NDArray]:
        """Where each user's likes begin in `items` and `times`, and where they reach the matching time."""
        owners, index = users.astype(np.int64) << 32, self._user_and_place
        return np.searchsorted(index, owners), np.searchsorted(index, owners | np.searchsorted(self._all_times, before))
