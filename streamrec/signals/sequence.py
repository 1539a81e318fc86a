"""The signal `sequence`: more of the transitions than their sum, for the learned scorer."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.observations import LOOKBACK
from streamrec.signals.protocol import Batch, Candidates, Input, Signal
from streamrec.signals.snapshot import HalfLives
from streamrec.signals.transitions.counts import NO_TRANSITIONS, Shape, TransitionCounts, Transitions
from streamrec.signals.transitions.signal import FOLLOWERS

_SHARE = 0.002
_PRIOR_USERS = 10  # at which a row's shares are half trusted
_ONWARD = 3  # of the latest like's next items, whose own next ones count


class Sequence(Signal):
    name = "sequence"
    item_inputs = (
        Input("after_last", _SHARE),  # its share of the followers of the latest like
        Input("after_second", _SHARE),
        Input("after_earlier", _SHARE),
        Input("following", 1),  # how many of the latest likes it follows
        Input("rank_after_last", 0.02),  # 1 over its place among those followers that are on the shortlist
        Input("next", _SHARE),  # its share of what came straight after the latest like
        Input("next_of_second", _SHARE),
        Input("next_of_next", _SHARE),
        Input("before_last", _SHARE),  # the latest like's share of this item's followers
        Input("before_earlier", _SHARE),
        Input("lift_of_last", 0.3),  # its share of the latest like's followers, over its share of the slow trend
        Input("lift_of_earlier", 0.3),
    )
    user_inputs = (
        Input("evidence", 0.5),  # about how many users have gone on from the latest like
        Input("next_evidence", 0.5),
        Input("best_next", 0.05),
        Input("followed", 0.01),  # how well the likes before it foretold the latest
    )

    def counter(self, half_lives: HalfLives) -> TransitionCounts:
        return TransitionCounts(half_lives.fast, Shape(lookback=1, buckets=4, kept=20))

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        return self._described(batch.latest, batch, shortlist)

    def describe_users(self, batch: Batch) -> NDArray[np.float32]:
        return _of_users(batch.latest, *self._tables(batch))

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        terms, latest = Signal.explain(self, batch, items), batch.latest[0]
        listed, liked = Candidates.of_one_user(items), latest[latest >= 0]
        for item, entry in zip(liked, np.searchsorted(batch.histories.row(0)["item"], liked), strict=True):
            alone = self._described(np.where(latest == item, latest, -1)[None], batch, listed)
            terms[:, entry] = alone[[each.softness == _SHARE for each in self.item_inputs]].sum(axis=0)
        return terms

    def _described(self, latest: NDArray[np.int32], batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        (followers, following), (starts, items, _) = self._tables(batch), shortlist
        out = np.empty((len(self.item_inputs), len(items)), np.float32)
        expected = batch.trend.slow_shares.take(items, mode="clip")
        _after(latest, starts, items, *followers, expected, out[:5], out[10:])
        _straight_after(latest, starts, items, *following, out[5:8])
        _before(latest, starts, items, *followers, out[8:10])
        return out

    def _tables(self, batch: Batch) -> tuple[Transitions, Transitions]:
        followers, following = (batch.trend.counted.get(name, NO_TRANSITIONS) for name in (FOLLOWERS, self.name))
        return Transitions(**followers), Transitions(**following)


# The kernels take a table as its four arrays, which costs far less than a tuple of them.


@kernel
def _span(rows: NDArray, item: int) -> tuple[np.uint64, np.uint64]:
    """Where an item's followers begin and end."""
    row = np.uint64(item if 0 <= item < len(rows) - 1 else 0)
    return np.uint64(rows[row]), np.uint64(rows[row + np.uint64(0 <= item < len(rows) - 1)])


@kernel
def _scratch(keys: int, inputs: int, starts: NDArray) -> tuple[NDArray, NDArray]:
    """Slots for `_mark`, and sums for the longest shortlist."""
    width = np.diff(starts).max() + 1 if len(starts) > 1 else 0
    return np.zeros(keys, np.uint32), np.empty((inputs, width), np.float32)


@kernel
def _mark(slots: NDArray, items: NDArray, first: int, stop: int, listed: bool) -> None:
    """Give each of these items its place among them, from 1, or take it back."""
    for at in range(first, stop):
        if items[at] < len(slots):
            slots[np.uint32(items[at])] = (at - first + 1) * listed


