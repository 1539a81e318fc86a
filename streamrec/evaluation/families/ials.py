"""iALS with fold-in, by the trainer that serves the stream. Recency, trend and followers are left out."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.evaluation.families.data import Interactions
from streamrec.evaluation.families.family import Family, factor_tables
from streamrec.history.histories import Histories
from streamrec.settings.model import ModelSettings
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import AlsParams, train

_TYPICAL_ROW = 1000  # n + N/α, to keep the tried λ in range when ν is above zero


@dataclass(frozen=True, eq=False)
class FoldedIn:
    histories: Histories
    factors: Factors
    items: int

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        return self.scores_of(self.histories.take(users))

    def scores_of(self, histories: Histories) -> NDArray[np.float32]:
        by_key = np.zeros((self.items, self.factors.als_params.factors), np.float32)
        by_key[self.factors.keys] = self.factors.items
        return self.factors.fold_in(histories) @ by_key.T


def fit(data: Interactions, **als_params: Any) -> FoldedIn:
    return FoldedIn(data.histories, train(data.histories, AlsParams(**als_params)), data.shape.items)


def family(settings: ModelSettings) -> Family:
    """What the settings fix stays fixed, and the rest is tuned."""
    pairs = dict.fromkeys(
        (settings.alpha or alpha, settings.regularization or penalty / _TYPICAL_ROW**settings.frequency_scaling)
        for alpha, penalty in ((10, 100), (10, 10), (40, 100), (40, 400))
    )
    trials = [{"factors": settings.factors, "alpha": alpha, "regularization": penalty} for alpha, penalty in pairs]
    fixed = settings.model_dump(include={"frequency_scaling", "confidence", "sweeps", "seed"})
    return Family("ials", "ranking", partial(fit, **fixed), trials, factor_tables(2))
