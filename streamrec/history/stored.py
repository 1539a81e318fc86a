"""The bytes that a history is stored as: the format number, then its entries."""

import numpy as np

from streamrec.arrays.ragged import Ragged
from streamrec.formats import FORMAT, require_format
from streamrec.history.histories import ENTRY, Histories


def to_stored(histories: Histories) -> Ragged:
    """A row of bytes for each user."""
    starts = histories.starts * ENTRY.itemsize
    return Ragged(starts + np.arange(len(starts)), np.insert(histories.entries.view(np.uint8), starts[:-1], FORMAT))


def from_stored(blobs: Ragged) -> Histories:
    """The inverse of `to_stored`; an empty blob is an empty history. Raises as `require_format` does."""
    firsts = blobs.starts[:-1][blobs.lengths > 0]
    for found in np.unique(blobs.entries[firsts]).tolist():
        require_format(found, "history")
    return Histories.from_lengths(blobs.lengths // ENTRY.itemsize, np.delete(blobs.entries, firsts).view(ENTRY))
