"""The report as tables and sentences, for the terminal and for an HTML page with plots."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from streamrec.evaluation.html import Bar, Line, Page, Table
from streamrec.inference.estimates import Estimate
from streamrec.services.queries.report import Day, Report, Row

_KEY = (
    "Brackets hold 95% intervals, by user. A hit is a positive event on an item in the list last pushed to that user. "
    "An impression is clicked if a positive event on its item follows within 30 minutes."
)
_EMPTY = (
    "Nothing has been counted in this period. Events show within a minute, while a worker and a scheduler run. "
    "Imported history is left out, unless its file holds impressions."
)

# Each with its estimate over the period, and its part and whole on one day.
_PLOTS: dict[str, tuple[Callable[[Row], Estimate | None], Callable[[Day], tuple[float, int]]]] = {
    "Hit rate, %": (lambda row: row.hit_rate, lambda day: (day.hits, day.positive)),
    "Click rate, %": (lambda row: row.click_rate, lambda day: (day.clicks, day.impressions)),
    "Positive events per user": (lambda row: row.per_user["positive"], lambda day: (day.positive, day.users)),
    "Revenue per user": (lambda row: row.per_user["revenue"], lambda day: (day.revenue, day.users)),
}


def sentences(report: Report) -> list[str]:
    verdicts = [f"{verdict.experiment}: {verdict.reason}" for verdict in report.verdicts]
    return [*verdicts, *report.notes, *([] if report.rows or report.ended else [_EMPTY])]


def tables(report: Report) -> Iterator[Table]:
    """One for each slot, and one for each ended experiment."""
    for title, rows in _sections(report):
        yield _table(title, rows)


def page(report: Report) -> Page:
    written = Page("streamrec report")
    for sentence in [*sentences(report), _KEY]:
        written.paragraph(sentence)
    for title, rows in _sections(report):
        written.table(_table(title, rows))
        for name, (estimate_of, on_day) in _PLOTS.items():
            scale = 100 if name.endswith("%") else 1
            found = [(row, estimate) for row in rows if (estimate := estimate_of(row))]
            if not any(estimate.value for _, estimate in found):
                continue
            written.bar_plot(name, (_bar(_name(row), estimate, scale) for row, estimate in found))
            lines = []
            for row, _ in found:
                days = [(day.day, *on_day(day)) for day in row.daily if on_day(day)[1]]
                lines.append(Line(_name(row), [x for x, *_ in days], [scale * part / whole for _, part, whole in days]))
            if any(len(line.x) > 1 for line in lines):
                written.line_plot(f"{name}, by day", lines, "", "")
    return written


def _sections(report: Report) -> Iterator[tuple[str, list[Row]]]:
    period = f"since {report.since}" if report.since else "all time"
    for slot, group in groupby(report.rows, attrgetter("slot")):
        rows = list(group)
        yield f"Slot {slot}, {period}{f'; {_run(rows[0])}' if rows[0].experiment else ''}", rows
    for (slot, _), group in groupby(report.ended, attrgetter("slot", "started")):
        rows = list(group)
        yield f"Ended in slot {slot}, {period}: {_run(rows[0])}", rows


def _run(row: Row) -> str:
    return f"experiment {row.experiment} from {row.started:%Y-%m-%d %H:%M} UTC"


def _name(row: Row) -> str:
    return row.variant or "no experiment"


def _table(title: str, rows: list[Row]) -> Table:
    """With a column for each variant. Figures that are 0 throughout, or repeat others, are left out."""
    lines = [["users", *(f"{row.users:,}" for row in rows)]]

    def add(name: str, totals: Sequence[float], means: list[Estimate | None]) -> None:
        if any(totals):
            lines.append([name, *(f"{total:,.2f}" if isinstance(total, float) else f"{total:,}" for total in totals)])
            largest = max((mean.value for mean in means if mean), default=0)
            style = ",.0f" if largest >= 1_000 else ".2f" if largest >= 0.2 else ".4f"
            lines.append([f"{name} per user", *(_interval(mean, style) for mean in means)])

    def add_figure(name: str, label: str = "") -> None:
        add(label or name, [getattr(row, name) for row in rows], [row.per_user[name] for row in rows])

    def add_rate(name: str, rates: list[Estimate | None]) -> None:
        if any(rates):
            lines.append([name, *(_interval(rate, ".1%") for rate in rates)])

    if len(kinds := sorted({kind for row in rows for kind in row.by_type})) > 1:
        add_figure("events")
    for kind in kinds:
        means = [row.by_type_per_user.get(kind, Estimate(0) if row.users else None) for row in rows]
        add(f"{kind} events", [row.by_type.get(kind, 0) for row in rows], means)
    if any(row.positive != row.events for row in rows):
        add_figure("positive", "positive events")
    add_figure("hits")
    add_rate("hit rate", [row.hit_rate for row in rows])
    add_figure("impressions")
    add_figure("clicks")
    add_rate("click rate", [row.click_rate for row in rows])
    add_figure("revenue")
    return Table(["", *map(_name, rows)], lines, title)


def _interval(estimate: Estimate | None, style: str) -> str:
    if estimate is None:
        return "–"
    bounds = "" if estimate.low is None else f" ({estimate.low:{style}}–{estimate.high:{style}})"
    return f"{estimate.value:{style}}{bounds}"


def _bar(name: str, estimate: Estimate, scale: int) -> Bar:
    return Bar(name, estimate.value * scale, [bound and bound * scale for bound in (estimate.low, estimate.high)])
