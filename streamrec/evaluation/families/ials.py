"""iALS with fold-in, fitted by the production trainer. Recency, trend and followers are left out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.families.data import Interactions
from streamrec.history.histories import Histories
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams, train


@dataclass(frozen=True, eq=False)
class FoldedIn:
    """Scores items by folding each user's training history into the item factors."""

    histories: Histories
    factors: Factors
    items: int

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        by_key = np.zeros((self.items, self.factors.als_params.factors), np.float32)
        by_key[self.factors.keys] = self.factors.items
        return self.factors.fold_in(self.histories.take(users)) @ by_key.T


def fit(data: Interactions, **als_params: Any) -> FoldedIn:
    """Train item factors. The keyword arguments are the fields of AlsParams."""
    return FoldedIn(data.histories, train(data.histories, AlsParams(**als_params)), data.shape.items)
