"""Choosing a list from a user's scored items: pins first, then reserves, then the best, all within the caps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.ranking.rules import Rules, by_key

type Counted = tuple[NDArray, NDArray, NDArray, NDArray]  # the fields of `Caps`, and a list's count of each value


class Scored(NamedTuple):
    """User u's distinct eligible items are `items[starts[u]:starts[u + 1]]`."""

    starts: NDArray[np.int64]
    items: NDArray[np.int32]
    scores: NDArray[np.float32]

    def best_first(self) -> Scored:
        """Of equal scores, the earlier stays first."""
        return self.best(len(self.items))

    def best(self, most: int) -> Scored:
        """The start of each row of `best_first`."""
        place_bits = np.uint64(32 - len(self.starts).bit_length())  # a user, a score and a place make one 64-bit key
        keys = _sort_keys(self.starts, self.scores.view(np.uint32), place_bits)
        keys.sort()  # NumPy's sort is vectorised, and numba's is not
        return Scored(*_in_order(keys, self.starts, self.items, self.scores, place_bits, most))


class Arranged(NamedTuple):
    items: NDArray[np.int32]  # (users, k), padded with -1
    scores: NDArray[np.float32]  # (users, k). A pinned item has its neighbour's, so that they never rise
    unmet: NDArray[np.bool_]  # (users, reserves): whether a reserve has fewer items than its count


def arrange(
    found: Scored, rules: Rules, reserved: Sequence[NDArray[np.bool_]], ranked: NDArray[np.int64] | None = None
) -> Arranged:
    """`found` is best first, and `reserved` has an array of `Rules` for each reserve.

    If `ranked` is given, each user's items past that many serve only pins and reserves.
    """
    users, k = len(found.starts) - 1, rules.slot.list_length
    lists = Arranged(np.full((users, k), -1, "i4"), np.zeros((users, k), "f4"), np.zeros((users, len(reserved)), "?"))
    matches = np.array([by_key(mask, found.items) for mask in reserved], "?").reshape(len(reserved), len(found.items))
    wanted = np.array([reserve.count for reserve in rules.slot.reserve], np.int64)
    given = *found, np.diff(found.starts) if ranked is None else ranked, *rules.caps, rules.pins, matches, wanted
    _arrange(*map(read_only, given), np.zeros(len(rules.caps.limits), np.int16), *lists)
    return lists


@kernel
def _sort_keys(starts: NDArray, bits: NDArray, place_bits: np.uint64) -> NDArray:
    keys = np.empty(len(bits), np.uint64)
    for user in range(len(starts) - 1):
        first = np.uint64(starts[user])
        for at in range(first, np.uint64(starts[user + 1])):
            # A float's bits rise with it where it is positive, and fall where it is negative.
            falling = np.uint64(bits[at] if bits[at] > np.uint32(1 << 31) else np.uint32(0x7FFFFFFF) & ~bits[at])
            keys[at] = (np.uint64(user) << np.uint64(32) | falling) << place_bits | (at - first)
    return keys


@kernel
def _in_order(
    keys: NDArray, starts: NDArray, items: NDArray, scores: NDArray, place_bits: np.uint64, most: int
) -> tuple[NDArray, NDArray, NDArray]:
    ends, sorted_items, sorted_scores = np.zeros_like(starts), np.empty_like(items), np.empty_like(scores)
    for user in range(len(starts) - 1):
        first, length = np.uint64(starts[user]), min(starts[user + 1] - starts[user], most)
        for place in range(np.uint64(length)):
            source = first + (keys[first + place] & (np.uint64(1) << place_bits) - np.uint64(1))
            at = np.uint64(ends[user]) + place
            sorted_items[at], sorted_scores[at] = items[source], scores[source]
        ends[user + 1] = ends[user] + length
    return ends, sorted_items[: ends[-1]], sorted_scores[: ends[-1]]


