"""The signal `context`: the user's own situation, which tells the learned scorer what evidence to trust."""

import numpy as np
from numpy.typing import NDArray

from streamrec.history.entry import SECOND
from streamrec.signals.protocol import Batch, Input, Signal

_DAY = 86_400


class UserContext(Signal):
    name = "context"
    user_inputs = (
        Input("absence", 600),  # seconds, as are the next three
        Input("gap", 5),
        Input("pause", 1_800),
        Input("tenure", _DAY / 24),
        Input("steps", 1),
        Input("basket", 1),
        Input("items", 1),
        Input("repeats", 0.05),  # events that were not the first on their item, for each item
    )

    def describe_users(self, batch: Batch) -> NDArray[np.float32]:
        own, items = batch.activity, batch.histories.lengths
        spans = np.array([batch.now - own["last"], own["gap"], own["pause"], own["last"] - own["first"]]) / SECOND
        repeats = own["events"] / np.maximum(items, 1) - 1
        return np.array([*spans, own["steps"], own["basket"], items, repeats], np.float32)
