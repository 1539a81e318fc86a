"""The scheduler's jobs for the report: counting what is queued, and deleting impressions that have expired."""

import threading

from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing import impression_caps, rollup
from streamrec.services.writing.outcome_recorder import first_day_kept
from streamrec.store import impressions, outcome_queue, outcome_state, state

_QUIET_SECONDS = 2
_LONGEST_WAIT_SECONDS, _LONGEST_WAIT_WITH_CAPS_SECONDS = 20, 2
_EXPIRED_AT_ONCE = 20_000  # rows


class OutcomeCounter:
    def __init__(self, deployment: Deployment, stop: threading.Event) -> None:
        self._deployment, self._stop = deployment, stop
        capped = impression_caps.lowest(deployment.settings.all_rules)
        self._longest_wait = _LONGEST_WAIT_WITH_CAPS_SECONDS if capped else _LONGEST_WAIT_SECONDS

    def count(self) -> None:
        """A user's row costs as much to write for one record as for dozens, so wait a while if more keep coming."""
        with self._deployment.database.transaction() as tx:
            ages = outcome_queue.ages(tx)
        if ages and (ages[0] >= self._longest_wait or ages[1] >= _QUIET_SECONDS):
            rollup.catch_up(self._deployment, self._stop.is_set)

    def expire(self) -> None:
        deleted = _EXPIRED_AT_ONCE
        while deleted == _EXPIRED_AT_ONCE and not self._stop.is_set():
            with self._deployment.database.transaction() as tx:
                outcome_state.lock(tx)
                outcome_state.raise_first_day(tx, first_day_kept(self._deployment.settings, state.clock(tx)))
                deleted = impressions.expire(tx, outcome_state.first_day(tx), _EXPIRED_AT_ONCE)
