"""The signal `sequence`: more of the transitions than their sum, for the learned scorer."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.observations import LOOKBACK
from streamrec.signals.protocol import Batch, Candidates, Input, Signal
from streamrec.signals.snapshot import HalfLives
from streamrec.signals.transitions.counts import NO_TRANSITIONS, TransitionCounts, Transitions
from streamrec.signals.transitions.signal import FOLLOWERS

_SHARE = 0.002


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
    )
    user_inputs = (
        Input("evidence", 0.5),  # about how many users have gone on from the latest like
        Input("next_evidence", 0.5),
        Input("best_next", 0.05),
        Input("followed", 0.01),  # how well the likes before it foretold the latest
    )

    def counter(self, half_lives: HalfLives) -> TransitionCounts:
        return TransitionCounts(np.sqrt(half_lives.fast * half_lives.slow), lookback=1, buckets=4, kept=20)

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
        _of_items(latest, shortlist.starts, shortlist.items, followers, following, places, out)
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
def _of_items(
    latest: NDArray,
    starts: NDArray,
    items: NDArray,
    followers: Transitions,
    following: Transitions,
    places: NDArray,
    out: NDArray,
) -> None:
    # places[item] is 1 + its place in `items`, so it needs no clearing between users.
    for user in range(len(latest)):
        first, last, second, third = starts[user], latest[user, 0], latest[user, 1], latest[user, 2]
        for at in range(first, starts[user + 1]):
            if items[at] < len(places):
                places[items[at]] = at + 1
            begin, end, support = _row(followers, items[at])
            of_last = of_earlier = np.float32(0)
            for pair in range(begin, end):
                other, share = followers.items[pair], followers.shares[pair]
                of_last += share * np.float32(other == last)
                of_earlier += share * np.float32((other == second) | (other == third))
            out[8, at], out[9, at] = of_last * support, of_earlier * support

        for step in range(LOOKBACK):
            (begin, end, support), listed = _row(followers, latest[user, step]), 0
            for pair in range(begin, end):
                place = places[np.uint32(followers.items[pair])]
                if place > first:
                    listed += 1
                    out[min(step, 2), place - 1] += support * followers.shares[pair] / max(step - 1, 1)
                    out[3, place - 1] += 1
                    out[4, place - 1] += (step == 0) / listed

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
            begin, end, support = _row(followers, latest[user, step])
            for pair in range(begin, end):
                if followers.items[pair] == latest[user, 0]:  # less the user's own, which may have been counted
                    out[3, user] += max(followers.shares[pair] * support - (1 - support) / step, 0)
    return out


@kernel
def _count(support: float) -> float:
    return support / (1.0001 - support)
