"""The signals `fast`, `slow` and `popular`: how many users like an item, at three half-lives."""

import numpy as np
from numpy.typing import NDArray

from streamrec.signals.protocol import Batch, Candidates, Column, Input, Proposals, Signal
from streamrec.signals.snapshot import Trend

_SPARE_CANDIDATES = 20


class Trending(Signal):
    name, personal, always_proposes = "trend", False, True
    columns = Column("fast", weight=0.3), Column("slow", least_weight=-20), Column("popular", least_weight=-20)
    item_inputs = Input("fast", 0.003), Input("slow", 0.001), Input("popular", 0.001), Input("users", 1)
    user_inputs = Input("last_fast", 0.003), Input("last_users", 1)  # of their latest like

    def candidates(self, batch: Batch) -> Proposals:
        return Proposals.for_all(batch.trend.leaders, len(batch.histories), batch.list_length + _SPARE_CANDIDATES)

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return batch.trend.strength_of(candidates.items)

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        return _described(batch.trend, shortlist.items)

    def describe_users(self, batch: Batch) -> NDArray[np.float32]:
        return _described(batch.trend, batch.last_liked.items)[[0, 3]]


def _described(trend: Trend, items: NDArray[np.int32]) -> NDArray[np.float32]:
    strength = trend.strength_of(items)
    return np.concatenate([strength, strength[2:] * trend.most_users])
