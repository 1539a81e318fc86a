"""Adopting changed event weights, and recomputing every vector from the log while the system runs."""

import numpy as np
from numpy.typing import NDArray

from streamrec.progress import Progress
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing.event_writer import recompute_outdated, save_unranked
from streamrec.store import log, retrains, state, users
from streamrec.store.database import Database, retrying

_EVENTS_PER_STEP = 100_000


def rebuild(deployment: Deployment, progress: Progress) -> int:
    """Adopt the event settings, and recompute all histories. Returns how many users this call recomputed.

    Each row records the weights that it was made with, so another call resumes an interrupted one.
    """
    database, settings = deployment.database, deployment.settings.events
    with database.transaction() as tx:
        before = state.read(tx, lock=True)
        if not (before.rebuilding and before.counts_as(settings)):
            state.begin_rebuild(tx, before, settings)
        version, last_key = state.read(tx).weights_version, users.last_key(tx)
    after = recomputed = 0
    while True:
        with database.transaction() as tx:
            rows = users.page(tx, after, 5_000, ["event_count", "weights_version"])
        if not len(rows):
            break
        after, outdated = int(rows.key[-1]), rows.where(rows.weights_version != version)
        for part in log.split_by_events(outdated.event_count, _EVENTS_PER_STEP):
            recomputed += _recompute(database, outdated.key[part])
        progress("recomputing vectors", min(1, after / max(1, last_key)))
    with database.transaction() as tx:
        state.end_rebuild(tx, version)
        if before.active_version and not before.pinned and (before.rebuilding or not before.counts_as(settings)):
            retrains.request(tx, "new weights")
    return recomputed


@retrying
def _recompute(database: Database, keys: NDArray[np.int64]) -> int:
    with database.transaction() as tx:
        rows = users.lock_existing(tx, keys, users.HISTORY, wait=True)
        now = state.read(tx)
        rows = rows.where(rows.weights_version != now.weights_version)
        recompute_outdated(tx, rows, now)
        save_unranked(tx, rows)
    return len(rows)
