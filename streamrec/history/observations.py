"""Observations: what each event changes in the trend, in records that name no user."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.histories import NEVER, Events, Histories

LOOKBACK = 10

# With the old state, the counts can take back what a user added before, so that no user counts for more than 1.
OBSERVATION = np.dtype(
    [
        ("item", "<i4"),
        ("time", "<i8"),  # when the user last had the item
        ("liked", "?"),  # whether their strength for it is now positive
        ("old_time", "<i8"),  # the same two before this event; NEVER for an item new to the user
        ("was_liked", "?"),
        ("follows", "<i4", (LOOKBACK,)),  # the items they liked before, latest first, padded with -1
    ]
)
_OBSERVATION_TYPE: Any = numba.from_dtype(OBSERVATION)


def observe(before: Histories, events: Events) -> NDArray[np.void]:
    """One observation for each event that begins, renews or ends a liking. `before` does not yet hold `events`."""
    if not len(events.user):
        return np.empty(0, OBSERVATION)
    if not 0 <= events.user.min() <= events.user.max() < len(before):
        raise IndexError("an event's user is not a row of these histories")
    order = np.lexsort((events.time, events.user.astype(np.int64) << 32 | events.item))
    by_item, rows = events.take(order), before.arrays
    strength, last_seen = _states_before(*rows, *by_item)
    order = np.lexsort((by_item.time, by_item.user))
    return _observe(*rows, *by_item.take(order), strength[order], last_seen[order])


def in_time_order(observations: NDArray[np.void]) -> NDArray[np.void]:
    """The one order to count in. Which followers keep their place in a crowded row depends on it."""
    return observations.take(np.lexsort((observations["item"], observations["time"])))


def latest_likes(histories: Histories) -> NDArray[np.int32]:
    """(users, LOOKBACK): each user's liked items, latest first, padded with -1."""
    return _latest_likes(*histories.arrays)


@kernel
def _latest_likes(starts: NDArray, entries: NDArray) -> NDArray:
    items = np.empty((len(starts) - 1, LOOKBACK), np.int32)
    times = np.empty(LOOKBACK, np.int64)
    for user in range(len(items)):
        _find_latest(entries[starts[user] : starts[user + 1]], items[user], times)
    return items


@kernel
def _find_latest(row: NDArray, items: NDArray, times: NDArray) -> None:
    items[:], times[:] = -1, NEVER
    for entry in row:
        if entry["strength"] > 0 and entry["last_seen"] >= times[-1]:
            _insert(items, times, entry["item"], entry["last_seen"])


@kernel
def _insert(items: NDArray, times: NDArray, item: int, time: int) -> None:
    """Keep the greatest (time, item) pairs in falling order."""
    place = LOOKBACK
    while place > 0 and (time, item) > (times[place - 1], items[place - 1]):
        if place < LOOKBACK:
            items[place], times[place] = items[place - 1], times[place - 1]
        place -= 1
    if place < LOOKBACK:
        items[place], times[place] = item, time


@kernel
def _remove(items: NDArray, times: NDArray, item: int) -> None:
    for place in range(LOOKBACK):
        if items[place] == item:
            for later in range(place + 1, LOOKBACK):
                items[later - 1], times[later - 1] = items[later], times[later]
            items[-1], times[-1] = -1, NEVER
            return


@kernel
def _states_before(
    starts: NDArray, entries: NDArray, user: NDArray, item: NDArray, strength: NDArray, time: NDArray
) -> tuple[NDArray, NDArray]:
    """The entry that each event finds. Events are sorted by user, item and time."""
    strengths, last_seen = np.zeros(len(user), np.int64), np.full(len(user), NEVER)
    entry = 0
    for event in range(len(user)):
        same_user = event > 0 and user[event] == user[event - 1]
        if same_user and item[event] == item[event - 1]:
            strengths[event] = strengths[event - 1] + strength[event - 1]
            last_seen[event] = max(last_seen[event - 1], time[event - 1])
            continue
        entry, end = entry if same_user else starts[user[event]], starts[user[event] + 1]
        while entry < end and entries[entry]["item"] < item[event]:
            entry += 1
        if entry < end and entries[entry]["item"] == item[event]:
            strengths[event], last_seen[event] = entries[entry]["strength"], entries[entry]["last_seen"]
    return strengths, last_seen


@kernel
def _observe(
    starts: NDArray,
    entries: NDArray,
    user: NDArray,
    item: NDArray,
    strength: NDArray,
    time: NDArray,
    old_strength: NDArray,
    old_time: NDArray,
) -> NDArray:
    """Events are sorted by user and time."""
    observations = np.empty(len(user), _OBSERVATION_TYPE)
    latest, latest_times = np.empty(LOOKBACK, np.int32), np.empty(LOOKBACK, np.int64)
    earlier, earlier_times = latest.copy(), latest_times.copy()
    filled = 0
    for event in range(len(user)):
        new_user = event == 0 or user[event] != user[event - 1]
        if new_user:
            _find_latest(entries[starts[user[event]] : starts[user[event] + 1]], latest, latest_times)
        if new_user or time[event] != time[event - 1]:  # items of one basket do not follow each other
            for place in range(LOOKBACK):
                earlier[place], earlier_times[place] = latest[place], latest_times[place]

        was_liked, liked = old_strength[event] > 0, old_strength[event] + strength[event] > 0
        last_seen = max(old_time[event], time[event])
        if liked == was_liked and (not liked or last_seen == old_time[event]):
            continue
        seen = observations[filled]
        filled += 1
        seen["item"], seen["time"], seen["liked"] = item[event], last_seen, liked
        seen["old_time"], seen["was_liked"] = old_time[event], was_liked
        follows, count = seen["follows"], 0
        follows[:] = -1
        for place in range(LOOKBACK if strength[event] > 0 else 0):
            if earlier[place] != item[event] and NEVER < earlier_times[place] < time[event]:
                follows[count] = earlier[place]
                count += 1

        _remove(latest, latest_times, item[event])
        if liked:
            _insert(latest, latest_times, item[event], last_seen)
    return observations[:filled]
