"""Whether a stored list is current. The refresh, `status` and `verify` all ask here.

A list is stamped with its model's version and with `State.basis`, which rises at every change of trend, catalogue or
settings. Some of those changes outdate all lists. After the others a list only lags, until it falls due.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.store.slot_lists import in_slot
from streamrec.store.state import State
from streamrec.store.users import Users
lazy from streamrec.ranking.rules import Rules, by_key
lazy from streamrec.services.runtime.variants import by_variant


class Staleness(NamedTuple):
    """For each user, the reasons why their list must be ranked again."""

    unpublished: NDArray[np.bool_]  # the topic has no list for the history as it is now
    ineligible: NDArray[np.bool_]  # it holds an item that has been withdrawn, or no longer passes `where`
    outdated: NDArray[np.bool_]  # it comes from another model, from before an outdating change, or may now be filled

    @property
    def any(self) -> NDArray[np.bool_]:
        return self.unpublished | self.ineligible | self.outdated


def unpublished(rows: Users, now: State) -> NDArray[np.bool_]:
    """Whose lists the topics lack."""
    lost = rows.revision < now.output_lost
    lost |= rows.basis < min(now.output_lost, now.lists_outdated)  # published since, but perhaps under an old variant
    return rows.stale | (rows.weights_version != now.weights_version) | lost


def staleness(rows: Users, now: State, unavailable: NDArray[np.bool_], pushed: Iterable[Rules] = ()) -> Staleness:
    """`rows` hold the columns `users.FRESHNESS`, and `id` if `pushed` has an experiment.

    `unavailable` is by item key, and may be short.
    """
    withdrawn = np.append(unavailable, False)  # the last stands for later keys, and for -1
    ineligible = np.zeros(len(rows), np.bool_)
    for lists in rows.list, rows.slot_lists:
        ineligible |= lists.any(withdrawn[np.minimum(lists.entries["item"], len(unavailable))])
    for rules in pushed:
        if experiment := now.experiments.get(rules.slot.name):
            for own, members in by_variant(rules, experiment, rows.id):
                ineligible |= members & _fails_where(rows, own)
        else:
            ineligible |= _fails_where(rows, rules)
    return Staleness(
        unpublished(rows, now),
        ineligible,
        (rows.model_version != (now.active_version or 0))
        | (rows.basis < np.where(rows.incomplete, now.basis, now.lists_outdated)),
    )


def _fails_where(rows: Users, rules: Rules) -> NDArray[np.bool_]:
    fails = np.zeros(len(rows), np.bool_)
    if rules.qualifies is not None:
        has, own = in_slot(rows, rules.slot.name)
        fails[has] = own.list.any(~by_key(rules.qualifies, own.list.entries["item"]))
    return fails
