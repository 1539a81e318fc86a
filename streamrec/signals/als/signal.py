"""The signal `fold_in`: the factor model's score, at least 0, over the best among the user's candidates."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.signals.protocol import Batch, Candidates, Column, Proposals, Signal

FOLD_IN = "fold_in"


class FoldIn(Signal):
    name, columns = FOLD_IN, (Column(FOLD_IN, weight=2.0, softness=0.2),)

    def candidates(self, batch: Batch) -> Proposals | None:
        """The model's own best items, where tuning found them worth their cost or no trend offers any."""
        if not batch.fold_in_candidates and batch.trend.log_counts.size:
            return None
        count = max(batch.fold_in_candidates, batch.list_length)
        return Proposals.by_row(batch.factors.top(batch.user_factors, count, batch.excluded, batch.unavailable)[0])

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        factors = batch.factors
        return _score(batch.user_factors, factors.row_of_key, factors.padded_items, *candidates[:2])[None]

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        entries = batch.histories.row(0)
        return batch.factors.contributions(entries, items, batch.recency.reference_weights(entries))


@kernel
def _score(user_factors: NDArray, row_of_key: NDArray, matrix: NDArray, starts: NDArray, items: NDArray) -> NDArray:
    """An item that is newer than the model scores 0."""
    feature = np.zeros(len(items), np.float32)
    for user in range(len(user_factors)):
        best = np.float32(0)
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            row = row_of_key[np.uint32(items[at])] if items[at] < len(row_of_key) else -1
            if row >= 0:
                score = np.float32(0)
                for column in range(np.uint64(user_factors.shape[1])):
                    score += user_factors[np.uint64(user), column] * matrix[np.uint32(row), column]
                feature[at] = max(score, np.float32(0))
                best = max(best, score)
        if best > 0:
            scale = 1 / np.float64(best)
            for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                feature[at] *= scale
    return feature
