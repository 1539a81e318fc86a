"""The scheduler: retrains, the trend, retention, output repair and the report, on the replica that holds the lease."""

import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from streamrec.errors import OutageError
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.health import Health
from streamrec.services.runtime.logs import logger
from streamrec.services.runtime.outages import Outages
from streamrec.services.runtime.schedule import cause_to_retrain, trigger_for
from streamrec.services.scheduler.jobs import Jobs
from streamrec.services.scheduler.outcome_counter import OutcomeCounter
from streamrec.services.scheduler.repair import OutputRepair
from streamrec.services.scheduler.retention import Retention
from streamrec.services.scheduler.retrain import Retrainer
from streamrec.services.scheduler.trend_keeper import TrendKeeper
from streamrec.store import activity, intake, models, retrains, state

_RETRAINS_KEPT = 200
_WATCH_SECONDS, _QUIET_SECONDS = 1, 15
_BUSY_SECONDS = 3  # after the last sign of work


class Scheduler:
    """Runs its jobs while it holds the lease, and stands by while another replica does."""

    def __init__(self, deployment: Deployment) -> None:
        self.health = Health()
        self._deployment, self._settings = deployment, deployment.settings.scheduler
        self._trigger = trigger_for(self._settings)
        self._database = deployment.database
        deployment.cluster.require(deployment.settings.topics.recommendations)
        self._name = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"
        self._keeper = TrendKeeper(deployment)
        self._repairs: dict[str, OutputRepair] = {}  # by slot
        self._leading = False
        self._seen: object = None
        self._stirred_at = self._renewed_at = -math.inf
        self._outages = Outages()
        self._failure: Exception | None = None

    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set. Outages are retried, and any other error is raised."""
        retrainer = Retrainer(self._deployment, self._keeper, self._name, stop)
        counter = OutcomeCounter(self._deployment, stop)
        # The seconds between each job's turns while anything is happening, and while nothing is.
        every: dict[Callable[[], None], tuple[float, float]] = {
            self._plan: (0.5, min(_QUIET_SECONDS, self._settings.retrain_interval_seconds)),
            retrainer.run_next: (0.25, 60),
            self._keeper.step: (1, _QUIET_SECONDS),
            self._repair_output: (1, 10),
            counter.count: (0.5, 60),
            counter.expire: (60, 60),
            self._prune: (60, 60),
        }
        if self._deployment.settings.events.retention_days:
            every[self._expiry_job(stop)] = 1, 1
        jobs = Jobs({partial(self._as_leader, job, stop): seconds for job, seconds in every.items()})
        logger.info("scheduler_started", scheduler=self._name)
        try:
            while not stop.is_set():
                self._attempt(self._renew_lease, stop)
                self._as_leader(self._watch, stop)
                jobs.pace(busy=self._is_busy)
                self.health.beat(self._outages.current)
                stop.wait(min(_WATCH_SECONDS, self._settings.lease_seconds / 4))
        finally:
            stop.set()
            jobs.shutdown()
            self._close_repairs(list(self._repairs))
            with suppress(OutageError), self._database.transaction() as tx:
                retrains.release_lease(tx, self._name)
        if self._failure:
            raise self._failure
        logger.info("scheduler_stopped")

    def _as_leader(self, job: Callable[[], None], stop: threading.Event) -> None:
        if self._leading and not stop.is_set():
            self._attempt(job, stop)
        else:
            self._outages.recovered(job.__name__)

    def _attempt(self, job: Callable[[], None], stop: threading.Event) -> None:
        """Outages are retried at the job's next turn. Anything else is a bug, and stops the process."""
        try:
            job()
            self._outages.recovered(job.__name__)
        except OutageError as error:
            self._stirred_at = time.monotonic()
            metrics.OUTAGES.labels("scheduler").inc()
            if self._outages.failed(job.__name__, str(error)):
                logger.warning("retrying", job=job.__qualname__, cause=str(error))
        except Exception as error:
            self._failure = error
            stop.set()

    @property
    def _is_busy(self) -> bool:
        return self._leading and time.monotonic() < self._stirred_at + _BUSY_SECONDS

    def _watch(self) -> None:
        """Look for any sign of work, in one query."""
        seen, waiting = state.stirring(self._database)
        if waiting or seen != self._seen:
            self._seen, self._stirred_at = seen, time.monotonic()

    def _renew_lease(self) -> None:
        if (
            self._leading
            and not self._is_busy
            and time.monotonic() < self._renewed_at + self._settings.lease_seconds / 5
        ):
            return
        with self._database.transaction() as tx:
            if self._outages.is_failing(self._renew_lease.__name__):
                self._outages.forget()
            leading = retrains.renew_lease(tx, self._name, self._settings.lease_seconds, self._outages.lasting)
        if leading != self._leading:
            logger.info("leading" if leading else "standing_by")
            self._seen = None
        self._leading, self._renewed_at = leading, time.monotonic()
        metrics.LEADER.set(leading)

    def _plan(self) -> None:
        with self._database.transaction() as tx:
            now, versions = state.read(tx), models.versions(tx)
            clock = datetime.fromtimestamp(state.clock(tx) / 1e6, UTC)
            ages = [(clock - v.created_at).total_seconds() for v in versions if v.version == now.active_version]
            metrics.MODEL_AGE.set(max(ages, default=0))
            recent, newest, logged = retrains.recent(tx, 10), next(iter(versions), None), activity.logged_events(tx)
            if not now.pinned and (
                cause := cause_to_retrain(self._trigger, self._settings, recent, newest, logged, clock)
            ):
                retrains.request(tx, cause)

    def _expiry_job(self, stop: threading.Event) -> Callable[[], None]:
        retention = Retention(self._deployment, stop.is_set)

        def expire_events() -> None:
            if retention.is_due:
                retention.expire()
                self._keeper.forget_removed()

        return expire_events

    def _repair_output(self) -> None:
        with self._database.transaction() as tx:
            slots = state.read(tx).slots
        self._close_repairs(self._repairs.keys() - slots.keys())
        for slot in slots:
            try:
                self._repairs[slot] = self._repairs.get(slot) or OutputRepair(self._deployment, slot)
                self._repairs[slot].step()
                if self._repairs[slot].busy:
                    self._stirred_at = time.monotonic()
            except OutageError:
                self._close_repairs(self._repairs.keys() & {slot})
                raise

    def _close_repairs(self, slots: Iterable[str]) -> None:
        for slot in slots:
            self._repairs.pop(slot).close()

    def _prune(self) -> None:
        with self._database.transaction() as tx:
            activity.prune(tx)
            intake.prune(tx)
            retrains.prune(tx, _RETRAINS_KEPT)
            models.prune(tx, self._settings.keep_models)
