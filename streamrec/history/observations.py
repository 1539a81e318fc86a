"""Observations: what each event changes in the trend, in records that name no user."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.history.entry import LIKE, NEVER, opinion_of
from streamrec.history.histories import Events, Histories

LOOKBACK = 10

# With the old state, the counts can take back what a user added before, so that no user counts for more than 1.
OBSERVATION = np.dtype(
    [
        ("item", "<i4"),
        ("time", "<i8"),  # µs: the user's latest positive event on the item
        ("liked", "?"),  # whether they now like it
        ("old_time", "<i8"),  # the same two before this event; NEVER if there was no positive event
        ("was_liked", "?"),
        ("displaced", "<i8"),  # their latest like of anything before this one, or `time` if that is later
        ("follows", "<i4", (LOOKBACK,)),  # the items they liked before, latest first, padded with -1
    ]
)


def observe(before: Histories, events: Events) -> NDArray[np.void]:
    """One observation for each event that begins, renews or ends a liking. `before` does not yet hold `events`."""
    if not len(events.user):
        return np.empty(0, OBSERVATION)
    if not 0 <= events.user.min() <= events.user.max() < len(before):
        raise IndexError("an event's user is not a row of these histories")
    order = np.lexsort((events.time, events.user.astype(np.int64) << 32 | events.item))
    by_item = events.take(order)
    states = _states(*before.arrays, *by_item[:4])
    order = np.lexsort((by_item.time, by_item.user))
    return _observe(*before.arrays, *by_item.take(order)[:4], *(column[order] for column in states))


def in_time_order(observations: NDArray[np.void]) -> NDArray[np.void]:
    """The one order to count in. Which followers keep their place in a crowded row depends on it."""
    if _is_in_time_order(read_only(observations)):
        return observations
    return observations.take(np.lexsort((observations["item"], observations["time"])))


def latest_likes(histories: Histories) -> NDArray[np.int32]:
    """(users, LOOKBACK): each user's liked items, latest first, padded with -1."""
    return _latest_likes(*histories.arrays)


@kernel
def _is_in_time_order(observations: NDArray) -> bool:
    for at in range(1, len(observations)):
        earlier, later = observations[at - 1], observations[at]
        if (earlier["time"], earlier["item"]) > (later["time"], later["item"]):
            return False
    return True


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
        if entry["opinion"] == LIKE and entry["last_liked"] >= times[-1]:
            _insert(items, times, entry["item"], entry["last_liked"])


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
def _states(
    starts: NDArray, entries: NDArray, user: NDArray, item: NDArray, strength: NDArray, time: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """For events sorted by user, item and time: whether the item is liked before and after each, and its old time."""
    was_liked, liked, old_time = (
        np.empty(len(user), np.bool_),
        np.empty(len(user), np.bool_),
        np.empty(len(user), np.int64),
    )
    at, total, last_liked, last_disliked = 0, 0, NEVER, NEVER
    for event in range(len(user)):
        same_user = event > 0 and user[event] == user[event - 1]
        if not (same_user and item[event] == item[event - 1]):
            at, end = at if same_user else starts[user[event]], starts[user[event] + 1]
            while at < end and entries[at]["item"] < item[event]:
                at += 1
            total, last_liked, last_disliked = 0, NEVER, NEVER
            if at < end and entries[at]["item"] == item[event]:
                entry = entries[at]
                total, last_liked, last_disliked = entry["strength"], entry["last_liked"], entry["last_disliked"]
        was_liked[event], old_time[event] = opinion_of(total, last_liked, last_disliked) == LIKE, last_liked
        total += strength[event]
        if strength[event] > 0:
            last_liked = max(last_liked, time[event])
        elif strength[event] < 0:
            last_disliked = max(last_disliked, time[event])
        liked[event] = opinion_of(total, last_liked, last_disliked) == LIKE
    return was_liked, liked, old_time


@kernel
def _observe(
    starts: NDArray,
    entries: NDArray,
    user: NDArray,
    item: NDArray,
    strength: NDArray,
    time: NDArray,
    were_liked: NDArray,
    are_liked: NDArray,
    old_time: NDArray,
) -> NDArray:
    """Events are sorted by user and time."""
    observations = np.empty(len(user), OBSERVATION)
    latest, latest_times = np.empty(LOOKBACK, np.int32), np.empty(LOOKBACK, np.int64)
    earlier, earlier_times = latest.copy(), latest_times.copy()
    filled, newest = 0, NEVER
    for event in range(len(user)):
        new_user = event == 0 or user[event] != user[event - 1]
        if new_user:
            row, newest = entries[starts[user[event]] : starts[user[event] + 1]], NEVER
            _find_latest(row, latest, latest_times)
            for entry in row:
                newest = max(newest, entry["last_liked"])
        if new_user or time[event] != time[event - 1]:  # items of one basket do not follow each other
            for place in range(LOOKBACK):
                earlier[place], earlier_times[place] = latest[place], latest_times[place]

        was_liked, liked = were_liked[event], are_liked[event]
        last_liked = max(old_time[event], time[event]) if strength[event] > 0 else old_time[event]
        displaced, newest = min(newest, last_liked), max(newest, last_liked)
        if liked == was_liked and (not liked or last_liked == old_time[event]):
            continue
        seen = observations[filled]
        filled += 1
        seen["item"], seen["time"], seen["liked"] = item[event], last_liked, liked
        seen["old_time"], seen["was_liked"], seen["displaced"] = old_time[event], was_liked, displaced
        follows, count = seen["follows"], 0
        follows[:] = -1
        for place in range(LOOKBACK if liked and strength[event] > 0 else 0):
            if earlier[place] != item[event] and NEVER < earlier_times[place] < time[event]:
                follows[count] = earlier[place]
                count += 1

        _remove(latest, latest_times, item[event])
        if liked:
            _insert(latest, latest_times, item[event], last_liked)
    return observations[:filled]
