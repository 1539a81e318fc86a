"""Users' histories as the sparse matrix of confidences that the solver reads."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.history.entry import STRENGTH_UNIT, model_strength
from streamrec.history.histories import Histories
from streamrec.signals.als.params import AlsParams

UNWEIGHTED = np.empty(0, np.float32)


class Interactions(NamedTuple):
    """Compressed rows, without skips and without items that the model lacks."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    boosts: NDArray[np.float32]  # c − 1, negated for a dislike
    weights: NDArray[np.float32] = UNWEIGHTED

    @classmethod
    def of(
        cls, histories: Histories, row_of_key: NDArray[np.int32], als_params: AlsParams, weights: NDArray | None = None
    ) -> Interactions:
        """`row_of_key` maps item keys to columns, or -1. `weights` has one recency weight for each entry."""
        if weights is not None and weights.shape != histories.entries.shape:
            raise ValueError(f"{len(weights)} weights do not fit {len(histories.entries)} entries")
        given = read_only(UNWEIGHTED if weights is None else weights, np.float32)
        alpha, linear = float(als_params.alpha), als_params.confidence == "linear"
        return cls(*_encode(*histories.arrays, given, read_only(row_of_key), alpha, linear))

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    def between(self, start: int, stop: int) -> Interactions:
        """A view of some rows."""
        return self._replace(starts=self.starts[start : stop + 1])

    def without_empty_rows(self) -> Interactions:
        return self._replace(starts=self.starts[np.diff(self.starts, prepend=-1) > 0])

    def transposed(self, columns: int) -> Interactions:
        """The same matrix by column, without weights."""
        return Interactions(*_transpose(*(read_only(part) for part in self[:3]), columns))


def rated_keys(histories: Histories) -> NDArray[np.int32]:
    """In rising order, the items that somebody liked or disliked."""
    rated = np.zeros(int(histories.entries["item"].max(initial=-1)) + 1, np.bool_)
    _mark_rated(read_only(histories.entries), rated)
    return np.flatnonzero(rated).astype(np.int32)


def positions_of(keys: NDArray[np.int32]) -> NDArray[np.int32]:
    """The inverse of `keys`: indexed by key, and -1 for a key that is not there."""
    positions = np.full(int(keys.max(initial=-1)) + 1, -1, np.int32)
    positions[keys] = np.arange(len(keys))
    return positions


@kernel
def _mark_rated(entries: NDArray, rated: NDArray) -> None:
    for entry in entries:
        if entry["opinion"]:
            rated[entry["item"]] = True


@kernel
def _encode(
    starts: NDArray, entries: NDArray, weights: NDArray, row_of_key: NDArray, alpha: float, linear: bool
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    size = starts[-1] - starts[0]
    kept_starts = np.empty(len(starts), np.int64)
    columns, boosts = np.empty(size, np.int32), np.empty(size, np.float32)
    kept_weights = np.empty(min(size, len(weights)), np.float32)
    kept = kept_starts[0] = 0
    # Strengths repeat, and a logarithm costs more than the rest of the loop.
    known_strength, known_boost = np.zeros(256, np.int64), np.empty(256, np.float32)
    for user in range(len(starts) - 1):
        for at in range(starts[user], starts[user + 1]):
            key, strength = entries[at]["item"], model_strength(entries[at])
            if strength == 0 or not 0 <= key < len(row_of_key) or row_of_key[key] < 0:
                continue
            slot = (strength >> 3) & 255
            if known_strength[slot] != strength:
                amount = abs(strength / STRENGTH_UNIT)
                known_strength[slot] = strength
                known_boost[slot] = math.copysign(alpha * (amount if linear else math.log1p(amount)), strength)
            columns[kept], boosts[kept] = row_of_key[key], known_boost[slot]
            if len(weights):
                kept_weights[kept] = weights[at]
            kept += 1
        kept_starts[user + 1] = kept
    return kept_starts, columns[:kept], boosts[:kept], kept_weights[:kept]


@kernel
def _transpose(starts: NDArray, columns: NDArray, boosts: NDArray, width: int) -> tuple[NDArray, NDArray, NDArray]:
    # Shifted by one, so that filling a column moves its start to where the next one's belongs.
    new_starts = np.zeros(width + 2, np.int64)
    for column in columns:
        new_starts[column + 2] += 1
    for column in range(width):
        new_starts[column + 2] += new_starts[column + 1]
    rows, new_boosts = np.empty(len(columns), np.int32), np.empty(len(columns), np.float32)
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            to = new_starts[columns[at] + 1]
            new_starts[columns[at] + 1] = to + 1
            rows[to], new_boosts[to] = row, boosts[at]
    return new_starts[:-1], rows, new_boosts
