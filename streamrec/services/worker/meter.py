"""A worker's throughput, lag and delay."""

import os
import socket
import time

from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.worker.ingest import Batch
from streamrec.store import activity, state
from streamrec.store.database import Transaction


class Meter:
    """Writes a sample every few seconds, from which `status` and the dashboard know this worker."""

    def __init__(self, deployment: Deployment) -> None:
        self._database = deployment.database
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._list_settings = deployment.settings.ranking.of_lists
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

    def start(self, version: int) -> None:
        """Report for the first time, and have all workers rank with this one's settings, as it is the newest."""
        with self._database.transaction() as tx:
            self._report(tx, 0, version)
            state.set_list_settings(tx, self._list_settings)

    def sample(self, lag: int, snapshot: RankingSnapshot) -> None:
        """Report, if it is time. Put this worker's settings in force if no live worker has those that are."""
        metrics.LAG.set(lag)
        if time.monotonic() - self._since < activity.SAMPLE_SECONDS:
            return
        with self._database.transaction() as tx:
            self._report(tx, lag, snapshot.version)
            if snapshot.state.list_settings != self._list_settings:
                in_force = state.read(tx, lock=True).list_settings
                if all(worker["list_settings"] != in_force for worker in activity.live_workers(tx)):
                    state.set_list_settings(tx, self._list_settings)

    def _report(self, tx: Transaction, lag: int, version: int) -> None:
        seconds = time.monotonic() - self._since
        activity.add_sample(
            tx,
            self._name,
            events_per_second=self._events / seconds,
            lists_per_second=self._lists / seconds,
            lag=lag,
            delay_seconds=self._worst_delay,
            model_version=version or None,
            list_settings=self._list_settings,
        )
        self._since, self._events, self._lists, self._worst_delay = time.monotonic(), 0, 0, None
