"""The signal `repeats`: how often the user has come back to an item, over the most for any of their items."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.entry import LIKE
from streamrec.signals.protocol import Batch, Candidates, Column, Proposals, Signal

_SPARE_CANDIDATES = 20


class Repeats(Signal):
    name, columns, needs_repeats = "repeats", (Column("repeats", weight=3.0, softness=0.3),), True

    def candidates(self, batch: Batch) -> Proposals:
        starts, items, votes = _most_repeated(*batch.histories.arrays)
        return Proposals(starts[:-1], starts[1:], items, batch.list_length + _SPARE_CANDIDATES, votes)

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return candidates.votes[None]

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        return (batch.histories.row(0)["item"] == items[:, None]).astype(np.float64)


@kernel
def _most_repeated(starts: NDArray, entries: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each user's liked items that have several events, the most first."""
    ends, filled = np.zeros(len(starts), np.int64), 0
    items, votes = np.empty(starts[-1] - starts[0], np.int32), np.empty(starts[-1] - starts[0], np.float32)
    for user in range(len(starts) - 1):
        first = filled
        for entry in entries[starts[user] : starts[user + 1]]:
            if entry["opinion"] == LIKE and entry["count"] > 1:
                items[filled], votes[filled] = entry["item"], entry["count"] - 1
                filled += 1
        if filled > first:
            order = first + np.argsort(-votes[first:filled], kind="mergesort")
            items[first:filled], votes[first:filled] = items[order], votes[order] / (votes[order[0]] + 1)
        ends[user + 1] = filled
    return ends, items[:filled], votes[:filled]
