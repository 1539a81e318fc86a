"""The items worth scoring for each user, with the signals that depend on the user."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.histories import Histories
from streamrec.history.observations import LOOKBACK
from streamrec.ranking.blend import FOLD_IN, FOLLOWERS, PERSONAL, Candidates
from streamrec.signals.als.factors import Factors
from streamrec.signals.snapshot import Trend
from streamrec.signals.transitions.counts import KEPT

# For each of a user's latest likes: its weight, and how many of its followers count.
STEP_WEIGHTS = (0.5 * np.arange(1, LOOKBACK + 1) ** -1.5).astype(np.float32)
STEP_FOLLOWERS = np.array([KEPT, 30, 20, 15, 10, 10, 5, 5, 5, 5])
_SPARE_TRENDING = 20


def gather(
    excluded: Histories,
    latest: NDArray[np.int32],
    user_factors: NDArray[np.float32] | None,
    suggested: NDArray[np.int32],
    factors: Factors,
    trend: Trend,
    k: int,
    unavailable: NDArray[np.bool_],
) -> Candidates:
    """The union of the trend's leaders, the followers of each user's `latest` likes and fold-in's `suggested` items.

    Leaders come first, so the trend breaks ties. Without `user_factors`, the users' factors, fold-in's signal is 0.
    """
    trending = k + _SPARE_TRENDING
    room = len(excluded) * (trending + suggested.shape[1] + STEP_FOLLOWERS.sum())
    starts, items = np.zeros(len(excluded) + 1, np.int64), np.empty(room, np.int32)
    found = Candidates(starts, items, np.empty((PERSONAL, room), np.float32))
    slots = np.zeros(max(trend.log_counts.shape[1], len(factors.row_of_key)), np.int32)
    sources = trend.leaders, trending, latest, *trend.followers, STEP_WEIGHTS, STEP_FOLLOWERS, suggested
    _gather(excluded.starts, excluded.entries, unavailable, *sources, slots, *found)
    if user_factors is not None:
        _score(user_factors, factors.row_of_key, factors.padded_items, starts, items, found.signals[FOLD_IN])
    return found


@kernel
def _gather(
    excluded_starts: NDArray,
    excluded: NDArray,
    unavailable: NDArray,
    leaders: NDArray,
    trending: int,
    latest: NDArray,
    follower_starts: NDArray,
    followers: NDArray,
    shares: NDArray,
    support: NDArray,
    step_weights: NDArray,
    step_followers: NDArray,
    suggested: NDArray,
    slots: NDArray,
    starts: NDArray,
    items: NDArray,
    signals: NDArray,
) -> None:
    # slots[item] is 1 + its place in `items`, or -1 - user where barred, so it needs no clearing between users.
    filled = 0
    for user in range(len(latest)):
        first, off_limits = filled, -1 - user
        for entry in excluded[excluded_starts[user] : excluded_starts[user + 1]]:
            if entry["item"] < len(slots):
                slots[entry["item"]] = off_limits

        for item in leaders:
            if slots[item] != off_limits and not (item < len(unavailable) and unavailable[item]):
                items[filled], signals[FOLD_IN, filled], signals[FOLLOWERS, filled] = item, 0, 0
                slots[item] = filled = filled + 1
                if filled - first == trending:
                    break

        for step in range(latest.shape[1]):
            liked = latest[user, step]
            if not 0 <= liked < len(support):
                continue
            weight, start = step_weights[step] * support[liked], follower_starts[liked]
            for at in range(start, min(follower_starts[liked + 1], start + step_followers[step])):
                item, share = np.uint32(followers[np.uint64(at)]), weight * shares[np.uint64(at)]
                slot = slots[item]
                if slot > first:
                    signals[FOLLOWERS, np.uint32(slot - 1)] += share
                elif slot != off_limits and not (item < len(unavailable) and unavailable[item]):
                    place = np.uint64(filled)
                    items[place], signals[FOLD_IN, place], signals[FOLLOWERS, place] = item, 0, share
                    slots[item] = filled = filled + 1

        for key in suggested[user]:
            if key >= 0 and slots[key] <= first:
                items[filled], signals[FOLD_IN, filled], signals[FOLLOWERS, filled] = key, 0, 0
                slots[key] = filled = filled + 1
        starts[user + 1] = filled


@kernel
def _score(
    user_factors: NDArray, row_of_key: NDArray, matrix: NDArray, starts: NDArray, items: NDArray, signal: NDArray
) -> None:
    """max(score, 0) over the user's best score. An item newer than the model keeps 0."""
    for user in range(len(user_factors)):
        best = np.float32(0)
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            row = row_of_key[np.uint32(items[at])] if items[at] < len(row_of_key) else -1
            if row >= 0:
                score = np.float32(0)
                for column in range(np.uint64(user_factors.shape[1])):
                    score += user_factors[np.uint64(user), column] * matrix[np.uint32(row), column]
                signal[at] = max(score, np.float32(0))
                best = max(best, score)
        if best > 0:
            scale = 1 / np.float64(best)
            for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                signal[at] *= scale
