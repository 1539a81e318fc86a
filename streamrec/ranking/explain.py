"""Why each item is in a user's list."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import Lists, Pipeline
from streamrec.ranking.rules import Rules, by_key
from streamrec.signals.als.signal import FOLD_IN
from streamrec.signals.registry import SIGNALS, column_names
from streamrec.signals.snapshot import NO_TREND, Trend


class Cause(NamedTuple):
    """One past item's part in a score."""

    item: int
    contribution: float


class Explanation(NamedTuple):
    """One item of a list, with its score taken apart."""

    item: int
    score: float
    signals: dict[str, float]  # each signal's part; they add up to the score
    because: list[Cause]  # every past item that counts, the greatest contribution first

    @property
    def shares(self) -> dict[str, float]:
        """Each signal's part over the sum of their sizes, so negative where it holds the item back."""
        total = sum(map(abs, self.signals.values()))
        return {name: part / total if total else 1 / len(self.signals) for name, part in self.signals.items()}


def explain(
    lists: Lists, history: Histories, model: Model | None, trend: Trend | None, rules: Rules, context: Context
) -> list[Explanation]:
    """Take apart the `lists` that `rank` gave for these arguments and one user.

    Besides the signals, a part may be `boost`, `pin`, or `trending` for an item that only fills the list.
    """
    had, items, scores = history.row(0)["item"], lists.items[0, : lists.lengths[0]], lists.scores[0, : lists.lengths[0]]
    boosts = np.zeros(len(items)) if rules.boosts is None else by_key(rules.boosts, items)
    pins = np.isin(items, rules.pins[:, 0])
    explanations = [
        Explanation(item, score, {"pin": score} if pinned else {"trending": score - boost} | _boost(boost), [])
        for item, score, boost, pinned in zip(items.tolist(), scores.tolist(), boosts.tolist(), pins, strict=True)
    ]
    if model is None or rules.slot.ranker == "trending":
        return explanations

    pipeline = Pipeline(history, model, trend or NO_TREND, rules, context)
    places = np.flatnonzero(np.isin(items, pipeline.scored(0, 1).items) & ~pins)
    if not len(places):
        return explanations
    items = items[places]
    if rules.slot.ranker == "fold_in":
        parts = {FOLD_IN: (scores - boosts)[places]}
    else:
        candidates, features = pipeline.all_features()
        features = features[:, (candidates.items == items[:, None]).argmax(axis=1)]
        parts = dict(zip(column_names(), model.params.blends[pipeline.away[0]].parts(features), strict=True))
    contributions = np.zeros((len(items), len(had)))
    for signal in SIGNALS:
        if (own := np.sum([parts[c.name] for c in signal.columns if c.name in parts], axis=0)).any():
            contributions += _shared_out(own, signal.explain(pipeline.batch, items))

    for at, (place, row) in enumerate(zip(places, contributions, strict=True)):
        causes = map(Cause, had[row != 0].tolist(), row[row != 0].tolist(), strict=True)
        explanations[place] = explanations[place]._replace(
            signals={name: float(part[at]) for name, part in parts.items() if part[at]} | _boost(boosts[place]),
            because=sorted(causes, key=lambda cause: -cause.contribution),
        )
    return explanations


def _boost(part: float) -> dict[str, float]:
    return {"boost": float(part)} if part else {}


def _shared_out(parts: NDArray, terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """(items, entries): a signal's part of each item's score, divided among its terms in proportion."""
    totals = terms.sum(axis=1, keepdims=True)
    return np.divide(terms * parts[:, None], totals, out=np.zeros_like(terms), where=totals != 0)
