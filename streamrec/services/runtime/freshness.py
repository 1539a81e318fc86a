"""Whether a stored list is current. The refresh, `status` and `verify` all ask here."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.store.state import State
from streamrec.store.users import Users


class Staleness(NamedTuple):
    """For each user, the reasons why their list must be replaced."""

    unpublished: NDArray[np.bool_]  # the topic has no list for the history as it is now
    ineligible: NDArray[np.bool_]  # it holds too many items, or one that is unavailable
    outdated: NDArray[np.bool_]  # another model made it

    @property
    def any(self) -> NDArray[np.bool_]:
        return self.unpublished | self.ineligible | self.outdated


def staleness(rows: Users, now: State, unavailable: NDArray[np.bool_], list_length: int) -> Staleness:
    """`rows` hold the columns `users.FRESHNESS`."""
    withdrawn = np.append(unavailable, False).take(rows.list.entries["item"], mode="clip")
    return Staleness(
        rows.stale | (rows.weights_version != now.weights_version) | (rows.revision < now.output_lost),
        rows.list.any(withdrawn) | (rows.list.lengths > list_length),
        rows.model_version != (now.active_version or 0),
    )
