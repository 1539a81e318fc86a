"""Judging `together` against plain co-occurrence: given one item of a later basket, does its list hold the others?"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.history.activity import AWAY_AFTER
from streamrec.history.entry import NEVER
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.related import Neighbours, related
from streamrec.ranking.relations import together
from streamrec.settings.slots import Slot
from streamrec.signals.registry import TrendCounts
from streamrec.signals.related.baskets import Baskets
from streamrec.training.timeline import Timeline

TOGETHER, CO_OCCURRENCE = "together", "plain co-occurrence"
MOST_BASKETS = 2_000
BEST_SELLERS = 0.01  # of the items in baskets


class Judged(NamedTuple):
    """Arrays with an element for each judged basket."""

    user: NDArray[np.int32]
    figures: dict[str, dict[str, NDArray[np.float64]]]  # by method, and by the names in docs/backtest.md


def judge_together(
    timeline: Timeline, start: int, model: Model, slot: Slot, past: PastCatalog, seed: int
) -> Judged | None:
    """None if no basket comes at or after `start`, in µs.

    `model` knows only the events before `start`, and all lists are those of that moment.
    """
    events = timeline.events
    earlier, later = (Baskets.of(events.take(part), AWAY_AFTER) for part in (events.time < start, events.time >= start))
    random = np.random.default_rng(seed)
    if not len(rows := random.permutation(len(later.user))[:MOST_BASKETS]):
        return None
    baskets, user = [later.items.indices[slice(*later.items.indptr[row : row + 2])] for row in rows], later.user[rows]
    asked = [int(random.choice(basket)) for basket in baskets]
    held_in = np.bincount(earlier.items.indices)
    best_sellers = np.argsort(-held_in, kind="stable")[: int(BEST_SELLERS * np.count_nonzero(held_in))]

    model, counts = model.with_pairs(timeline.before(start)), TrendCounts(model.half_lives, lambda: start)
    counts.add(timeline.observations(NEVER, start))
    trend, unavailable = counts.snapshot(), past.unavailable(start - 1)

    def list_of(item: int, neighbours: Neighbours) -> NDArray[np.int32]:
        in_view = np.array([item], np.int32)
        context = Context(unavailable, start, Ragged.from_lengths([len(in_view)], in_view))
        lists = related(neighbours, model, trend, past.rules(slot, in_view), context)
        return lists.items[0]

    def measured(neighbours: Callable[[int], Neighbours]) -> dict[str, NDArray[np.float64]]:
        lists = {item: list_of(item, neighbours(item)) for item in set(asked)}
        found = [np.intersect1d(lists[item], basket) for item, basket in zip(asked, baskets, strict=True)]
        return {
            "found": np.array([len(hits) for hits in found], float),
            "found_beyond_best_sellers": np.array(
                [np.count_nonzero(~np.isin(hits, best_sellers)) for hits in found], float
            ),
            "best_sellers_listed": np.array([np.isin(lists[item], best_sellers).mean() for item in asked]),
        }

    relations = {TOGETHER: lambda item: together(item, model, past.catalog), CO_OCCURRENCE: _co_occurrence(earlier)}
    return Judged(user, {method: measured(neighbours) for method, neighbours in relations.items()})


def _co_occurrence(baskets: Baskets) -> Callable[[int], Neighbours]:
    """Items by the number of baskets that they share with the item. Popularity breaks ties."""
    by_item = baskets.items.tocsc()
    tie_break = np.diff(by_item.indptr) / (len(baskets.user) + 1)

    def neighbours(item: int) -> Neighbours:
        own = by_item.indices[slice(*by_item.indptr.take([item, item + 1], mode="clip"))]
        keys, counts = np.unique(baskets.items[own].indices, return_counts=True)
        scores = np.zeros(len(tie_break) + 1)
        scores[keys] = np.log(1 + counts + tie_break[keys])
        return Neighbours([keys[np.argsort(-scores[keys])]], lambda others: scores.take(others, mode="clip"))

    return neighbours
