"""One score from several signals: Σ w·log(1 + signal/ε)."""

from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.settings.ranking import Signal

SIGNALS: tuple[Signal, ...] = get_args(Signal)
FOLD_IN, FOLLOWERS = 0, 1
PERSONAL = 2  # so many signals depend on the user; the rest only on the item


class Blend(NamedTuple):
    weights: tuple[float, ...]  # one for each of SIGNALS
    softness: tuple[float, ...]  # ε

    def lifts(self, signals: NDArray[np.float32], first: int = 0) -> NDArray[np.float32]:
        """Each signal's part of the score. `signals` has a row for each of `SIGNALS[first:]`."""
        weights, softness = np.array(self, np.float32)[:, first:, None]
        return weights * np.log1p(signals / softness)


class Candidates(NamedTuple):
    """User u's candidates are `items[starts[u]:starts[u + 1]]`."""

    starts: NDArray[np.int64]
    items: NDArray[np.int32]
    signals: NDArray[np.float32]  # (PERSONAL, candidates), from 0 to 1


def pick_best(
    candidates: Candidates,
    blends: NDArray[np.float32],
    priors: NDArray[np.float32],
    chosen: NDArray[np.uint8],
    items: NDArray[np.int32],
    scores: NDArray[np.float32],
) -> None:
    """Write each user's best candidates, by the blend `chosen` for them, unless no personal signal counts.

    blends: (blends, 2, signals). priors: (blends, item keys), the item's own part of the score.
    """
    logs = _softened(candidates.starts, candidates.signals, blends, chosen)
    np.log(logs, out=logs)  # NumPy's logarithm is vectorised, and numba's is not
    _pick(candidates.starts, candidates.items, logs, blends, priors, chosen, items, scores)


@kernel
def _softened(starts: NDArray, signals: NDArray, blends: NDArray, chosen: NDArray) -> NDArray:
    softened = np.empty((PERSONAL, starts[-1]), np.float32)
    for user in range(len(chosen)):
        for signal in range(PERSONAL):
            sharpness = np.float32(1) / blends[chosen[user], 1, signal]
            for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                softened[signal, at] = np.float32(1) + signals[signal, at] * sharpness
    return softened


@kernel
def _pick(
    starts: NDArray,
    keys: NDArray,
    logs: NDArray,
    blends: NDArray,
    priors: NDArray,
    chosen: NDArray,
    items: NDArray,
    scores: NDArray,
) -> None:
    k = items.shape[1]
    for user in range(len(chosen)):
        weights, prior = blends[chosen[user], 0], priors[chosen[user]]
        length, worst, personal = 0, np.float32(-np.inf), False
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            lift = weights[FOLD_IN] * logs[FOLD_IN, at] + weights[FOLLOWERS] * logs[FOLLOWERS, at]
            personal |= lift > 0
            score = lift + prior[np.uint32(keys[at])]
            if score <= worst:
                continue
            place = min(length, k - 1)
            length = place + 1
            while place > 0 and scores[user, place - 1] < score:
                items[user, place], scores[user, place] = items[user, place - 1], scores[user, place - 1]
                place -= 1
            items[user, place], scores[user, place] = keys[at], score
            if length == k:
                worst = scores[user, k - 1]
        if not personal:
            items[user], scores[user] = -1, 0
