"""The stages of ranking that need a model: candidates, the blend's scores, the shortlist and the network's."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamrec.history.activity import AWAY_AFTER
from streamrec.history.histories import Histories
from streamrec.history.recency import NO_RECENCY
from streamrec.ranking.arrange import Scored
from streamrec.ranking.blend import blended_scores
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.model import Model, list_kind
from streamrec.ranking.network import Described, Inputs
from streamrec.ranking.orders import Orders
from streamrec.ranking.rules import Rules, by_key
from streamrec.signals.als.cold import cold_factors
from streamrec.signals.als.signal import model_scores
from streamrec.signals.protocol import Batch, Candidates, Proposals, Signal
from streamrec.signals.registry import column_names
from streamrec.signals.snapshot import Trend

_PLAIN_DEPTH_WITH_CAPS = 5  # times the list's length
_SHORTLIST = 40  # candidates that the network scores, beyond the list's length


def key_count(model: Model | None, trend: Trend, rules: Rules) -> int:
    """One more than the highest item key that the model, the trend or the catalogue knows."""
    named = max(int(keys.max(initial=-1)) for keys in (rules.pins[:, 0], rules.catalog.arrivals["item"]))
    return max(trend.log_counts.shape[1], len(model.factors.row_of_key) if model else 0, rules.catalog.size, named + 1)


class Stages:
    """For one batch of users. Tuning and `explain` look into them."""

    def __init__(
        self,
        histories: Histories,
        model: Model,
        trend: Trend,
        rules: Rules,
        context: Context,
        user_factors: NDArray[np.float32] | None = None,
        now: NDArray[np.int64] | None = None,
    ) -> None:
        """`now` is as in `Batch`, for lists that are ranked at several times with one trend."""
        self._model, self._rules, params, slot = model, rules, model.params, rules.slot
        self._keys, self._plain = key_count(model, trend, rules), slot.ranker == "fold_in"
        self._orders = Orders(rules, model, trend, int(np.max(context.now, initial=0)))
        last_active = histories.last_active()
        if now is None or not params.timed:
            now = np.maximum(last_active, trend.as_of if params.timed else 0)
        self.away = (last_active <= now - AWAY_AFTER).view(np.uint8)  # which blend applies
        self.network = None if self._plain else model.networks.get(list_kind(slot.allow_repeats))
        self.eligibility = self.scorable = Eligibility.of(histories, rules, context, self._keys)
        if slot.allow_repeats is True and params.timed and not self._plain and context.only is None:
            self.scorable = self.eligibility.without(histories, _just_had(histories, self.away, rules))

        if self._plain and params.recency.floor != 1:
            user_factors = model.factors.fold_in(histories)
        elif user_factors is None:
            user_factors = model.fold_in(histories)
        cold = cold_factors(model.factors, rules.catalog) if self._plain or params.uses("fold_in") else None
        learnt = model.factors, cold, NO_RECENCY if self._plain else params.recency, model.fitted
        sizes = slot.list_length, params.fold_in_candidates
        self.batch = Batch(
            histories,
            user_factors,
            self.scorable.excluded,
            self.scorable.blocked,
            *learnt,
            trend,
            *sizes,
            rules.catalog,
            params.attributes,
            now,
        )
        self._signals = [signal for signal in model.signals if slot.allow_repeats or not signal.needs_repeats]
        self._personal = [signal for signal in self._signals if signal.personal]
        self._impersonal = [signal for signal in model.signals if not signal.personal]

    def scored(self, start: int, stop: int) -> Scored:
        """The candidates of these users. One of whom the history says nothing has none."""
        batch = self.batch.between(start, stop)
        found = self._blended(batch, start, stop)
        if self.network:
            found, described = self._described(batch, found, self.network.inputs)
            found = found._replace(scores=self.network.scores(described))
        return self._boosted(found)

    def described(self, inputs: Inputs) -> tuple[Scored, Described]:
        """Every user's shortlist with the blend's scores, and these inputs of it."""
        return self._described(self.batch, self._blended(self.batch, 0, len(self.away)), inputs)

    def _blended(self, batch: Batch, start: int, stop: int) -> Scored:
        eligibility = self.scorable.between(start, stop)
        if self._plain:
            candidates = self._plain_candidates(batch, eligibility)
            scores, personal = model_scores(batch, candidates), batch.user_factors.any(axis=1)
        else:
            candidates, features = self._candidates(batch, eligibility)
            scores, personal = blended_scores(candidates, features, self._blends, self._priors, self.away[start:stop])
        if personal.all():
            return Scored(candidates.starts, candidates.items, scores)
        kept = np.flatnonzero(np.repeat(personal, np.diff(candidates.starts)))
        return Scored(np.searchsorted(kept, candidates.starts), candidates.items[kept], scores[kept])

    def _described(self, batch: Batch, found: Scored, inputs: Inputs) -> tuple[Scored, Described]:
        slot = self._rules.slot
        if not (slot.max_per or slot.reserve or slot.pin or slot.boost):  # each of which may reach far down
            found = found.best(slot.list_length + _SHORTLIST)
        return found, inputs.describe(batch, Candidates(*found), found.scores)

    def _boosted(self, found: Scored) -> Scored:
        boosts = self._rules.boosts
        return found if boosts is None else found._replace(scores=found.scores + by_key(boosts, found.items))

    def all_features(self) -> tuple[Candidates, NDArray[np.float32]]:
        """The candidates and their features, (columns, candidates). Those of a signal that is not in use are 0."""
        candidates, personal = self._candidates(self.batch, self.scorable)
        features = np.zeros((len(column_names()), len(candidates.items)), np.float32)
        features[_columns_of(self._personal)] = personal
        features[_columns_of(self._impersonal)] = self._item_features().take(candidates.items, axis=1, mode="clip")
        return candidates, features

    def _candidates(self, batch: Batch, eligibility: Eligibility) -> tuple[Candidates, NDArray[np.float32]]:
        """What any signal proposes, if eligible, and the personal signals' features of it."""
        # Each signal adds to those before it. Of equal scores the first proposed wins: the trend's before fold-in's.
        proposals = {s.name: found for s in reversed(self._signals) if (found := s.candidates(batch))}
        candidates = eligibility.gather(
            [*proposals.values(), *self._orders.proposals(len(batch.histories))], self._keys
        )
        votes = dict(zip(proposals, candidates.votes, strict=False))
        return candidates, _features(self._personal, batch, candidates, votes)

    def _plain_candidates(self, batch: Batch, eligibility: Eligibility) -> Candidates:
        depth = batch.list_length * (_PLAIN_DEPTH_WITH_CAPS if self._rules.slot.max_per else 1)
        best = Proposals.by_row(batch.top(depth))
        return eligibility.gather([best, *self._orders.proposals(len(batch.histories))], self._keys)

    def _item_features(self) -> NDArray[np.float32]:
        """(impersonal columns, keys + 1). The last key stands for every later one, of which nothing is known."""
        keys = np.arange(max(self.batch.trend.log_counts.shape[1], len(self._model.factors.row_of_key)) + 1, dtype="i4")
        return _features(
            self._impersonal, self.batch, Candidates(np.array([0, len(keys)]), keys, np.empty(0, "f4")), {}
        )

    @cached_property
    def _blends(self) -> NDArray[np.float32]:
        return np.array(self._model.params.blends, np.float32).take(_columns_of(self._personal), axis=2)

    @cached_property
    def _priors(self) -> NDArray[np.float32]:
        """(blends, keys + 1): the part of each score that is the same for all users."""
        model, trend = self._model, self.batch.trend
        if trend not in model.priors:
            features, which = self._item_features(), _columns_of(self._impersonal)
            model.priors[trend] = np.array([blend.total(features, which) for blend in model.params.blends])
        return model.priors[trend]


