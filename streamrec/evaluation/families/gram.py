"""Co-occurrence counts among the most liked items, from which EASE and SLIM learn."""

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.families.data import Interactions
from streamrec.evaluation.families.family import Shape, Trial

# The table grows with the square of this, and EASE's time with its cube.
MOST_ITEMS = 10_000
_BLOCK = 512


def gram(data: Interactions) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the (n,) most liked items, most liked first, and the (n, n) matrix AᵀA over them."""
    popularity = data.popularity
    kept = np.argsort(-popularity, kind="stable")[: min(MOST_ITEMS, np.count_nonzero(popularity))]
    likes = data.likes[:, kept]
    by_item, counts = likes.T.tocsr(), np.empty((len(kept), len(kept)), np.float32)
    for start in range(0, len(kept), _BLOCK):
        (by_item[start : start + _BLOCK] @ likes).toarray(out=counts[start : start + _BLOCK])
    return kept, counts


def gram_bytes(shape: Shape, trial: Trial) -> int:
    """Estimate the peak memory of `gram`, in bytes."""
    kept = min(shape.items, MOST_ITEMS)
    return 4 * kept * (kept + 4 * _BLOCK)
