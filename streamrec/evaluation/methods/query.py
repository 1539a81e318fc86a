"""What a method is asked, and how its sums become lists that keep the slot's rules."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.evaluation.methods.sums import Spans, greatest_sums
from streamrec.history.histories import Histories
from streamrec.ranking.arrange import Scored
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.orders import Orders
from streamrec.ranking.pipeline import arranged
from streamrec.ranking.rules import Rules, by_key
from streamrec.ranking.stages import key_count
from streamrec.signals.protocol import Proposals
from streamrec.signals.snapshot import Trend

_TIE_BREAK = np.float32(1e-5)
_DEPTH_WITH_RULES = 25  # times the list's length


class Query(NamedTuple):
    """Some lists to make. Times are in µs."""

    users: NDArray[np.int32]
    known_before: NDArray[np.int64]  # each list reflects its user's events before this time
    histories: Histories  # of those events
    time: int  # other users' events are known before this time
    trend: Trend
    rules: Rules
    context: Context


type Lister = Callable[[Query], NDArray[np.int32]]
"""Gives (users, k) item keys, best first, padded with -1."""


def lists_by_sums(query: Query, spans: Spans, scale: NDArray[np.float32]) -> NDArray[np.int32]:
    """Rank by each item's sum times `scale`, which covers all the log's keys. Trending breaks ties and fills."""
    histories, trend, rules, context = query.histories, query.trend, query.rules, query.context
    eligibility = Eligibility.of(histories, rules, context, max(len(scale), key_count(None, trend, rules)))
    strength, blocked = trend.strength[0, : len(scale)], eligibility.blocked[: len(scale)]
    boosts = 0 if rules.boosts is None else by_key(rules.boosts, np.arange(len(scale), dtype=np.int32))
    scale = scale * np.exp(boosts, dtype=np.float32)
    scale[: len(strength)] *= 1 + _TIE_BREAK * strength
    scale[: len(blocked)] *= ~blocked

    depth = rules.slot.list_length * (_DEPTH_WITH_RULES if rules.slot.max_per or rules.slot.reserve else 1)
    excluded = Ragged(eligibility.excluded.starts, eligibility.excluded.entries["item"])
    items, sums = greatest_sums(spans, scale, depth, excluded, eligibility.only)
    orders = Orders(rules, None, trend, query.time)

    def scored(start: int, stop: int) -> Scored:
        best = Proposals.by_row(items[start:stop])._replace(votes=sums[start:stop].ravel())
        pins = Proposals.for_all(rules.pins[:, 0], stop - start, len(rules.pins))
        starts, found, (scores, _) = eligibility.between(start, stop).gather([best, pins])
        unscored = scores == 0
        scores[unscored] = -np.exp(-orders.scores(found[unscored]))
        return Scored(starts, found, scores)

    return arranged(histories, None, trend, rules, context, scored, None, eligibility).items
