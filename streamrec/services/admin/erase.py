"""Forgetting a user: log, history and list, in a way that replays and imports cannot undo."""

import re
from typing import NamedTuple

import numpy as np

from streamrec.broker.publisher import Publisher
from streamrec.history.histories import Histories
from streamrec.services.queries.lists import check_id
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing import histories
from streamrec.services.writing.list_publisher import next_revisions
from streamrec.services.writing.records import tombstone
from streamrec.store import activity, erasures, intake, log, state, users
from streamrec.store.database import retrying
from streamrec.store.erasures import Erasure

_MOST_AHEAD = 50_000  # events dated ahead whose fingerprints a tombstone can carry


class Erased(NamedTuple):
    events: int
    existed: bool


@retrying
def erase(deployment: Deployment, publisher: Publisher, user_id: str, repeat: Erasure | None = None) -> Erased:
    """Drop all the user's events so far, or those that an erasure to `repeat` covers. An unknown id is erased too."""
    check_id("a user", user_id)
    histories.warm_up()
    with deployment.database.transaction() as tx:
        row, now = users.lock(tx, [user_id], (*users.SUMMARY, "revision")), state.read(tx)
        key, existed, until = int(row.key[0]), bool(row.event_count[0]), repeat.until if repeat else state.clock(tx)
        later = log.dated_after(tx, key, until)
        if repeat:
            erasure, later = repeat, later.take(repeat.covers(user_id, later.at, later.identity))
        elif len(later.at) > _MOST_AHEAD:
            erasure = Erasure(int(later.at.max()))
        else:  # remembered one by one, so that the user's new events count at once
            erasure = Erasure(until, erasures.fingerprints(user_id, later.identity).tobytes())
        erasures.record(tx, user_id, erasure)
        deleted = log.delete(tx, key, until, later.identity)
        row.revision, row.history = next_revisions(tx, row), Histories.empty(1)
        histories.recompute(tx, row, np.ones(1, bool), now)
        # The tombstone carries the erasure, so that it can be repeated if a restore of the database undoes it.
        record = tombstone(user_id, int(row.revision[0]), now.deployment_id, erasure)
        topics = deployment.settings.topics
        others = deployment.cluster.describe(map(topics.of_slot, now.ever_pushed)) if now.ever_pushed else {}
        publisher.deliver_to_each({name: [record] for name in (topics.recommendations, *others)})
        if row.event_count[0]:
            histories.save_unranked(tx, row, "revision")
        else:
            users.delete(tx, row.key)
        # A source that reads the wrong field as the type stores its values as names of types.
        mention = re.compile(rf"(?<!\w){re.escape(user_id)}(?!\w)", re.IGNORECASE)
        intake.forget_types(tx, list(filter(mention.search, intake.cause_totals(tx, "type"))))
        activity.count(tx, "erase", {activity.LOGGED: -deleted})
    return Erased(deleted, existed)