@kernel
def _arrange(
    starts: NDArray,
    items: NDArray,
    scores: NDArray,
    ranked: NDArray,
    cap_starts: NDArray,
    cap_values: NDArray,
    limits: NDArray,
    pins: NDArray,
    matches: NDArray,
    wanted: NDArray,
    counts: NDArray,
    listed: NDArray,
    listed_scores: NDArray,
    unmet: NDArray,
) -> None:
    k, caps = listed.shape[1], (cap_starts, cap_values, limits, counts)
    free, chosen, places = np.ones(len(items), np.bool_), np.empty(k, np.int64), np.empty(k, np.int64)
    for user in range(len(starts) - 1):
        first, end = starts[user], starts[user + 1]
        pinned = length = _take_pins(first, end, items, pins, caps, free, chosen, places)
        for reserve in range(len(wanted)):
            goal = min(k, length + wanted[reserve] - np.count_nonzero(matches[reserve][chosen[:length]]))
            length = _take(first, end, items, matches[reserve], caps, free, chosen, length, goal)
            unmet[user, reserve] = length < goal
        length = _take(first, first + ranked[user], items, free, caps, free, chosen, length, k)
        if len(wanted):
            _sort_by_score(chosen[pinned:length], scores)
        _write(chosen[:length], places[:pinned], items, scores, listed[user], listed_scores[user])
        if len(limits):
            _clear(listed[user, :length], caps)


@kernel
def _take_pins(
    first: int, end: int, items: NDArray, pins: NDArray, caps: Counted, free: NDArray, chosen: NDArray, places: NDArray
) -> int:
    length = 0
    for pin in range(len(pins)):
        for at in range(first, end):
            if items[at] == pins[pin, 0] and _count_in(items[at], caps):
                free[at], chosen[length], places[length] = False, at, pins[pin, 1]
                length += 1
    return length


@kernel
def _take(
    first: int,
    end: int,
    items: NDArray,
    wanted: NDArray,
    caps: Counted,
    free: NDArray,
    chosen: NDArray,
    length: int,
    goal: int,
) -> int:
    """Add the first places that are wanted and within the caps to `chosen`, up to `goal`. Returns its new length."""
    capped = len(caps[2]) > 0
    for at in range(first, end):
        if length >= goal:
            break
        if wanted[at] and free[at] and (not capped or _count_in(items[at], caps)):
            free[at], chosen[length] = False, at
            length += 1
    return length


@kernel
def _count_in(item: int, caps: Counted) -> bool:
    """Count the item towards its caps, unless one is reached."""
    starts, values, limits, counts = caps
    if item >= len(starts) - 1:
        return True
    for at in range(starts[item], starts[item + 1]):
        if counts[values[at]] >= limits[values[at]]:
            return False
    for at in range(starts[item], starts[item + 1]):
        counts[values[at]] += 1
    return True


@kernel
def _clear(listed: NDArray, caps: Counted) -> None:
    starts, values, _, counts = caps
    for item in listed:
        if item < len(starts) - 1:
            for at in range(starts[item], starts[item + 1]):
                counts[values[at]] = 0


@kernel
def _sort_by_score(chosen: NDArray, scores: NDArray) -> None:
    for start in range(1, len(chosen)):
        place, at = start, chosen[start]
        while place > 0 and (scores[at], -at) > (scores[chosen[place - 1]], -chosen[place - 1]):
            chosen[place], place = chosen[place - 1], place - 1
        chosen[place] = at


@kernel
def _write(chosen: NDArray, places: NDArray, items: NDArray, scores: NDArray, listed: NDArray, out: NDArray) -> None:
    """The first of `chosen` are pinned at `places`, or at the end of a list that is too short to reach them."""
    pin, other = 0, len(places)
    for place in range(len(chosen)):
        if pin < len(places) and (places[pin] == place or other == len(chosen)):
            listed[place], out[place] = items[chosen[pin]], scores[chosen[min(other, len(chosen) - 1)]]
            pin += 1
        else:
            listed[place], out[place] = items[chosen[other]], scores[chosen[other]]
            other += 1
