"""Why each item is in a user's list."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import Lists
from streamrec.ranking.rules import Rules, by_key
from streamrec.ranking.stages import Stages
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

    stages = Stages(history, model, trend or NO_TREND, rules, context)
    places = np.flatnonzero(np.isin(items, stages.scored(0, 1).items) & ~pins)
    if not len(places):
        return explanations
    items = items[places]
    is_plain = rules.slot.ranker == "fold_in"
    parts = {FOLD_IN: (scores - boosts)[places]} if is_plain else _parts(stages, model, items)
    contributions = np.zeros((len(items), len(had)))
    for signal in SIGNALS:
        names = {signal.name, *(column.name for column in signal.columns)}
        if (own := np.sum([part for name, part in parts.items() if name in names], axis=0)).any():
            contributions += _shared_out(own, signal.explain(stages.batch, items))

    for at, (place, row) in enumerate(zip(places, contributions, strict=True)):
        causes = map(Cause, had[row != 0].tolist(), row[row != 0].tolist(), strict=True)
        explanations[place] = explanations[place]._replace(
            signals={name: float(part[at]) for name, part in parts.items() if part[at]} | _boost(boosts[place]),
            because=sorted(causes, key=lambda cause: -cause.contribution),
        )
    return explanations


def _parts(stages: Stages, model: Model, items: NDArray[np.int32]) -> dict[str, NDArray]:
    """By the name of a column, or of a signal that has none, its part of each of these candidates' scores."""
    candidates, features = stages.all_features()
    features = features[:, (candidates.items == items[:, None]).argmax(axis=1)]
    parts = dict(zip(column_names(), model.params.blends[stages.away[0]].parts(features), strict=True))
    if not (network := stages.network):
        return parts
    shortlist, described = stages.described(network.inputs)
    described = described._replace(items=described.items[:, (shortlist.items == items[:, None]).argmax(axis=1)])
    of_blend, *slopes = network.slopes(described)
    parts = {name: part * of_blend for name, part in parts.items()}
    for name, slope, values in zip(network.inputs.item_names, slopes, described.items[1:], strict=True):
        parts[_part_name(name)] = parts.get(_part_name(name), 0) + slope * values
    return parts


def _part_name(input_name: str) -> str:
    """The column of the input's own name, or else its signal's last one, or else its signal."""
    signal, name = input_name.split(".", 1)
    columns = [column.name for each in SIGNALS if each.name == signal for column in each.columns]
    return name if name in columns else [signal, *columns][-1]


def _boost(part: float) -> dict[str, float]:
    return {"boost": float(part)} if part else {}


def _shared_out(parts: NDArray, terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """(items, entries): a signal's part of each item's score, divided among its terms in proportion."""
    totals = terms.sum(axis=1, keepdims=True)
    return np.divide(terms * parts[:, None], totals, out=np.zeros_like(terms), where=totals != 0)
