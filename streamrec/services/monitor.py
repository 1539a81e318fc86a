"""Exporting the system's problems and report as metrics, and recording its lag. Every service's process does this.

Workers cannot: their own lag vanishes when they stop, just when it matters.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from streamrec.errors import StreamrecError
from streamrec.services.queries.diagnosis import problems_in
from streamrec.services.queries.facts import read_facts
from streamrec.services.queries.problems import REMEDIES
from streamrec.services.queries.report import read_report
from streamrec.services.queries.report_metrics import ReportGauges
from streamrec.services.runtime import metrics
from streamrec.services.runtime.background import repeatedly
from streamrec.services.runtime.deployment import Deployment
from streamrec.store import activity

_TRUSTED_SECONDS = 60
_REPORT_SECONDS = 15
_QUIET_SECONDS = 14  # between readings, while no record comes and nothing is wrong


class Monitor:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._gauges = ReportGauges()
        self._found: set[str] = set()
        self._read_at = time.monotonic()
        self._totals: dict[str, int] | None = None
        self._quiet = False

    @contextmanager
    def running(self) -> Iterator[None]:
        for name in REMEDIES:
            metrics.PROBLEMS.labels(name).set_function(partial(self.has, name))
        with repeatedly(self._step_if_due, activity.SAMPLE_SECONDS), repeatedly(self.export_report, _REPORT_SECONDS):
            yield

    def export_report(self) -> None:
        try:
            self._gauges.show(read_report(self._deployment))
        except StreamrecError:  # `step` reports the outage
            self._gauges.show(None)

    def has(self, name: str) -> bool:
        """Whether there is this problem. While the reading fails or hangs, only the outage is known."""
        return name in (self._found if time.monotonic() < self._read_at + _TRUSTED_SECONDS else {"Outage"})

    def _step_if_due(self) -> None:
        if not self._quiet or time.monotonic() > self._read_at + _QUIET_SECONDS:
            self.step()

    def step(self) -> None:
        self._quiet = False
        try:
            facts = read_facts(self._deployment)
            if backlog := facts.topics.backlog:
                with self._deployment.database.transaction() as tx:
                    activity.add_backlog(tx, backlog)
        except StreamrecError:
            self._found, lag, workers = {"Outage"}, math.nan, math.nan
        else:
            self._found = {problem.name for problem in problems_in(facts)}
            lag, workers = backlog.lag if backlog else math.nan, len(facts.workers)
            self._quiet, self._totals = lag == 0 and not self._found and facts.totals == self._totals, facts.totals
        self._read_at = time.monotonic()
        metrics.INPUT_LAG.set(lag)
        metrics.LIVE_WORKERS.set(workers)
