"""A worker's throughput, lag and delay."""

import os
import socket
import time

from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.worker.ingest import Batch
from streamrec.store import activity


class Meter:
    """Writes a sample every few seconds, from which `status` and the dashboard know this worker."""

    def __init__(self, deployment: Deployment) -> None:
        self._database = deployment.database
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._since = time.monotonic() - activity.SAMPLE_SECONDS
        self._events = self._lists = 0
        self._worst_delay: float | None = None

    def add(self, lists: int, batch: Batch | None = None) -> None:
        self._lists += lists
        if batch and batch.oldest:
            delay = max(0.0, time.time() - batch.oldest)
            metrics.DELAY_SECONDS.observe(delay)
            self._events += len(batch.rows)
            self._worst_delay = max(delay, self._worst_delay or 0)

    def count_outcomes(self, batch: Batch) -> None:
        for outcome, count in batch.outcomes.items():
            metrics.EVENTS.labels(outcome).inc(count)

    def sample(self, lag: int, version: int) -> None:
        metrics.LAG.set(lag)
        if (seconds := time.monotonic() - self._since) < activity.SAMPLE_SECONDS:
            return
        rates = {"events_per_second": self._events / seconds, "lists_per_second": self._lists / seconds}
        with self._database.transaction() as tx:
            activity.add_sample(
                tx, self._name, lag=lag, delay_seconds=self._worst_delay, model_version=version or None, **rates
            )
        self._since, self._events, self._lists, self._worst_delay = time.monotonic(), 0, 0, None
