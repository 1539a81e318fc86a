"""The signal `new`, which makes up for fold-in being unable to score an item that is newer than the model."""

import numpy as np
from numpy.typing import NDArray

from streamrec.signals.protocol import Batch, Candidates, Column, Input, Signal


class Novelty(Signal):
    name, columns, personal = "new", (Column("new", weight=0.6),), False
    item_inputs = (Input("new", 1),)

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return (batch.factors.rows_of(candidates.items) < 0).astype(np.float32)[None]

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        return self.features(batch, shortlist)
