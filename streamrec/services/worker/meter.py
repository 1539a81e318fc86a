"""A worker's reports: that it is alive, what keeps it from working, and its throughput, lag and delay."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamrec.errors import OutageError, StreamrecError
from streamrec.services.runtime import metrics
from streamrec.services.runtime.background import repeatedly
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.outages import Outages
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.worker.ingest import Batch
from streamrec.store import activity, state
from streamrec.store.database import Transaction


class Meter:
    """Writes a sample every few seconds, from which `status` and the dashboard know this worker."""

    def __init__(self, deployment: Deployment, loader: SnapshotLoader, outages: Outages) -> None:
        self._database, self._loader, self._outages = deployment.database, loader, outages
        self._name = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:6]}"
        self._list_settings = deployment.settings.list_settings
        self._lock = threading.Lock()
        self._since = time.monotonic() - activity.SAMPLE_SECONDS
        self._events = self._lists = self._lag = 0
        self._worst_delay: float | None = None
        self._reported_outage: str | None = None
        self._cut_off = False

    def add(self, lists: int, batch: Batch | None = None) -> None:
        with self._lock:
            self._lists += lists
            if batch and batch.oldest:
                delay = max(0.0, time.time() - batch.oldest)
                metrics.DELAY_SECONDS.observe(delay)
                self._events += len(batch.rows)
                self._worst_delay = max(delay, self._worst_delay or 0)

    def count_outcomes(self, batch: Batch) -> None:
        for outcome, count in batch.outcomes.items():
            metrics.EVENTS.labels(outcome).inc(count)

    def set_lag(self, lag: int) -> None:
        self._lag = lag
        metrics.LAG.set(lag)

    def start(self) -> None:
        """Report for the first time, and have all workers rank with this one's settings, as it is the newest."""
        with self._database.transaction() as tx:
            self._report(tx)
            state.set_list_settings(tx, self._list_settings)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Report from another thread, so that a worker that waits for Kafka is not taken for a dead one."""
        try:
            with repeatedly(self._sample, seconds=0.5):
                yield
        finally:
            with suppress(OutageError), self._database.transaction() as tx:
                self._report(tx, stopped=True)

    def _sample(self) -> None:
        """Report, if it is time. Put this worker's settings in force if no live worker has those that are."""
        due = time.monotonic() - self._since >= activity.SAMPLE_SECONDS
        if not (due or self._cut_off or self._outages.lasting != self._reported_outage):
            return
        try:
            with self._database.transaction() as tx:
                if self._cut_off:
                    self._outages.forget()
                self._report(tx)
                if self._loader.current.state.list_settings != self._list_settings:
                    in_force = state.read(tx, lock=True).list_settings
                    if all(worker["list_settings"] != in_force for worker in activity.live_workers(tx)):
                        state.set_list_settings(tx, self._list_settings)
            self._cut_off = False
        except StreamrecError:  # the worker's loop meets the same error, and reports it
            self._cut_off = True

    def _report(self, tx: Transaction, stopped: bool = False) -> None:
        with self._lock:
            seconds, events, lists, delay = time.monotonic() - self._since, self._events, self._lists, self._worst_delay
            self._since, self._events, self._lists, self._worst_delay = time.monotonic(), 0, 0, None
        self._reported_outage = self._outages.lasting
        activity.add_sample(
            tx,
            self._name,
            events_per_second=events / seconds,
            lists_per_second=lists / seconds,
            lag=self._lag,
            delay_seconds=delay,
            model_version=None if stopped else self._loader.current.version or None,
            list_settings=self._list_settings,
            outage=self._reported_outage,
            stopped=stopped,
        )
