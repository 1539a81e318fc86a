"""When a user has been active, as far as their history tells: it keeps the latest time of each item."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.entry import NEVER, SECOND
from streamrec.history.histories import Histories

AWAY_AFTER = 30 * 60 * SECOND  # without an event, after which a user's visit is taken to be over
_TIMES = 24  # the latest distinct ones, which are searched for the visit's start

# Times are in µs.
ACTIVITY = np.dtype(
    [
        ("first", "<i8"),
        ("last", "<i8"),
        ("gap", "<i8"),  # from the time before to `last`; 0 if there is none
        ("left", "<i8"),  # the end of the latest visit that is over, or NEVER
        ("pause", "<i8"),  # between the latest two visits; 0 if there is one
        ("steps", "<i8"),  # distinct times in the latest visit
        ("basket", "<i8"),  # items at `last`
        ("events", "<i8"),
        ("most", "<i8"),  # events on one item
    ]
)


def activity(histories: Histories, now: NDArray[np.int64]) -> NDArray[np.void]:
    """An ACTIVITY record for each user, as of their `now`."""
    records = np.zeros(len(histories), ACTIVITY)
    _summarise(*histories.arrays, now, records)
    return records


@kernel
def _summarise(starts: NDArray, entries: NDArray, now: NDArray, records: NDArray) -> None:
    times = np.empty(_TIMES + 1, np.int64)  # falling
    for user, record in enumerate(records):
        record["first"], record["last"], record["left"], held = now[user], now[user], NEVER, 0
        for entry in entries[starts[user] : starts[user + 1]][::-1]:  # higher keys tend to be later
            time, place = entry["last_seen"], held
            record["first"] = min(record["first"], np.int64(entry["first_seen"]) * SECOND)
            record["events"], record["most"] = record["events"] + entry["count"], max(record["most"], entry["count"])
            while place > 0 and times[place - 1] < time:
                place -= 1
            if place == 0 or times[place - 1] != time:
                for later in range(held, place, -1):
                    times[later] = times[later - 1]
                times[place], held = time, min(held + 1, _TIMES)
                record["basket"] *= place > 0
            record["basket"] += time == times[0]
        if not held:
            continue
        steps = 1
        while steps < held and times[steps - 1] - times[steps] <= AWAY_AFTER:
            steps += 1
        record["last"], record["steps"], record["gap"] = times[0], steps, times[0] - times[min(1, held - 1)]
        if steps < held:
            record["left"], record["pause"] = times[steps], times[steps - 1] - times[steps]
        if now[user] - times[0] >= AWAY_AFTER:
            record["left"] = times[0]
