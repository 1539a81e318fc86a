"""The bytes that a history is stored as. Postgres's work grows with them, so they are a fifth of the entries' size.

After the format number come variable-length integers: the number of entries, and then for each entry its count, key,
strength, time and latest type, with keys and times as differences. That is all there is to know of a single event.
Any other entry goes on with its remaining fields.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.formats import FORMAT, require_format
from streamrec.history.entry import ENTRY, NEVER, RECENT_TYPES, begin, opinion_of
from streamrec.history.histories import Histories

_MOST_BYTES, _LEAST_BYTES = 80, 5  # of one entry


def to_stored(histories: Histories) -> Ragged:
    """A row of bytes for each user."""
    return Ragged(*_encode(*histories.arrays))


def from_stored(blobs: Ragged) -> Histories:
    """The inverse of `to_stored`; an empty blob is an empty history. Raises as `require_format` does."""
    formats = blobs.entries[blobs.starts[:-1][blobs.lengths > 0]]
    if (formats != FORMAT).any():
        require_format(int(formats[formats != FORMAT].max()), "history")
    starts = _starts(*blobs.arrays)
    entries = np.empty(starts[-1], ENTRY)
    _decode(*blobs.arrays, starts, entries)
    return Histories(starts, entries)


@kernel
def _put(data: NDArray, at: int, value: int) -> int:
    """Write a signed integer, seven bits a byte, and return the place after it."""
    number = np.int64(value)
    bits = np.uint64((number << 1) ^ (number >> 63))
    while bits > np.uint64(127):
        data[np.uint64(at)], at, bits = bits | np.uint64(128), at + 1, bits >> np.uint64(7)
    data[np.uint64(at)] = bits
    return at + 1


@kernel
def _get(data: NDArray, at: int, end: int) -> tuple[Any, int]:
    """The integer at `at`, and the place after it. Damaged bytes give wrong numbers, but nothing past `end` is read."""
    bits, shift, more = np.uint64(0), np.uint64(0), True
    while more and at < end:
        byte = np.uint64(data[np.uint64(at)])
        bits |= (byte & np.uint64(127)) << (shift & np.uint64(63))
        at, shift, more = at + 1, shift + np.uint64(7), bool(byte > np.uint64(127))
    return np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1)), at


@kernel
def _encode(starts: NDArray, entries: NDArray) -> tuple[NDArray, NDArray]:
    ends, at = np.zeros(len(starts), np.int64), 0
    data = np.empty(6 * len(starts) + _MOST_BYTES * (starts[-1] - starts[0]), np.uint8)
    for user in range(len(starts) - 1):
        data[at] = FORMAT
        at, item, time = _put(data, at + 1, starts[user + 1] - starts[user]), 0, 0
        for entry in entries[starts[user] : starts[user + 1]]:
            at = _put(data, _put(data, at, entry["count"]), entry["item"] - item)
            at = _put(data, _put(data, at, entry["strength"]), entry["last_seen"] - time)
            at, item, time = _put(data, at, entry["recent_types"][0]), entry["item"], entry["last_seen"]
            if entry["count"] != 1:
                for last in (entry["last_liked"], entry["last_disliked"]):
                    at = _put(data, at, -1 if last == NEVER else time - last)
                at = _put(
                    data, _put(data, at, entry["types"]), np.int64(entry["recent_times"][0]) - entry["first_seen"]
                )
                for place in range(1, RECENT_TYPES):
                    at = _put(data, _put(data, at, entry["recent_times"][place]), entry["recent_types"][place])
        ends[user + 1] = at
    return ends, data[:at]


@kernel
def _starts(ends: NDArray, data: NDArray) -> NDArray:
    starts = np.zeros(len(ends), np.int64)
    for user in range(len(ends) - 1):
        length = _get(data, ends[user] + 1, ends[user + 1])[0]
        starts[user + 1] = starts[user] + max(0, min(length, (ends[user + 1] - ends[user]) // _LEAST_BYTES))
    return starts


@kernel
def _decode(ends: NDArray, data: NDArray, starts: NDArray, entries: NDArray) -> None:
    for user in range(len(ends) - 1):
        end, item, time = ends[user + 1], 0, 0
        at = _get(data, ends[user] + 1, end)[1]
        for entry in entries[starts[user] : starts[user + 1]]:
            count, at = _get(data, at, end)
            item_step, at = _get(data, at, end)
            strength, at = _get(data, at, end)
            time_step, at = _get(data, at, end)
            kind, at = _get(data, at, end)
            item, time = (item + item_step) & 0x7FFFFFFF, time + time_step
            begin(entry, item, strength, time, kind & 0xFF)
            if count != 1:
                liked, at = _get(data, at, end)
                disliked, at = _get(data, at, end)
                entry["types"], at = _get(data, at, end)
                age, at = _get(data, at, end)
                entry["count"], entry["first_seen"] = count, entry["first_seen"] - age
                entry["last_liked"] = NEVER if liked < 0 else time - liked
                entry["last_disliked"] = NEVER if disliked < 0 else time - disliked
                entry["opinion"] = opinion_of(strength, entry["last_liked"], entry["last_disliked"])
                for place in range(1, RECENT_TYPES):
                    entry["recent_times"][place], at = _get(data, at, end)
                    entry["recent_types"][place], at = _get(data, at, end)
