"""The signals `fast`, `slow` and `popular`: how many users like an item, at three half-lives."""

import numpy as np
from numpy.typing import NDArray

from streamrec.signals.protocol import Batch, Candidates, Column, Proposals, Signal

_SPARE_CANDIDATES = 20


class Trending(Signal):
    name, personal, always_proposes = "trend", False, True
    columns = Column("fast", weight=0.3), Column("slow", least_weight=-20), Column("popular", least_weight=-20)

    def candidates(self, batch: Batch) -> Proposals:
        return Proposals.for_all(batch.trend.leaders, len(batch.histories), batch.list_length + _SPARE_CANDIDATES)

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return batch.trend.strength_of(candidates.items)
