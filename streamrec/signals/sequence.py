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
_PRIOR_USERS = 10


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
        followers, following = self._tables(batch)
        out = np.zeros((len(self.item_inputs), len(shortlist.items)), np.float32)
        places = np.zeros(max(len(followers.support), len(following.support)), np.int32)
        expected = batch.trend.strength_of(shortlist.items, 2)[1] / batch.trend.slow_total + np.float32(1e-5)
        _of_items(latest, shortlist.starts, shortlist.items, followers, following, expected, places, out)
        return out

    def _tables(self, batch: Batch) -> tuple[Transitions, Transitions]:
        followers, following = (batch.trend.counted.get(name, NO_TRANSITIONS) for name in (FOLLOWERS, self.name))
        return Transitions(**followers), Transitions(**following)


@kernel
def _row(table: Transitions, item: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """Where an item's followers begin and end, and their support."""
    if 0 <= item < len(table.support):
        return np.uint64(table.starts[item]), np.uint64(table.starts[item + 1]), table.support[item]
    return np.uint64(0), np.uint64(0), np.float32(0)


@kernel
def _share(table: Transitions, item: int, one: int, other: int) -> np.float32:
    """That of either of two among an item's followers, times their support."""
    (begin, end, support), total = _row(table, item), np.float32(0)
    for pair in range(begin, end):
        total += table.shares[pair] * np.float32(
            (table.items[pair] == np.int32(one)) | (table.items[pair] == np.int32(other))
        )
    return total * support


@kernel
def _share_of_others(table: Transitions, item: int, follower: int) -> float:
    """Less one user's, since the user's own step may have been counted."""
    return max(_share(table, item, follower, follower) - (1 - _row(table, item)[2]), 0)


@kernel
def _of_items(
    latest: NDArray,
    starts: NDArray,
    items: NDArray,
    followers: Transitions,
    following: Transitions,
    expected: NDArray,
    places: NDArray,
    out: NDArray,
) -> None:
    # places[item] is 1 + its place in `items`, so it needs no clearing between users.
    trusted = np.empty(2)
    for user in range(len(latest)):
        first, last, second, third = starts[user], latest[user, 0], latest[user, 1], latest[user, 2]
        for at in range(first, starts[user + 1]):
            if items[at] < len(places):
                places[items[at]] = at + 1
            out[8, at] = _share(followers, items[at], last, last)
            out[9, at] = _share(followers, items[at], second, third)

        trusted[:] = 0
        for step in range(LOOKBACK):
            (begin, end, support), listed = _row(followers, latest[user, step]), 0
            trust, lift = _count(support) / (_count(support) + _PRIOR_USERS), 10 + min(step, 1)
            trusted[min(step, 1)] += trust
            for pair in range(begin, end):
                place = places[np.uint32(followers.items[pair])]
                if place > first:
                    listed += 1
                    out[min(step, 2), place - 1] += support * followers.shares[pair] / max(step - 1, 1)
                    out[3, place - 1] += 1
                    out[4, place - 1] += (step == 0) / listed
                    out[lift, place - 1] += trust * followers.shares[pair]
        for at in range(first, starts[user + 1]):
            out[10, at] = out[10, at] / expected[at] + 1 - trusted[0]
            out[11, at] = (out[11, at] / expected[at] + 0.5) / (trusted[1] + 0.5)

        for step in range(2):
            begin, end, support = _row(following, latest[user, step])
            for pair in range(begin, end):
                place = places[np.uint32(following.items[pair])]
                if place > first:
                    out[5 + step, place - 1] = support * following.shares[pair]

        begin, end, support = _row(following, last)
        for between in range(begin, min(end, begin + np.uint64(3))):
            further, further_end, further_support = _row(following, following.items[between])
            weight = support * following.shares[between] * further_support
            for pair in range(further, further_end):
                place = places[np.uint32(following.items[pair])]
                if place > first:
                    out[7, place - 1] += weight * following.shares[pair]


@kernel
def _of_users(latest: NDArray, followers: Transitions, following: Transitions) -> NDArray:
    out = np.zeros((4, len(latest)), np.float32)
    for user in range(len(latest)):
        support, (begin, end, next_support) = _row(followers, latest[user, 0])[2], _row(following, latest[user, 0])
        out[0, user], out[1, user] = _count(support), _count(next_support)
        out[2, user] = following.shares[begin] * next_support if begin < end else 0
        for step in range(1, 3):
            out[3, user] += _share_of_others(followers, latest[user, step], latest[user, 0]) / step
    return out


@kernel
def _count(support: float) -> float:
    return support / (1.0001 - support)
