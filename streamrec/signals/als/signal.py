"""The signal `fold_in`: the factor model's score, at least 0, over the best among the user's candidates."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.simd import as_rows, dot, load, padded
from streamrec.signals.protocol import Batch, Candidates, Column, Input, Proposals, Signal

FOLD_IN = "fold_in"


class FoldIn(Signal):
    name, columns = FOLD_IN, (Column(FOLD_IN, weight=2.0, softness=0.2),)
    needs, item_inputs = FOLD_IN, (Input("score", 0.02), Input("over_the_best", 0.5))

    def candidates(self, batch: Batch) -> Proposals | None:
        """The model's own best items, where tuning found them worth their cost or no trend offers any."""
        if batch.fold_in_candidates or not batch.trend.log_counts.size:
            return Proposals.by_row(batch.top(max(batch.fold_in_candidates, batch.list_length)))
        return Proposals.by_row(batch.top(0)) if batch.cold else None

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return _over_the_best(candidates.starts, model_scores(batch, candidates))[None]

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        scores = np.tile(model_scores(batch, shortlist), (2, 1))
        _over_the_best(shortlist.starts, scores[1])
        return scores

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        entries = batch.histories.row(0)
        vectors = batch.factors.vectors(items) + (batch.cold.vectors(items) if batch.cold else 0)
        return batch.factors.contributions(entries, vectors, batch.recency.reference_weights(entries))


def model_scores(batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
    """For each candidate, its factor times its user's. An item that has no factor scores 0."""
    scores, users = np.zeros(len(candidates.items), np.float32), as_rows(padded(batch.user_factors))
    for factors in filter(None, (batch.factors, batch.cold)):
        _multiply(users, factors.row_of_key, as_rows(factors.padded_items), *candidates[:2], scores)
    return scores


@kernel
def _multiply(
    user_factors: NDArray, row_of_key: NDArray, matrix: NDArray, starts: NDArray, items: NDArray, scores: NDArray
) -> None:
    for user in range(len(user_factors)):
        own = load(user_factors, user)
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            row = row_of_key[np.uint32(items[at])] if items[at] < len(row_of_key) else -1
            if row >= 0:
                scores[at] = dot(own, load(matrix, row))


@kernel
def _over_the_best(starts: NDArray, scores: NDArray) -> NDArray:
    for user in range(len(starts) - 1):
        own, best = range(np.uint64(starts[user]), np.uint64(starts[user + 1])), np.float32(0)
        for at in own:
            best = max(best, scores[at])
        scale = 1 / np.float64(best) if best > 0 else 0.0
        for at in own:
            scores[at] = max(scores[at], np.float32(0)) * scale
    return scores
