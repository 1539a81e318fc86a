"""The report as Prometheus gauges."""

from collections.abc import Iterator
from dataclasses import asdict

from prometheus_client import Gauge

from streamrec.inference.estimates import Estimate
from streamrec.services.queries.report import FIGURES, Report
from streamrec.services.runtime import metrics

type _Series = tuple[Gauge, tuple[str, ...]]


class ReportGauges:
    def __init__(self) -> None:
        self._shown: dict[_Series, float] = {}

    def show(self, report: Report | None) -> None:
        """Set the gauges, and remove the series that the report lacks."""
        old, self._shown = self._shown, dict(_values(report) if report else ())
        for (gauge, labels), value in self._shown.items():
            gauge.labels(*labels).set(value)
        for gauge, labels in old.keys() - self._shown.keys():
            gauge.remove(*labels)


def _values(report: Report) -> Iterator[tuple[_Series, float]]:
    for row in report.rows:
        group = row.slot, row.experiment or "", row.variant or ""
        sums = {name: getattr(row, name) for name in ("users", *FIGURES)}
        sums |= {f"{kind} events": count for kind, count in row.by_type.items()}
        yield from (((metrics.REPORT_FIGURE, (*group, name)), value) for name, value in sums.items())
        means = row.per_user | {f"{kind} events": mean for kind, mean in row.by_type_per_user.items()}
        rates = {"hit rate": row.hit_rate, "click rate": row.click_rate}
        for name, estimate in (rates | {f"{name} per user": mean for name, mean in means.items()}).items():
            yield from _bounds(metrics.REPORT_ESTIMATE, (*group, name), estimate)
    for verdict in report.verdicts:
        yield (metrics.VERDICT, (verdict.experiment, verdict.state, verdict.winner or "")), 1
        yield from _bounds(metrics.LIFT, (verdict.experiment, verdict.leader or "", verdict.rival or ""), verdict.lift)


def _bounds(gauge: Gauge, labels: tuple[str, ...], estimate: Estimate | None) -> Iterator[tuple[_Series, float]]:
    for bound, value in asdict(estimate).items() if estimate else ():
        if value is not None:
            yield (gauge, (*labels, bound)), value
