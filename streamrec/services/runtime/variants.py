"""Ranking a batch of users in a slot that may have an experiment, each under their own variant's rules."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrec.ranking.pipeline import Lists
from streamrec.ranking.rules import Rules
from streamrec.settings.experiments import Experiment


def by_variant(
    rules: Rules, experiment: Experiment | None, user_ids: Sequence[str]
) -> Iterator[tuple[Rules, NDArray[np.bool_]]]:
    """The rules of each variant that has users, and who they are. Without an experiment, the slot's `rules` for all."""
    if experiment is None or not user_ids:
        yield rules, np.ones(len(user_ids), np.bool_)
        return
    assigned = experiment.assign(user_ids)
    for variant in np.unique(assigned):
        yield rules.for_slot(experiment.rules[variant]), assigned == variant


def rank_variants(
    rules: Rules,
    experiment: Experiment | None,
    user_ids: Sequence[str],
    rank: Callable[[Rules, NDArray[np.intp] | None], Lists],
) -> Lists:
    """Everyone's lists, in the order of `user_ids`. `rank` takes the positions of some users, or None for all."""
    if experiment is None or not user_ids:
        return rank(rules, None)
    groups = [(own, np.flatnonzero(members)) for own, members in by_variant(rules, experiment, user_ids)]
    parts = [rank(own, rows) for own, rows in groups]
    width, order = max(part.items.shape[1] for part in parts), np.argsort(np.concatenate([rows for _, rows in groups]))
    columns = zip(*(_widened(part, width) for part in parts), strict=True)
    return Lists._make(np.concatenate(column)[order] for column in columns)


def _widened(lists: Lists, width: int) -> Lists:
    if not (more := width - lists.items.shape[1]):
        return lists
    padding = (0, 0), (0, more)
    return lists._replace(items=np.pad(lists.items, padding, constant_values=-1), scores=np.pad(lists.scores, padding))
