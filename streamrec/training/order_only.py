"""Logs whose times give only the order of each user's events, as in a file of sequences with no or made-up times.

The newest part of such a log is a few users, and says nothing of what all users do next.
"""

import numpy as np

from streamrec.history.histories import Events

_NEARLY_ALL = 0.9
_OFFSETS = 64  # within one step, so that not every user's last event falls at one moment


def ending_together(events: Events, users: int) -> Events | None:
    """If the times are only an order, the events with all users' moved to end in the log's last step; else None.

    They are only an order if they come at one step, and either each user follows the one before or all begin at once.
    `events` are in time order.
    """
    first, last = np.full(users, np.iinfo(np.int64).max), np.full(users, np.iinfo(np.int64).min)
    np.minimum.at(first, events.user, events.time)
    np.maximum.at(last, events.user, events.time)
    begins, ends = first[first < last], last[first < last]
    if not len(begins):
        return None
    in_turn = np.count_nonzero(np.diff(events.user)) * _NEARLY_ALL < np.count_nonzero(first <= last)
    at_once = np.mean(begins == begins.min()) > _NEARLY_ALL and np.mean(ends == ends.max()) < 0.5
    if not (in_turn or at_once):
        return None
    own = events.take(np.argsort(events.user, kind="stable"))
    steps = np.diff(own.time)[np.diff(own.user) == 0]
    step = int(np.quantile(steps[steps > 0], 0.5, method="lower"))
    if np.mean(steps[steps > 0] == step) < _NEARLY_ALL:
        return None
    stretch = max(_OFFSETS // step, 1)
    offsets = np.random.default_rng(0).integers(step * stretch, size=users)
    return events._replace(time=ends.max() - (last[events.user] - events.time) * stretch - offsets[events.user])
