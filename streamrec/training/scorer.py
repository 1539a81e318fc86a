"""Learning the network that corrects the blend, and keeping it only where it pays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import NEVER, SECOND
from streamrec.history.histories import Histories
from streamrec.ranking.arrange import Scored
from streamrec.ranking.model import Model
from streamrec.ranking.network import Described, Inputs, Network
from streamrec.ranking.pipeline import Pipeline
from streamrec.ranking.rules import Rules
from streamrec.settings.slots import Slot
from streamrec.signals.registry import SIGNALS, TrendCounts
from streamrec.training.descent import Descent, Examples
from streamrec.training.holdout import Holdout, Sample
from streamrec.training.metrics import bootstrap, gains, is_target

_SAMPLE = Sample(moments=96, visits_per_moment=340, visits_per_user=150, entries=8_000_000)
_UNTIMED = 8  # one list in so many
_CHECKED = 0.25  # the newest share of the lists
_LEAST_LISTS = 200  # that hold a liked item
_PASSES, _LAST_PASSES, _LAST_RATE = 5, 2, 0.3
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


def learn_network(holdout: Holdout, model: Model, allow_repeats: bool, seed: int) -> Learnt:
    """Fit on the older lists of the holdout, and check on the newer. One that passes is then fitted on all of them."""
    slot = Slot(list_length=holdout.settings.list_length, allow_repeats=allow_repeats)
    signals = [
        s for s in SIGNALS if (allow_repeats or not s.needs_repeats) and (not s.needs or model.params.uses(s.needs))
    ]
    inputs = Inputs.of(signals)
    parts = list(_shortlists(holdout, model, Rules(slot, holdout.catalog), inputs))
    if sum(len(part.user) for part in parts) < _LEAST_LISTS:
        return Learnt(None, {})
    examples, user, targets = _joined(parts)
    del parts
    descent, lists = Descent(examples, inputs, seed), np.arange(len(user))
    older = int(len(lists) * (1 - _CHECKED))
    descent.run(lists[:older], _PASSES)

    described = descent.described
    scored = descent.network().scores(described), described.items[0]
    ours, blend = (_gains(described.starts, scores, examples.liked, slot.list_length)[older:] for scores in scored)
    scores = {
        name: round(float(own.sum() / targets[older:].sum()), 5) for name, own in (("network", ours), ("blend", blend))
    }
    lead = bootstrap(ours - blend * _WORTH_ITS_COST, user[older:])
    if not lead.value > (lead.high - lead.low) / 4:  # about one standard error
        return Learnt(None, scores)
    descent.run(lists, _LAST_PASSES, _LAST_RATE)
    return Learnt(descent.network(), scores)


def _shortlists(holdout: Holdout, model: Model, rules: Rules, inputs: Inputs) -> Iterator[_Lists]:
    until, passed_over = NEVER, 0
    counts = TrendCounts(model.half_lives, lambda: until)
    for moment in holdout.moments(holdout.visits(bool(rules.slot.allow_repeats)), _SAMPLE):
        observations, until = holdout.timeline.observations(until, moment.time), moment.time
        counts.add(observations)
        now = np.maximum(moment.published, moment.histories.last_active())
        histories = _untimed(moment.histories, np.arange(len(now)) % _UNTIMED == 0, now)
        pipeline = Pipeline(histories, model, counts.snapshot(), rules, holdout.context(moment), now=now)
        found, described = pipeline.described(inputs)
        liked = is_target(found.starts, found.items, moment.visits.targets)
        useful = Ragged(found.starts, liked).any(liked)
        kept, targets = np.repeat(useful, np.diff(found.starts)), passed_over + moment.visits.targets.starts[1:]
        counted = np.diff(targets[useful], prepend=0)
        passed_over = targets[-1] - counted.sum()
        own = Described(np.diff(found.starts)[useful], described.items[:, kept], described.users[:, useful])
        yield _Lists(Examples(own, liked[kept]), moment.visits.user[useful], counted)


def _untimed(histories: Histories, users: NDArray[np.bool_], now: NDArray[np.int64]) -> Histories:
    """The marked users keep only the order of their events, as a request that gives a `history` does."""
    entries = histories.entries.copy()
    for user in np.flatnonzero(users):
        own = entries[histories.starts[user] : histories.starts[user + 1]]
        times, order = np.unique(own["last_seen"], return_inverse=True)
        own["last_seen"], own["first_seen"] = now[user] + 1 + order - len(times), now[user] // SECOND
        for name in "last_liked", "last_disliked":
            own[name] = np.where(
                own[name] == NEVER, NEVER, now[user] + 1 + np.searchsorted(times, own[name]) - len(times)
            )
    return replace(histories, entries=entries)


def _joined(parts: list[_Lists]) -> _Lists:
    columns = zip(
        *((*part.examples.described, part.examples.liked, part.user, part.targets) for part in parts), strict=True
    )
    lengths, items, users, liked, user, targets = (np.concatenate(column, axis=-1) for column in columns)
    return _Lists(Examples(Described(np.append(0, np.cumsum(lengths)), items, users), liked), user, targets)


def _gains(
    starts: NDArray[np.int64], scores: NDArray[np.float32], liked: NDArray[np.bool_], k: int
) -> NDArray[np.float64]:
    """For each list, the sum of its liked items' NDCG when it is ordered by these scores."""
    hits = np.flatnonzero(Scored(starts, liked.astype(np.int32), scores).best_first().items)
    lists = np.searchsorted(starts, hits, side="right") - 1
    places = hits - starts[lists]
    return np.bincount(lists, gains(places) * (places < k), len(starts) - 1)
