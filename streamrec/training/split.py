"""Splitting a log in time, so that nothing later is known earlier."""

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Events, Histories


def split_time(times: NDArray[np.int64], later_share: float) -> int:
    """The time at which the newest `later_share` of events begins. `times` is in any order, and not empty."""
    first_later = min(int(len(times) * (1 - later_share)), len(times) - 1)
    return int(np.partition(times, first_later)[first_later])


def split(events: Events, later_share: float) -> tuple[Events, Events]:
    """The earlier and the later events. Events that share a time stay together, on the later side."""
    later = events.time >= split_time(events.time, later_share)
    return events.take(~later), events.take(later)


def new_likes(history: Histories, later: Events) -> Histories:
    """For each row of `history`, the items that the user likes in `later` and had not had before."""
    had = np.repeat(np.arange(len(history)), history.lengths) << 32 | history.entries["item"]
    new = ~np.isin(later.user.astype(np.int64) << 32 | later.item, had)
    return Histories.of(later.take(new & (later.strength > 0)), len(history))
