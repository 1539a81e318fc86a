"""Whether a stored list is current. The refresh, `status` and `verify` all ask here.

A list is stamped with its model's version and with `State.basis`, which rises at every change of trend, catalogue or
settings. Some of those changes outdate all lists. After the others a list only lags, until it falls due.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.ranking.rules import Rules, by_key
from streamrec.store.slot_lists import in_slot
from streamrec.store.state import State
from streamrec.store.users import Users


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
    return rows.stale | (rows.weights_version != now.weights_version) | (rows.revision < now.output_lost)


def staleness(rows: Users, now: State, unavailable: NDArray[np.bool_], pushed: Iterable[Rules] = ()) -> Staleness:
    """`rows` hold the columns `users.FRESHNESS`. `unavailable` is by item key, and may be short."""
    withdrawn = np.append(unavailable, False)  # the last stands for later keys, and for -1
    ineligible = np.zeros(len(rows), np.bool_)
    for lists in rows.list, rows.slot_lists:
        ineligible |= lists.any(withdrawn[np.minimum(lists.entries["item"], len(unavailable))])
    for rules in pushed:
        if rules.qualifies is not None:
            has, own = in_slot(rows, rules.slot.name)
            ineligible[has] |= own.list.any(~by_key(rules.qualifies, own.list.entries["item"]))
    return Staleness(
        unpublished(rows, now),
        ineligible,
        (rows.model_version != (now.active_version or 0))
        | (rows.basis < np.where(rows.incomplete, now.basis, now.lists_outdated)),
    )
