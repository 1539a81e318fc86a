"""Counting what batches have queued: into each user's impressions and counts, and into the report's totals.

A step takes rows off the queue in the transaction that counts them, so each counts once whoever runs it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import compress

import numpy as np
import polars as pl

from streamrec.arrays.ragged import Ragged
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing import double_counts, impression_caps, impression_merge, user_sums
from streamrec.services.writing.arrivals import ArrivalReader, Arrivals
from streamrec.services.writing.impression_merge import MergedImpressions
from streamrec.store import activity, impressions, outcome_queue, outcome_state, state, totals, user_counts
from streamrec.store.database import Transaction, retrying
from streamrec.store.impressions import Held
from streamrec.store.outcome_state import DAY
from streamrec.store.state import State

_STEP_SIZE = 250_000  # an erasure waits for a step to end


def catch_up(deployment: Deployment, stopped: Callable[[], bool] = bool) -> None:
    """Count all that has been queued so far, unless `stopped` says so between two steps."""
    with deployment.database.transaction() as tx:
        last = outcome_queue.last_id(tx)
    while last and not stopped() and _step(deployment) < last:
        pass


@retrying
def _step(deployment: Deployment) -> float:
    """Returns the id of the last row counted, or infinity if there was none."""
    user_sums.warm_up()
    with deployment.database.transaction() as tx:
        outcome_state.lock(tx)
        if not (queued := outcome_queue.oldest(tx, _STEP_SIZE)):
            return np.inf
        now, today = state.read(tx), state.clock(tx) // DAY  # after the queue, so that it has every type in it
        reader = ArrivalReader(tx, deployment.settings, now)
        dropped, at_cap = Counter[str](), defaultdict[str, set[int]](set)

        def count(arrivals: Arrivals) -> None:
            for users in impressions.parts_of(impressions.counts(tx, arrivals.ids)):
                part = arrivals.between(users)
                merged = _count(tx, part, now, today)
                dropped.update(merged.dropped)
                for user, items in impression_caps.reached(tx, part.ids, merged.held, merged.added, now).items():
                    at_cap[user] |= items

        count(reader.read(queued))
        if doubles := [each for each in queued if each.kind == outcome_queue.DOUBLES]:
            double_counts.take_back(tx, pl.concat(each.rows for each in doubles), now, today)
        outcome_queue.delete(tx, [each.id for each in queued])
        if doubles:
            count(reader.read(doubles))  # their devices can now join their accounts
        activity.count(tx, "rollup", dropped + reader.dropped)
        impression_caps.outdate_lists(tx, at_cap)  # last, since it locks users
    return queued[-1].id


def _count(tx: Transaction, new: Arrivals, now: State, today: int) -> MergedImpressions:
    """Add the arrivals to their users' rows, along with all that their devices still have."""
    devices = [device for own in new.devices for device in own]
    account = np.repeat(np.arange(len(new.ids)), [len(own) for own in new.devices])
    moved = impressions.read(tx, devices)
    merged = impression_merge.merge(
        tx, new, impressions.read(tx, new.ids), Held(account[moved.user], moved.records), now
    )
    impression_merge.save(tx, new.ids, merged)
    impressions.delete(tx, devices)

    of_devices = user_counts.read(tx, devices)
    moved = Held.of_rows(of_devices)
    gained = Held.joined(Held(account[moved.user], moved.records), new.cells, merged.cells)
    changed = np.bincount(gained.user, minlength=len(new.ids)) > 0
    ids = list(compress(new.ids, changed))
    old = user_counts.read(tx, ids)
    cells = Held.joined(Held.of_rows(old), Held((np.cumsum(changed) - 1)[gained.user], gained.records))
    rows = user_sums.summed(cells, today).rows(len(ids))
    user_counts.save(tx, ids, rows)
    user_counts.delete(tx, devices)
    totals.add(tx, user_sums.change_in_totals(Ragged.joined([old, of_devices]), rows))
    return merged
