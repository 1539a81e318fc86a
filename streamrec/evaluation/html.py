"""A report as one HTML file: text, tables and SVG plots. All text is escaped, and the page fetches nothing."""

import logging
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from html import escape
from io import StringIO
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from streamrec.errors import StreamrecError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# One for each method that a report can hold. All show on both a light and a dark page.
_COLOURS = (
    *("#2f6fde", "#e07b1a", "#1f9d6b", "#d1435b", "#8a5cd0", "#14b8d4", "#b8a000", "#e377c2"),
    *("#7b8794", "#9c5f3c", "#7fbf2a", "#b02fa0", "#8fa8f0", "#1a7f8c", "#f09080"),
)
_WIDTH = 360  # points; about a phone's width, so that text in a plot never shrinks much
_PLOT_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "axes.axisbelow": True}
# The last two rules give what matplotlib draws in black the page's text colour, which follows light and dark.
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.55 system-ui, sans-serif; max-width: 58rem; margin: 2.5rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.7rem } h2 { font-size: 1.2rem; margin-top: 2.5rem } figcaption { font-weight: 600 }
figure { margin: 1rem 0; overflow-x: auto }
.plot { display: inline-block; width: min(100%, 28rem); vertical-align: top } svg { width: 97% }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #8884; text-align: left }
th { color: light-dark(#59636e, #9aa4af); font-size: .85rem } .number { text-align: right; white-space: nowrap }
text { fill: currentColor; font-family: inherit !important }
[style*="stroke: #000000"] { stroke: currentColor !important }
"""


class Table(NamedTuple):
    """A titled table, with its fields in the order that `print_table` takes them."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str


class Bar(NamedTuple):
    """One bar of a bar plot. `detail` follows the method's name in the label, as in ", training"."""

    method: str
    value: float
    interval: Sequence[Any] = (None, None)  # the low and high ends, if known
    detail: str = ""


class Line(NamedTuple):
    """One line of a line plot. `x` and `y` have equal lengths, and `detail` is as for a bar."""

    method: str
    x: Sequence[float] | Sequence[date]
    y: Sequence[float]
    dashed: bool = False
    detail: str = ""


class Page:
    """An HTML report. Add parts in reading order, then call `write`.

    A method has one colour in all the plots of a page. Plots leave out values that are not finite.
    """

    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts = [f"<h1>{self._title}</h1>"]
        self._colours: dict[str, str] = defaultdict(cycle(_COLOURS).__next__)

    def heading(self, text: str) -> None:
        """Start a section."""
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        """Add a paragraph of plain text."""
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, table: Table) -> None:
        """Start a section with a table. None shows as a dash, and a column of numbers is aligned right."""
        rows = [[_text(cell) for cell in row] for row in table.rows]
        numeric = [all(row[i].lstrip("+-")[:1] in "–0123456789" for row in rows) for i in range(len(table.columns))]
        classes = [' class="number"' if number else "" for number in numeric]

        def line(tag: str, texts: Sequence[str]) -> str:
            cells = (f"<{tag}{kind}>{escape(text)}</{tag}>" for kind, text in zip(classes, texts, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        body = line("th", table.columns) + "".join(line("td", row) for row in rows)
        self.heading(table.title)
        self._parts.append(f"<figure><table>{body}</table></figure>")

    def bar_plot(self, title: str, bars: Iterable[Bar]) -> None:
        """Draw horizontal bars from zero, top to bottom, each with its value and any interval."""
        if not (bars := [bar for bar in bars if math.isfinite(bar.value)]):
            return
        with self._plot(title, height=30 + 22 * len(bars)) as axes:
            for row, bar in enumerate(bars):
                axes.barh(row, bar.value, height=0.7, color=self._colours[bar.method])
                if None not in bar.interval:
                    axes.plot(bar.interval, [row, row], "|-", color="black", linewidth=1)
            axes.set_yticks(range(len(bars)), [bar.method + bar.detail for bar in bars])
            axes.secondary_yaxis("right").set_ticks(range(len(bars)), [_text(bar.value) for bar in bars])
            axes.set_ylim(len(bars) - 0.5, -0.5)

    def line_plot(self, title: str, lines: Sequence[Line], x_label: str, y_label: str, log_x: bool = False) -> None:
        """Draw lines above a legend. With `log_x`, every x must be positive, and the ticks fall on powers of two."""
        if not lines:
            return
        with self._plot(title, height=220 + 8 * len(lines)) as axes:
            for line in lines:
                marks, label = ".--" if line.dashed else ".-", line.method + line.detail
                axes.plot([_number(x) for x in line.x], line.y, marks, color=self._colours[line.method], label=label)
            if log_x:
                axes.set_xscale("log", base=2)
                axes.xaxis.set_major_formatter("{x:g}")
            if any(isinstance(x, date) for line in lines for x in line.x):
                axes.locator_params("x", nbins=5, integer=True, steps=[1, 2, 7, 10])
                axes.xaxis.set_major_formatter(lambda x, _: f"{date.fromordinal(round(x)):%b %d}")
            axes.set(xlabel=x_label, ylabel=y_label)
            axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)

    def render(self) -> str:
        """Return the whole page as HTML."""
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
            f"<title>{self._title}</title><style>{_STYLE}</style></head><body>\n"
            + "\n".join(self._parts)
            + "\n</body></html>\n"
        )

    def write(self, path: Path) -> None:
        """Save the page as UTF-8. Raises StreamrecError if the file cannot be written."""
        try:
            path.write_text(self.render(), "utf-8", errors="replace")
        except OSError as error:
            raise StreamrecError(f"cannot write the report to {path}: {error.strerror}") from None

    @contextmanager
    def _plot(self, title: str, height: int) -> Iterator[Axes]:
        """Yield empty axes, then add what was drawn on them as inline SVG. `height` is in points."""
        logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it reports on its font cache while being imported
        from matplotlib import figure, style

        with style.context(["default", _PLOT_STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
            plot, svg = figure.Figure((_WIDTH / 72, height / 72), layout="constrained"), StringIO()
            axes = plot.add_subplot(frame_on=False)
            axes.grid(color="grey", alpha=0.25)
            yield axes
            plot.savefig(svg, format="svg", transparent=True)
        shapes = svg.getvalue().partition("</metadata>")[2]
        self._parts.append(
            f'<figure class="plot"><figcaption>{escape(title)}</figcaption>'
            f'<svg role="img" aria-label="{escape(title)}" viewBox="0 0 {_WIDTH} {height}">{shapes}</figure>'
        )


def check_destination(report: Path, log: Path) -> None:
    """Raise StreamrecError if `report` cannot be written or is the log itself. Call it before any long work."""
    writable = os.access(report if report.exists() else report.parent, os.W_OK)
    if report.is_dir() or not report.parent.is_dir() or not writable or report.resolve() == log.resolve():
        raise StreamrecError(f"cannot write the report to {report}: give --html a writable file other than the log")


def _number(x: float | date) -> float:
    return x.toordinal() if isinstance(x, date) else x


def _text(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "–" if value is None else str(value)