def _just_had(histories: Histories, away: NDArray[np.uint8], rules: Rules) -> NDArray[np.bool_]:
    """Marks the item of each present user's latest event, unless it came in a basket or is pinned.

    Fold-in scores that item highest of all, so a list with repeats would loop on it. It may still fill a short one.
    """
    entries, lengths = histories.entries, histories.lengths
    latest, users = (
        entries["last_seen"] == np.repeat(histories.last_active(), lengths),
        np.repeat(np.arange(len(away)), lengths),
    )
    alone = (np.bincount(users[latest], minlength=len(away)) == 1) & (away == 0)
    consumed = (
        rules.consumed_types >> entries["recent_types"][:, 0].astype(np.int64) & 1 if rules.slot.consumed_by else 1
    )
    return latest & alone[users] & (consumed != 0) & ~np.isin(entries["item"], rules.pins[:, 0])


def _columns_of(signals: list[Signal]) -> list[int]:
    names = column_names()
    return [names.index(column.name) for signal in signals for column in signal.columns]


def _features(signals: list[Signal], batch: Batch, candidates: Candidates, votes: dict[str, NDArray]) -> NDArray:
    zeros = np.zeros((1, len(candidates.items)), np.float32)
    rows = (signal.features(batch, candidates._replace(votes=votes.get(signal.name, zeros[0]))) for signal in signals)
    return np.concatenate([zeros[:0], *rows], dtype=np.float32)
