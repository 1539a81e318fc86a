"""The scorer: a candidate's score is Σ w·log(1 + feature/ε) over the signals' columns."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.signals.protocol import Candidates
from streamrec.signals.registry import columns


class Blend(NamedTuple):
    """One w and one ε for each of `registry.columns()`."""

    weights: tuple[float, ...]
    softness: tuple[float, ...]

    @classmethod
    def default(cls) -> Self:
        return cls(tuple(column.weight for column in columns()), tuple(column.softness for column in columns()))

    def parts(self, features: NDArray[np.float32], which: list[int] | slice = slice(None)) -> NDArray[np.float32]:
        """Each column's part of each score. `features` and the result are (`which` columns, candidates)."""
        weights, softness = np.array(self, np.float32)[:, which, None]
        return weights * np.log1p(features / softness)

    def total(self, features: NDArray[np.float32], which: list[int]) -> NDArray[np.float32]:
        """The sum of `parts`, which does not work out those without a weight."""
        total = np.zeros(features.shape[1], np.float32)
        for row, column in zip(features, which, strict=True):
            if self.weights[column]:
                total += np.float32(self.weights[column]) * np.log(1 + row * np.float32(1 / self.softness[column]))
        return total


def blended_scores(
    candidates: Candidates,
    features: NDArray[np.float32],
    blends: NDArray[np.float32],
    priors: NDArray[np.float32],
    chosen: NDArray[np.uint8],
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Each candidate's score, and for each user whether any personal feature counts.

    features: (personal columns, candidates), which is overwritten. blends: (blends, 2, personal columns), w and ε.
    priors: (blends, item keys), the other columns' part of the score. chosen: each user's blend.
    """
    _soften(candidates.starts, features, blends, chosen)
    np.log(features, out=features)  # NumPy's logarithm is vectorised, and numba's is not
    return _add_up(candidates.starts, candidates.items, features, blends, priors, chosen)


@kernel
def _soften(starts: NDArray, features: NDArray, blends: NDArray, chosen: NDArray) -> None:
    for user in range(len(chosen)):
        for column in range(len(features)):
            sharpness = np.float32(1) / blends[chosen[user], 1, column]
            for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                features[column, at] = np.float32(1) + features[column, at] * sharpness


@kernel
def _add_up(
    starts: NDArray, keys: NDArray, logs: NDArray, blends: NDArray, priors: NDArray, chosen: NDArray
) -> tuple[NDArray, NDArray]:
    scores, personal = np.zeros(len(keys), np.float32), np.zeros(len(chosen), np.bool_)
    for user in range(len(chosen)):
        own = range(np.uint64(starts[user]), np.uint64(starts[user + 1]))
        for column in range(len(logs) - 1, -1, -1):
            weight = blends[chosen[user], 0, column]
            for at in own:
                scores[at] += weight * logs[column, at]
        prior, counts = priors[chosen[user]], False
        for at in own:
            counts |= scores[at] > 0
            scores[at] += prior[np.uint32(min(keys[at], len(prior) - 1))]
        personal[user] = counts
    return scores, personal
