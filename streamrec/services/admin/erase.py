"""Forgetting a user: log, vector and list, in a way that replays and imports cannot undo."""

import numpy as np

from streamrec.broker.publisher import Publisher
from streamrec.services.queries.lists import check_id
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing.event_writer import recompute, save_unranked
from streamrec.services.writing.list_publisher import next_revisions
from streamrec.services.writing.records import tombstone
from streamrec.store import activity, erasures, log, state, users
from streamrec.store.database import retrying


@retrying
def erase(deployment: Deployment, publisher: Publisher, user_id: str, until: int | None = None) -> int:
    """Drop the user's events up to `until`, by default all so far, and return how many were in the log."""
    check_id("a user", user_id)
    with deployment.database.transaction() as tx:
        row = users.lock(tx, [user_id], (*users.HISTORY, "revision"))
        if until is None:
            until = max(state.clock(tx), int(row.last_active[0]))  # an event may be dated a little ahead
        erasures.record(tx, user_id, until)
        deleted = log.delete_until(tx, int(row.key[0]), until)
        row.revision = next_revisions(tx, row)
        recompute(tx, row, np.ones(1, bool), state.read(tx))
        # The tombstone carries the erasure, so that it can be repeated if a restore of the database undoes it.
        publisher.deliver(deployment.settings.topics.recommendations, [tombstone(user_id, int(row.revision[0]), until)])
        if row.event_count[0]:
            save_unranked(tx, row, "revision")
        else:
            users.delete(tx, row.key)
        activity.count(tx, "erase", {activity.LOGGED: -deleted})
    return deleted
