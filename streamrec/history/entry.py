"""A history's entry: all that is kept of one user's events on one item.

Each field is a sum, a minimum, a maximum or a union, so an entry does not depend on the order of its events.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel

SECOND = 1_000_000
NEVER = np.iinfo(np.int64).min  # as a time in µs
STRENGTH_UNIT = 1000  # strengths are integers, since a sum of floats would depend on its order
LIKE, DISLIKE = 1, -1
RECENT_TYPES = 3
HIDE = 31  # the code of the type `hide`
_LAST_TYPE = 30  # later types share this code

ENTRY = np.dtype(
    [
        ("item", "<i4"),
        ("count", "<u4"),  # of events
        ("strength", "<i8"),  # their sum, in 1/STRENGTH_UNIT
        ("last_seen", "<i8"),  # µs: the latest event
        ("last_liked", "<i8"),  # µs: the latest of positive strength, or NEVER
        ("last_disliked", "<i8"),  # µs: the latest of negative strength, or NEVER
        ("first_seen", "<u4"),  # seconds
        ("types", "<u4"),  # a bit for each type's code
        ("recent_times", "<u4", (RECENT_TYPES,)),  # seconds: the latest event of each of `recent_types`; 0 for none
        ("recent_types", "u1", (RECENT_TYPES,)),  # the codes of the types seen last, latest first
        ("opinion", "i1"),  # LIKE, DISLIKE or 0, which follows from the fields above
    ]
)


def type_codes(event_types: Sequence[str]) -> NDArray[np.int16]:
    """The code that entries have for each of these types, which the log knows by their positions."""
    return np.array([HIDE if kind == "hide" else min(at, _LAST_TYPE) for at, kind in enumerate(event_types)], np.int16)


def model_strengths(entries: NDArray[np.void]) -> NDArray[np.int64]:
    """`model_strength` of each entry."""
    return np.where(
        entries["opinion"] * entries["strength"] > 0, entries["strength"], entries["opinion"] * np.int64(STRENGTH_UNIT)
    )


@kernel
def model_strength(entry: np.void) -> int:
    """The strength that the factor model sees. A dislike that follows greater likes counts as one of unit strength."""
    return entry["strength"] if entry["opinion"] * entry["strength"] > 0 else entry["opinion"] * STRENGTH_UNIT


@kernel
def opinion_of(strength: int, last_liked: int, last_disliked: int) -> int:
    """DISLIKE if the strengths sum below 0, or the latest non-zero one is negative. A dislike wins a tie in time."""
    if strength < 0 or (last_disliked != NEVER and last_disliked >= last_liked):
        return DISLIKE
    return LIKE if strength > 0 else 0


@kernel
def begin(entry: np.void, item: int, strength: int, time: int, kind: int) -> None:
    """Overwrite `entry` with that of one event. `time` is in µs, and `kind` is its type's code."""
    second, kind = _second(time), min(kind, HIDE)
    entry["item"], entry["count"], entry["strength"], entry["types"] = item, 1, strength, 1 << kind
    entry["first_seen"], entry["last_seen"], entry["opinion"] = second, time, np.sign(strength)
    entry["last_liked"], entry["last_disliked"] = time if strength > 0 else NEVER, time if strength < 0 else NEVER
    times, kinds = entry["recent_times"], entry["recent_types"]
    for place in range(RECENT_TYPES):
        times[place], kinds[place] = (0, 0) if place else (second, kind)


@kernel
def add(entry: np.void, strength: int, time: int, kind: int) -> None:
    """Add one more event to `entry`."""
    second, kind = _second(time), min(kind, HIDE)
    entry["count"] += 1
    entry["strength"] += strength
    entry["types"] |= 1 << kind
    entry["first_seen"], entry["last_seen"] = min(entry["first_seen"], second), max(entry["last_seen"], time)
    if strength > 0:
        entry["last_liked"] = max(entry["last_liked"], time)
    elif strength < 0:
        entry["last_disliked"] = max(entry["last_disliked"], time)
    entry["opinion"] = opinion_of(entry["strength"], entry["last_liked"], entry["last_disliked"])

    # Insertion sort: the event takes the place of its own type's last, or else of the least recent type.
    times, kinds, place = entry["recent_times"], entry["recent_types"], 0
    while place < RECENT_TYPES - 1 and times[place] and kinds[place] != kind:
        place += 1
    while place >= 0 and (second, kind) > (np.int64(times[place]), np.int64(kinds[place])):
        if place and (second, kind) > (np.int64(times[place - 1]), np.int64(kinds[place - 1])):
            times[place], kinds[place] = times[place - 1], kinds[place - 1]
        else:
            times[place], kinds[place] = second, kind
        place -= 1


@kernel
def _second(time: int) -> int:
    return min(max(time // SECOND, 1), 0xFFFFFFFF)
