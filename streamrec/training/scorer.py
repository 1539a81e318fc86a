"""Learning the network that corrects the blend, and keeping it only where it pays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import NEVER, SECOND
from streamrec.history.histories import Histories
from streamrec.ranking.arrange import Scored
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.network import Described, Inputs, Network
from streamrec.ranking.params import RankingParams
from streamrec.ranking.rules import Rules
from streamrec.ranking.stages import Stages
from streamrec.settings.slots import Slot
from streamrec.signals.protocol import Signal
from streamrec.signals.registry import SIGNALS, TrendCounts
from streamrec.signals.snapshot import NO_TREND
from streamrec.training.descent import Descent, Examples
from streamrec.training.holdout import Holdout, Sample
from streamrec.training.metrics import bootstrap, gains, is_target

_LISTS, _LISTS_PER_USER, _ENTRIES = 24_000, 150, 4_000_000  # the most to learn from
_MOMENTS, _MOMENTS_PER_HALF_LIFE = (24, 80), 4
_UNTIMED = 8  # one list in so many
_CHECKED = 0.25  # the newest share of the lists
_LEAST_LISTS = 200  # that hold a liked item
_STEPS, _PASSES = 50_000, (3, 6)  # lists to go through, within so many passes
_LAST_PASSES, _LAST_RATE = 1.5, 0.3
_WORTH_ITS_COST = 1.005


class Learnt(NamedTuple):
    """A network, or None where it did not pay; and the NDCG with and without it on the lists that it was checked on."""

    network: Network | None
    scores: dict[str, float]


class _Lists(NamedTuple):
    """Those that hold a liked item, in time order."""

    examples: Examples
    user: NDArray[np.int32]
    targets: NDArray[np.int64]  # the likes of each, and of the lists without one since the list before


class _Judged(NamedTuple):
    ndcg: float  # summed over the liked items
    likelihoods: NDArray[np.float64]  # for each list, the log-probability of its liked items


def learn_network(holdout: Holdout, model: Model, allow_repeats: bool, seed: int) -> Learnt:
    """Fit on the older lists of the holdout, and check on the newer. One that passes is then fitted on all of them."""
    slot = Slot(list_length=holdout.settings.list_length, allow_repeats=allow_repeats)
    rules = Rules(slot, holdout.catalog)
    signals = [s for s in SIGNALS if _applies(s, model.params, allow_repeats)]
    inputs = Inputs.offered(signals, Stages(Histories.empty(0), model, NO_TREND, rules, Context()).batch)
    parts = list(_shortlists(holdout, model, rules, inputs))
    if sum(len(part.user) for part in parts) < _LEAST_LISTS:
        return Learnt(None, {})
    (examples, user, targets), k = _joined(parts), slot.list_length
    lists, older = np.arange(len(user)), int(len(user) * (1 - _CHECKED))
    starts = examples.described.starts[older:]
    newer = starts - starts[0], examples.liked[starts[0] :]
    blend = _judged(*newer, examples.described.items[0, starts[0] :], k)

    descent = Descent(examples, inputs, seed)
    descent.run(lists[:older], float(np.clip(_STEPS / older, *_PASSES)))
    ours = _judged(*newer, descent.scores(older), k)
    likes = int(targets[older:].sum())
    scores = {"network": round(ours.ndcg / likes, 5), "blend": round(blend.ndcg / likes, 5)}
    # NDCG says whether it pays. The likelihood, which varies far less, says whether that is more than luck.
    if (
        ours.ndcg < blend.ndcg * _WORTH_ITS_COST
        or bootstrap(ours.likelihoods - blend.likelihoods, user[older:]).low <= 0
    ):
        return Learnt(None, scores)
    descent.run(lists, _LAST_PASSES, _LAST_RATE)
    return Learnt(descent.network(), scores)


def _applies(signal: Signal, params: RankingParams, allow_repeats: bool) -> bool:
    is_dropped = signal.needs is not None and not params.uses(signal.needs)
    return (allow_repeats or not signal.needs_repeats) and (params.timed or not signal.needs_times) and not is_dropped


def _shortlists(holdout: Holdout, model: Model, rules: Rules, inputs: Inputs) -> Iterator[_Lists]:
    until, passed_over = NEVER, 0
    counts = TrendCounts(model.half_lives, lambda: until)
    visits = holdout.visits(bool(rules.slot.allow_repeats))
    half_lives = (visits.time.max(initial=holdout.cut) - holdout.cut) / SECOND / model.half_lives.fast
    moments = int(np.clip(half_lives * _MOMENTS_PER_HALF_LIFE, *_MOMENTS))
    for moment in holdout.moments(visits, Sample(moments, _LISTS // moments, _LISTS_PER_USER, _ENTRIES)):
        observations, until = holdout.timeline.observations(until, moment.time), moment.time
        counts.add(observations)
        now = np.maximum(moment.published, moment.histories.last_active())
        _forget_times(moment.histories.starts, moment.histories.entries, now)
        stages = Stages(moment.histories, model, counts.snapshot(), rules, holdout.context(moment), now=now)
        found, described = stages.described(inputs)
        liked = is_target(found.starts, found.items, moment.visits.targets)
        useful = Ragged(found.starts, liked).any(liked)
        kept, targets = np.repeat(useful, np.diff(found.starts)), passed_over + moment.visits.targets.starts[1:]
        counted = np.diff(targets[useful], prepend=0)
        passed_over = targets[-1] - counted.sum()
        own = Described(
            np.diff(found.starts)[useful], described.items.compress(kept, axis=1), described.users[:, useful]
        )
        yield _Lists(Examples(own, liked[kept]), moment.visits.user[useful], counted)


@kernel
def _forget_times(starts: NDArray, entries: NDArray, now: NDArray) -> None:
    """Leave some users only the order of their events, as in a request that gives a `history`."""
    for user in range(0, len(now), _UNTIMED):
        own = entries[starts[user] : starts[user + 1]]
        times = np.sort(own["last_seen"])
        first = now[user] + 1 - len(times)
        for entry in own:
            entry["first_seen"], entry["last_seen"] = (
                now[user] // SECOND,
                first + np.searchsorted(times, entry["last_seen"]),
            )
            if entry["last_liked"] != NEVER:
                entry["last_liked"] = first + np.searchsorted(times, entry["last_liked"])
            if entry["last_disliked"] != NEVER:
                entry["last_disliked"] = first + np.searchsorted(times, entry["last_disliked"])


def _joined(parts: list[_Lists]) -> _Lists:
    """Empties `parts` as it goes, so that their inputs are not held twice."""
    columns = zip(
        *((p.examples.described.starts, p.examples.described.users, p.examples.liked, *p[1:]) for p in parts),
        strict=True,
    )
    lengths, users, liked, user, targets = (np.concatenate(column, axis=-1) for column in columns)
    items, stop = np.empty((len(parts[0].examples.described.items), len(liked)), np.float32), len(liked)
    while parts:
        last = parts.pop().examples.described.items
        items[:, stop - last.shape[1] : stop], stop = last, stop - last.shape[1]
    return _Lists(Examples(Described(np.append(0, np.cumsum(lengths)), items, users), liked), user, targets)


def _judged(starts: NDArray[np.int64], liked: NDArray[np.bool_], scores: NDArray[np.float32], k: int) -> _Judged:
    _, is_liked, scores = Scored(starts, liked.astype(np.int32), scores).best_first()
    hits = np.flatnonzero(is_liked)
    lists = np.searchsorted(starts, hits, side="right") - 1
    places, scores = hits - starts[lists], scores - np.repeat(scores[starts[:-1]], np.diff(starts))
    totals = np.log(np.add.reduceat(np.exp(scores), starts[:-1]))
    return _Judged(float(gains(places[places < k]).sum()), np.bincount(lists, scores[hits] - totals[lists]))
