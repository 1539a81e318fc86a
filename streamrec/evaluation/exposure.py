"""Which items were new or rare at any moment of a log."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Events

NEW_PART = 0.1  # of the events so far: an item is new if none before these names it
RARE_BELOW = 10  # users who have liked the item
_NOT_YET = np.iinfo(np.int64).max


class Exposure(NamedTuple):
    """Arrays by item key end with one element that stands for every later key."""

    times: NDArray[np.int64]  # of all events, rising, in µs
    first_place: NDArray[np.int64]  # by item key, where in `times` its first event is
    common_after: NDArray[np.int64]  # by item key, the time of the like that ends its being rare

    @classmethod
    def of(cls, events: Events) -> Self:
        """`events` are in time order."""
        first_place, common_after = np.full((2, events.item.max(initial=0) + 2), _NOT_YET)
        np.minimum.at(first_place, events.item, np.arange(len(events.item)))
        likes = events.take(events.strength > 0)
        firsts = np.unique(likes.item.astype(np.int64) << 32 | likes.user, return_index=True)[1]
        likes = likes.take(np.sort(likes.item[firsts].astype(np.int64) << 32 | firsts) & 0xFFFFFFFF)
        enough = np.arange(len(likes.item)) - np.searchsorted(likes.item, likes.item) == RARE_BELOW - 1
        common_after[likes.item[enough]] = likes.time[enough]
        return cls(events.time, first_place, common_after)

    def shares(self, lists: NDArray[np.int32], at: NDArray[np.int64]) -> dict[str, float | None]:
        """The `new_share` and `rare_share` of the lists' items, by the events before each list's time.

        `lists` is (rows, k) item keys, padded with -1. A share is None if they are all empty.
        """
        listed = lists >= 0
        newest_from = (1 - NEW_PART) * np.searchsorted(self.times, at)
        marked = {
            "new_share": self.first_place.take(lists, mode="clip") >= newest_from[:, None],
            "rare_share": self.common_after.take(lists, mode="clip") >= at[:, None],
        }
        return {name: float(marks[listed].mean()) if listed.any() else None for name, marks in marked.items()}
