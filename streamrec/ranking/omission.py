"""Why an eligible item is not in a user's list."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.history.histories import Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.rules import Rules
from streamrec.ranking.stages import Stages
from streamrec.signals.snapshot import NO_TREND, Trend


class FullCap(NamedTuple):
    attribute: str
    value: str
    items: list[int]  # the keys of those in the list that have the value


def full_caps(item: int, listed: NDArray[np.int32], rules: Rules) -> list[FullCap]:
    """The item's values of which the list holds as many as `max_per` allows."""
    found = []
    for name, most in rules.slot.max_per.items():
        values_of = rules.catalog.attribute(name).values_of
        values = {key: values_of(np.array([key], np.int32)) for key in [item, *listed.tolist()]}
        for value in values[item]:
            if len(sharing := [key for key in listed.tolist() if value in values[key]]) >= most:
                found.append(FullCap(name, value, sharing))
    return found


def is_held_back(
    item: int, history: Histories, model: Model | None, trend: Trend | None, rules: Rules, context: Context
) -> bool:
    """Whether the ranker passes over this eligible item, as it does the one that the user has just had."""
    if model is None or rules.slot.ranker == "trending":
        return False
    stages = Stages(history, model, trend or NO_TREND, rules, context)
    return not stages.scorable.allows(Ragged(np.array([0, 1]), np.array([item], np.int32)))[0]
