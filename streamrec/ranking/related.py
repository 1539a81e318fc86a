"""Lists for an item's page. They have candidates of their own, and the eligibility and arranging of every list."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Histories
from streamrec.ranking.arrange import Scored
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.fill import Undescribed
from streamrec.ranking.model import Model
from streamrec.ranking.orders import Orders
from streamrec.ranking.pipeline import Lists, arranged
from streamrec.ranking.rules import Rules, by_key
from streamrec.ranking.stages import key_count
from streamrec.signals.protocol import Proposals
from streamrec.signals.snapshot import NO_TREND, Trend

_DEPTH = 200  # eligible items from each source, beyond the list's length


class Neighbours(NamedTuple):
    """What is known of one item's relation to the others."""

    sources: list[NDArray[np.int32]]  # the keys that are worth scoring, with the likeliest first in each
    scores: Callable[[NDArray[np.int32]], NDArray[np.floating]]  # for any keys


def related(
    neighbours: Neighbours,
    model: Model | None,
    trend: Trend | None,
    rules: Rules,
    context: Context,
    undescribed: Undescribed | None = None,
) -> Lists:
    """One list. `context` excludes the item itself. The trend fills a list that is short."""
    nobody, trend = Histories.empty(1), trend or NO_TREND
    eligibility = Eligibility.of(nobody, rules, context, keys := key_count(model, trend, rules))
    if context.only is None:  # there is no user, whose repeats could be all that there is
        eligibility = eligibility._replace(only=None)
    score = None
    if sources := [source for source in neighbours.sources if len(source)]:
        depth = rules.slot.list_length + _DEPTH
        found = eligibility.gather([Proposals.for_all(source, 1, depth) for source in sources], keys)
        orders = Orders(rules, model, trend, int(context.now))
        if more := list(orders.proposals(1, scarce=len(found.items) < depth)):
            found = eligibility.gather([Proposals.for_all(found.items, 1, len(found.items)), *more], keys)
        scores = neighbours.scores(found.items) + (0 if rules.boosts is None else by_key(rules.boosts, found.items))

        def score(start: int, stop: int) -> Scored:
            return Scored(found.starts, found.items, scores.astype(np.float32))

    return arranged(nobody, model, trend, rules, context, score, undescribed, eligibility)
