"""Adopting changed event weights, and recomputing every vector from the log while the system runs."""

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Histories
from streamrec.progress import Progress
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing import histories
from streamrec.store import retrains, state, users
from streamrec.store.database import Database, retrying


def rebuild(deployment: Deployment, progress: Progress) -> int:
    """Adopt the event settings, and recompute all histories. Returns how many users this call recomputed.

    Each row records the weights that it was made with, so another call resumes an interrupted one.
    """
    database, settings = deployment.database, deployment.settings.events
    histories.warm_up()
    with database.transaction() as tx:
        before = state.read(tx, lock=True)
        if not (before.rebuilding and before.counts_as(settings)):
            state.begin_rebuild(tx, before, settings)
        now, last_key = state.read(tx), users.last_key(tx)
    after = recomputed = 0
    while True:
        with database.transaction() as tx:
            rows = users.page(tx, after, 5_000, users.SUMMARY)
        if not len(rows):
            break
        after, outdated = int(rows.key[-1]), rows.where(rows.weights_version != now.weights_version)
        for part in histories.parts_of(outdated, now):
            recomputed += _recompute(database, outdated.key[part])
        progress("recomputing vectors", min(1, after / max(1, last_key)))
    with database.transaction() as tx:
        state.end_rebuild(tx, now.weights_version)
        if before.active_version and not before.pinned and (before.rebuilding or not before.counts_as(settings)):
            retrains.request(tx, "new weights")
    return recomputed


@retrying
def _recompute(database: Database, keys: NDArray[np.int64]) -> int:
    with database.transaction() as tx:
        rows = users.lock_existing(tx, keys, users.SUMMARY, wait=True)
        now = state.read(tx)
        rows = rows.where(rows.weights_version != now.weights_version)
        rows.history = Histories.empty(len(rows))
        histories.recompute_outdated(tx, rows, now)
        histories.save_unranked(tx, rows)
    return len(rows)
