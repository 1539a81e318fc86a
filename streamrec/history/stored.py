"""The bytes that a history is stored as: the format number, then its entries."""

import numpy as np
from numpy.typing import NDArray

from streamrec.formats import FORMAT, require_format
from streamrec.history.histories import ENTRY, Histories


def to_stored(histories: Histories) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Returns `starts` and `data`: user u's blob is `data[starts[u]:starts[u + 1]]`."""
    starts = histories.starts * ENTRY.itemsize
    return starts + np.arange(len(starts)), np.insert(histories.entries.view(np.uint8), starts[:-1], FORMAT)


def from_stored(starts: NDArray[np.int64], data: NDArray[np.uint8]) -> Histories:
    """The inverse of `to_stored`; an empty blob is an empty history. Raises as `require_format` does."""
    firsts = starts[:-1][np.diff(starts) > 0]
    for found in np.unique(data[firsts]).tolist():
        require_format(found, "history")
    return Histories.from_lengths(np.diff(starts) // ENTRY.itemsize, np.delete(data, firsts).view(ENTRY))
