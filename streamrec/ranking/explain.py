"""Why each item is in a user's list."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Histories
from streamrec.history.observations import latest_likes
from streamrec.ranking.blend import FOLD_IN, FOLLOWERS, SIGNALS
from streamrec.ranking.candidates import STEP_FOLLOWERS, STEP_WEIGHTS
from streamrec.ranking.pipeline import Model, Ranking, rank
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.snapshot import NO_TREND, Trend


class Cause(NamedTuple):
    """One past item's part in a score. Over all past items, each figure adds up to that signal's part."""

    item: int
    fold_in: float
    followers: float

    @property
    def contribution(self) -> float:
        return self.fold_in + self.followers


class Explanation(NamedTuple):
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
    vector: Histories,
    model: Model | None,
    trend: Trend | None,
    settings: RankingSettings,
    unavailable: NDArray[np.bool_],
) -> list[Explanation]:
    """The list that `rank` gives to the one user in `vector`, item by item. `trending` marks what only fills it."""
    lists, entries = rank(vector, model, trend, settings, unavailable), vector.row(0)
    items, scores = lists.items[0, : lists.lengths[0]], lists.scores[0].tolist()
    explanations = [Explanation(int(item), scores[at], {"trending": scores[at]}, []) for at, item in enumerate(items)]
    if model is None or not lists.personal[0]:
        return explanations

    trend = trend or NO_TREND
    ranking = Ranking(vector, model, trend, settings, unavailable)
    items = items[: np.count_nonzero(ranking.personal_lists()[0] >= 0)]
    if settings.plain_fold_in:
        lifts = np.zeros((len(SIGNALS), len(items)))
        lifts[FOLD_IN], weights = scores[: len(items)], None
    else:
        lifts, weights = _lifts(ranking, model, trend, items), model.params.recency.reference_weights(entries)
    fold_in = _shared_out(lifts[FOLD_IN], model.factors.contributions(entries, items, weights))
    followers = _shared_out(lifts[FOLLOWERS], _follower_terms(vector, trend, items))

    for place, parts in enumerate(lifts.T.tolist()):
        counting = np.flatnonzero(fold_in[place] + followers[place])
        causes = map(
            Cause, *(column[counting].tolist() for column in (entries["item"], fold_in[place], followers[place]))
        )
        explanations[place] = explanations[place]._replace(
            signals={name: part for name, part in zip(SIGNALS, parts, strict=True) if part},
            because=sorted(causes, key=lambda cause: -cause.contribution),
        )
    return explanations


def _lifts(ranking: Ranking, model: Model, trend: Trend, items: NDArray[np.int32]) -> NDArray:
    """(signals, items): each signal's part of each score."""
    candidates = ranking.candidates(ranking.suggested(), 0, 1)
    places = (candidates.items[: candidates.starts[1]] == items[:, None]).argmax(axis=1)
    signals = np.vstack([candidates.signals[:, places], model.item_signals(trend)[:, items]])
    return model.params.blends[ranking.away[0]].lifts(signals)


def _follower_terms(vector: Histories, trend: Trend, items: NDArray[np.int32]) -> NDArray[np.float64]:
    """(items, entries): what each past item adds to each item's follower signal."""
    table, had = trend.followers, vector.row(0)["item"]
    terms = np.zeros((len(items), len(had)))
    for liked, weight, count in zip(latest_likes(vector)[0], STEP_WEIGHTS, STEP_FOLLOWERS, strict=True):
        if 0 <= liked < len(table.support):
            row = np.arange(table.starts[liked], table.starts[liked + 1])[:count]
            shares = (table.items[row] == items[:, None]) @ table.shares[row]
            terms[:, np.searchsorted(had, liked)] = weight * table.support[liked] * shares
    return terms


def _shared_out(lifts: NDArray, terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """A signal is the sum of its terms, and its part of the score is divided among them in proportion."""
    totals = terms.sum(axis=1, keepdims=True)
    return np.divide(terms * lifts[:, None], totals, out=np.zeros_like(terms), where=totals != 0)
