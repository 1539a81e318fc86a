"""Lists for an item's page. They have candidates of their own, and the eligibility and arranging of every list."""

from typing import Literal

import numpy as np

from streamrec.history.histories import Histories
from streamrec.ranking.arrange import Scored
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.fill import Undescribed
from streamrec.ranking.model import Model
from streamrec.ranking.orders import Orders
from streamrec.ranking.pipeline import Lists, arranged, key_count
from streamrec.ranking.rules import NO_KEYS, Rules, by_key
from streamrec.signals.protocol import Proposals
from streamrec.signals.snapshot import NO_TREND, Trend

type Relation = Literal["similar", "together"]


def related(
    relation: Relation,
    item: int,
    model: Model | None,
    trend: Trend | None,
    rules: Rules,
    context: Context,
    undescribed: Undescribed | None = None,
) -> Lists:
    """One list, for the item with this key, which `context` excludes. The trend fills it if it is short."""
    nobody, trend = Histories.empty(1), trend or NO_TREND
    eligibility = Eligibility.of(nobody, rules, context, keys := key_count(model, trend, rules))
    if context.only is None:  # there is no user, whose repeats could be all that there is
        eligibility = eligibility._replace(only=None)
    near, cosines = model.factors.similar(item, 1_000, eligibility.blocked) if model else (NO_KEYS, np.empty(0, "f4"))
    own = Proposals.for_all(near, 1, len(near))._replace(votes=cosines)
    found = eligibility.gather([own, *Orders(rules, model, trend, int(context.now)).proposals(1)], keys)
    scores = found.votes[0] + (0 if rules.boosts is None else by_key(rules.boosts, found.items))
    scored = Scored(found.starts, found.items, scores)
    return arranged(nobody, model, trend, rules, context, lambda *users: scored, undescribed, eligibility)