@kernel
def _after(
    latest: NDArray,
    starts: NDArray,
    items: NDArray,
    rows: NDArray,
    followers: NDArray,
    shares: NDArray,
    support: NDArray,
    expected: NDArray,
    out: NDArray,
    lifts: NDArray,
) -> None:
    """Fill in the first five inputs, and the two lifts."""
    # Followers that are not on the shortlist add to column 0, which saves a branch that cannot be predicted.
    slots, sums = _scratch(len(support), 7, starts)
    for user in range(len(latest)):
        first, stop, trust_of_last, trust_of_earlier = starts[user], starts[user + 1], np.float64(0), np.float64(0)
        _mark(slots, items, first, stop, True)
        sums[:, : stop - first + 1] = 0
        for step in range(LOOKBACK):
            (begin, end), listed = _span(rows, latest[user, step]), np.float32(0)
            if not 0 <= latest[user, step] < len(support):
                continue
            users = _count(support[latest[user, step]])
            weight, trust = (
                support[latest[user, step]] / np.float32(max(step - 1, 1)),
                np.float32(users / (users + _PRIOR_USERS)),
            )
            own_row, lift_row = np.uint64(min(step, 2)), np.uint64(5 + min(step, 1))
            trust_of_last, trust_of_earlier = trust_of_last + trust * (step == 0), trust_of_earlier + trust * (step > 0)
            for pair in range(begin, end):
                slot = slots[np.uint32(followers[pair])]
                sums[own_row, slot] += weight * shares[pair]
                sums[lift_row, slot] += trust * shares[pair]
                sums[3, slot] += np.float32(1)
                if step == 0:
                    listed += np.float32(slot > 0)
                    sums[4, slot] = listed
        _mark(slots, items, first, stop, False)
        count, offset = np.uint64(stop - first), np.uint64(first)
        rest, mean = np.float32(1 - trust_of_last), np.float32(1 / (trust_of_earlier + 0.5))
        for row in range(4):
            for at in range(count):
                out[row, offset + at] = sums[row, at + np.uint64(1)]
        for at in range(count):
            place, per_expected = sums[4, at + np.uint64(1)], np.float32(1) / expected[offset + at]
            out[4, offset + at] = np.float32(place > 0) / max(place, np.float32(1))
            lifts[0, offset + at] = sums[5, at + np.uint64(1)] * per_expected + rest
            lifts[1, offset + at] = (sums[6, at + np.uint64(1)] * per_expected + np.float32(0.5)) * mean


@kernel
def _straight_after(
    latest: NDArray,
    starts: NDArray,
    items: NDArray,
    rows: NDArray,
    followers: NDArray,
    shares: NDArray,
    support: NDArray,
    out: NDArray,
) -> None:
    """Fill in `next`, `next_of_second` and `next_of_next`."""
    slots, sums = _scratch(len(support), 3, starts)
    for user in range(len(latest)):
        first, stop = starts[user], starts[user + 1]
        _mark(slots, items, first, stop, True)
        sums[:, : stop - first + 1] = 0
        for step in range(2):
            begin, end = _span(rows, latest[user, step])
            for pair in range(begin, end):
                weight = support[latest[user, step]] * shares[pair]
                sums[step, slots[np.uint32(followers[pair])]] = weight
                if step == 0 and pair < begin + np.uint64(_ONWARD):
                    further, further_end = _span(rows, followers[pair])
                    weight *= support[followers[pair]]
                    for onward in range(further, further_end):
                        sums[2, slots[np.uint32(followers[onward])]] += weight * shares[onward]
        _mark(slots, items, first, stop, False)
        for row in range(3):
            for at in range(np.uint64(stop - first)):
                out[row, np.uint64(first) + at] = sums[row, at + np.uint64(1)]


@kernel
def _before(
    latest: NDArray,
    starts: NDArray,
    items: NDArray,
    rows: NDArray,
    followers: NDArray,
    shares: NDArray,
    support: NDArray,
    out: NDArray,
) -> None:
    """Fill in `before_last` and `before_earlier`."""
    for user in range(len(latest)):
        last, second, third = latest[user, 0], latest[user, 1], latest[user, 2]
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            begin, end = _span(rows, items[at])
            weight = support[np.uint32(items[at])] if begin < end else np.float32(0)
            of_last, of_earlier = _shares_of(followers, shares, begin, end, last, second, third)
            out[0, at], out[1, at] = weight * of_last, weight * of_earlier


@kernel
def _shares_of(
    followers: NDArray, shares: NDArray, begin: int, end: int, one: int, other: int, third: int
) -> tuple[np.float32, np.float32]:
    """In one row, the share of `one`, and that of the other two together."""
    # Reading on to a whole number of vectors is faster than a loop's scalar end.
    first, length = int(np.int64(begin)), int(np.int64(end - begin))
    width = min((length + 31) // 32 * 32, len(followers))
    start = min(first, len(followers) - width)
    low, high = np.int32(first - start), np.int32(first + length - start)
    of_one = of_others = np.float32(0)
    for at in range(np.uint64(width)):
        item, share = followers[np.uint64(start) + at], shares[np.uint64(start) + at]
        share = share if (np.int32(at) >= low) & (np.int32(at) < high) else np.float32(0)
        of_one += share if item == one else np.float32(0)
        of_others += share if (item == other) | (item == third) else np.float32(0)
    return of_one, of_others


@kernel
def _of_users(latest: NDArray, followers: Transitions, following: Transitions) -> NDArray:
    out, (rows, items, shares, support), (next_rows, _, next_shares, next_support) = (
        np.zeros((4, len(latest)), np.float32),
        followers,
        following,
    )
    for user in range(len(latest)):
        last = latest[user, 0]
        if 0 <= last < len(support):
            out[0, user] = _count(support[last])
        begin, end = _span(next_rows, last)
        if begin < end:
            out[1, user], out[2, user] = _count(next_support[last]), next_shares[begin] * next_support[last]
        for step in range(1, 3):
            begin, end = _span(rows, latest[user, step])
            if begin < end:  # less one user's share, since the user's own step may have been counted
                weight = support[latest[user, step]]
                out[3, user] += (
                    max(weight * _shares_of(items, shares, begin, end, last, last, last)[0] - (1 - weight), 0) / step
                )
    return out


@kernel
def _count(support: float) -> float:
    return support / (1.0001 - support)
