"""Learning the network that corrects the blend, and keeping it only where it pays."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Histories
from streamrec.ranking.arrange import Scored
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.network import Inputs, Network
from streamrec.ranking.params import RankingParams
from streamrec.ranking.rules import Rules
from streamrec.ranking.stages import Stages
from streamrec.settings.slots import Slot
from streamrec.signals.protocol import Signal
from streamrec.signals.registry import SIGNALS
from streamrec.signals.snapshot import NO_TREND
from streamrec.training.descent import Descent
from streamrec.training.examples import draw_examples
from streamrec.training.holdout import Holdout
from streamrec.training.metrics import bootstrap, gains

_CHECKED = 0.25  # the newest share of the lists
_LEAST_LISTS = 200  # that hold a liked item
_STEPS, _PASSES = 50_000, (3, 6)  # lists to go through, within so many passes
_LAST_PASSES, _LAST_RATE = 1.5, 0.3
_WORTH_ITS_COST = 1.005


class Learnt(NamedTuple):
    """A network, or None where it did not pay; and the NDCG with and without it on the lists that it was checked on."""

    network: Network | None
    scores: dict[str, float]


class _Judged(NamedTuple):
    """For each list, sums over its liked items."""

    ndcg: NDArray[np.float64]
    likelihoods: NDArray[np.float64]  # log-probabilities


def learn_network(holdout: Holdout, model: Model, allow_repeats: bool, seed: int, paid_before: bool) -> Learnt:
    """Fit on the older lists of the holdout, and check on the newer. One that passes is then fitted on all of them.

    `paid_before` says that the live model has one of this kind, so that a lead is unlikely to be luck.
    """
    slot = Slot(list_length=holdout.settings.list_length, allow_repeats=allow_repeats)
    rules = Rules(slot, holdout.catalog)
    signals = [s for s in SIGNALS if _applies(s, model.params, allow_repeats)]
    inputs = Inputs.offered(signals, Stages(Histories.empty(0), model, NO_TREND, rules, Context()).batch)
    examples = draw_examples(holdout, model, rules, inputs)
    if examples is None or len(examples.user) < _LEAST_LISTS:
        return Learnt(None, {})
    lists, older = np.arange(len(examples.user)), int(len(examples.user) * (1 - _CHECKED))
    starts, likes = examples.described.starts[older:], int(examples.likes[older:].sum())
    judged = partial(_judged, starts - starts[0], examples.liked[starts[0] :], slot.list_length)
    blend = judged(examples.described.items[0, starts[0] :])

    descent = Descent(examples.described, examples.liked, inputs, seed)
    descent.run(lists[:older], float(np.clip(_STEPS / older, *_PASSES)))
    ours = judged(descent.scores(older))
    scores = {name: round(float(each.ndcg.sum()) / likes, 5) for name, each in (("network", ours), ("blend", blend))}
    leads = ours.ndcg.sum() >= blend.ndcg.sum() * _WORTH_ITS_COST
    if not (leads and (paid_before or _is_more_than_luck(ours, blend, examples.user[older:]))):
        return Learnt(None, scores)
    descent.run(lists, _LAST_PASSES, _LAST_RATE)
    return Learnt(descent.network(), scores)


def _is_more_than_luck(ours: _Judged, blend: _Judged, user: NDArray[np.int32]) -> bool:
    """By about one standard error of NDCG. Where that is too noisy to tell, the likelihood may, as it varies less."""
    lead, likelier = (bootstrap(own - theirs, user) for own, theirs in zip(ours, blend, strict=True))
    return lead.exceeds_its_error or likelier.low > 0


def _applies(signal: Signal, params: RankingParams, allow_repeats: bool) -> bool:
    is_dropped = signal.needs is not None and not params.uses(signal.needs)
    return (allow_repeats or not signal.needs_repeats) and (params.timed or not signal.needs_times) and not is_dropped


def _judged(starts: NDArray[np.int64], liked: NDArray[np.bool_], k: int, scores: NDArray[np.float32]) -> _Judged:
    _, is_liked, scores = Scored(starts, liked.astype(np.int32), scores).best_first()
    hits = np.flatnonzero(is_liked)
    lists = np.searchsorted(starts, hits, side="right") - 1
    places, scores = hits - starts[lists], scores - np.repeat(scores[starts[:-1]], np.diff(starts))
    totals = np.log(np.add.reduceat(np.exp(scores), starts[:-1]))
    return _Judged(np.bincount(lists, gains(places) * (places < k)), np.bincount(lists, scores[hits] - totals[lists]))
