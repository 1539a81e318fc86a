"""SLIM (Ning and Karypis 2011): each item as a sparse, non-negative sum of others, by coordinate descent.

An item may draw only on its nearest items by cosine, as in the paper's fsSLIM.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.arrays.jit import in_chunks, kernel
from streamrec.evaluation.families.data import Interactions, arrays
from streamrec.evaluation.families.fitted import ItemToItem
from streamrec.evaluation.families.gram import gram
from streamrec.evaluation.families.neighbours import Neighbours

CANDIDATES = 128


def fit(data: Interactions, l1: float, l2: float) -> ItemToItem:
    """Minimise ½‖aⱼ − Aw‖² + l1·‖w‖₁ + ½·l2·‖w‖² for each item j, with w ≥ 0 and wⱼ = 0."""
    kept, counts = gram(data)
    nearest = Neighbours.of(data.likes[:, kept].T.tocsr(), "cosine").nearest(np.arange(len(kept)), CANDIDATES)
    starts, sources, weights = arrays(nearest.sorted_indices())
    penalties = np.array([l1, l2], np.float32)
    in_chunks(lambda start, stop: _descend(start, stop, counts, starts, sources, penalties, weights), len(kept), 128)
    cells = kept[sources], np.repeat(kept, np.diff(starts))
    matrix = csr_array((weights, cells), shape=(data.shape.items, data.shape.items))
    matrix.eliminate_zeros()
    return ItemToItem(data.likes, matrix)


@kernel
def _descend(
    start: int, stop: int, counts: NDArray, starts: NDArray, sources: NDArray, penalties: NDArray, weights: NDArray
) -> None:
    l1, l2 = penalties
    for item in range(start, stop):
        near, w = sources[starts[item] : starts[item + 1]], weights[starts[item] : starts[item + 1]]
        among, unexplained = np.empty((len(near), len(near)), np.float32), counts[item][near]
        for a in range(len(near)):
            for b in range(len(near)):
                among[a, b] = counts[near[a], near[b]]
        w[:] = 0
        for _ in range(100):
            largest = 0.0
            for a in range(len(near)):
                best = (unexplained[a] + among[a, a] * w[a] - l1) / (among[a, a] + l2)
                change = max(best, np.float32(0)) - w[a]
                if change != 0:
                    w[a] += change
                    largest = max(largest, abs(change))
                    for b in range(len(near)):
                        unexplained[b] -= change * among[a, b]
            if largest < 1e-4:
                break
