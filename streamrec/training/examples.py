"""What the network learns from: the shortlists that the holdout's visits would have had."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import NEVER, SECOND
from streamrec.ranking.model import Model
from streamrec.ranking.network import Described, Inputs
from streamrec.ranking.rules import Rules
from streamrec.ranking.stages import Stages
from streamrec.signals.registry import TrendCounts
from streamrec.training.holdout import Holdout, Sample
from streamrec.training.metrics import is_target

_LISTS, _LISTS_PER_USER, _ENTRIES = 24_000, 150, 4_000_000  # the most to draw
_MOMENTS, _MOMENTS_PER_HALF_LIFE = (24, 80), 4
_UNTIMED = 8  # one list in so many


class Examples(NamedTuple):
    """Shortlists that hold an item that the user went on to like, in time order."""

    described: Described
    liked: NDArray[np.bool_]  # for each candidate
    user: NDArray[np.int32]  # for each list, as is the next
    likes: NDArray[np.int64]  # of its visit, and of the visits since the list before, whose shortlists held none


def draw_examples(holdout: Holdout, model: Model, rules: Rules, inputs: Inputs) -> Examples | None:
    """None if the holdout has no visit of this kind."""
    if not (parts := list(_by_moment(holdout, model, rules, inputs))):
        return None
    lengths, users = zip(*((np.diff(part.described.starts), part.described.users) for part in parts), strict=True)
    liked, user, likes = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
    items, stop = np.empty((1 + len(inputs.item_names), len(liked)), np.float32), len(liked)
    while parts:  # one at a time, so that the inputs are not held twice
        last = parts.pop().described.items
        items[:, stop - last.shape[1] : stop] = last
        stop -= last.shape[1]
    starts = np.append(0, np.cumsum(np.concatenate(lengths)))
    return Examples(Described(starts, items, np.concatenate(users, axis=1)), liked, user, likes)


def _by_moment(holdout: Holdout, model: Model, rules: Rules, inputs: Inputs) -> Iterator[Examples]:
    visits = holdout.visits(bool(rules.slot.allow_repeats))
    half_lives = (visits.time.max(initial=holdout.cut) - holdout.cut) / SECOND / model.half_lives.fast
    moments = int(np.clip(half_lives * _MOMENTS_PER_HALF_LIFE, *_MOMENTS))
    until, passed_over = NEVER, 0
    counts = TrendCounts(model.half_lives, lambda: until)
    for moment in holdout.moments(visits, Sample(moments, _LISTS // moments, _LISTS_PER_USER, _ENTRIES)):
        observations, until = holdout.timeline.observations(until, moment.time), moment.time
        counts.add(observations)
        now = np.maximum(moment.published, moment.histories.last_active())
        _forget_times(moment.histories.starts, moment.histories.entries, now)
        stages = Stages(moment.histories, model, counts.snapshot(), rules, holdout.context(moment), now=now)
        found, (starts, items, users) = stages.described(inputs)

        liked = is_target(starts, found.items, moment.visits.targets)
        useful, lengths = Ragged(starts, liked).any(liked), np.diff(starts)
        kept, so_far = np.repeat(useful, lengths), passed_over + moment.visits.targets.starts[1:]
        likes = np.diff(so_far[useful], prepend=0)
        passed_over = so_far[-1] - likes.sum()
        described = Described(np.append(0, np.cumsum(lengths[useful])), items.compress(kept, axis=1), users[:, useful])
        yield Examples(described, liked[kept], moment.visits.user[useful], likes)


@kernel
def _forget_times(starts: NDArray, entries: NDArray, now: NDArray) -> None:
    """Leave some users only the order of their events, as in a request that gives a `history`."""
    for user in range(0, len(now), _UNTIMED):
        own = entries[starts[user] : starts[user + 1]]
        times = np.sort(own["last_seen"])
        first = now[user] + 1 - len(times)
        for entry in own:
            entry["first_seen"] = now[user] // SECOND
            entry["last_seen"] = first + np.searchsorted(times, entry["last_seen"])
            if entry["last_liked"] != NEVER:
                entry["last_liked"] = first + np.searchsorted(times, entry["last_liked"])
            if entry["last_disliked"] != NEVER:
                entry["last_disliked"] = first + np.searchsorted(times, entry["last_disliked"])
