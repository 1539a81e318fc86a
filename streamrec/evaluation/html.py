"""A report as one HTML file: text, tables and SVG plots. All text is escaped, and the page fetches nothing."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from streamrec.errors import StreamrecError

_COLOURS = ("#2f6fde", "#e07b1a", "#1f9d6b", "#d1435b", "#8a5cd0", "#14a3b8", "#a3861c", "#d45fb0", "#7b8794")
_WIDTH = 760
_STYLE = """
:root { color-scheme: light dark; --faint: #8884; --quiet: light-dark(#59636e, #9aa4af) }
body { font: 15px/1.55 system-ui, sans-serif; max-width: 58rem; margin: 2.5rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
h1 { font-size: 1.7rem } h2 { font-size: 1.2rem; margin-top: 2.5rem }
figure { margin: 1.5rem 0; overflow-x: auto } figcaption { font-weight: 600; margin-bottom: .4rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .35rem .6rem; border-bottom: 1px solid var(--faint); text-align: left }
th { color: var(--quiet); font-size: .85rem } .number { text-align: right; white-space: nowrap }
svg { width: 100%; min-width: 30rem; font-size: 12px } text { fill: currentColor } .axis { fill: var(--quiet) }
.grid { stroke: var(--faint) } .whisker { stroke: currentColor; fill: none }
.legend span { margin-right: 1.2rem; display: inline-block; font-size: .85rem }
"""

Interval = tuple[float, float]


class Bar(NamedTuple):
    label: str
    value: float
    interval: Interval | None = None
    highlight: bool = False


class Line(NamedTuple):
    label: str
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[Interval] | None = None  # one for each point, drawn as a band
    dashed: bool = False
    colour: int | None = None  # lines with one number share a colour; by default each has its own


class Page:
    """Add parts in reading order, then `write`. Plots leave out values that are not finite."""

    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._parts = [f"<h1>{self._title}</h1>"]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """None shows as a dash. A column whose cells all start with a digit is aligned right."""
        cells = [["–" if cell is None else _text(cell) for cell in row] for row in rows]
        numeric = [
            all(row[column] == "–" or row[column].lstrip("+-−")[:1].isdigit() for row in cells)
            for column in range(len(columns))
        ]

        def line(tag: str, texts: Sequence[str]) -> str:
            openings = (f'<{tag} class="number">' if number else f"<{tag}>" for number in numeric)
            joined = "".join(f"{opening}{escape(text)}</{tag}>" for opening, text in zip(openings, texts, strict=True))
            return f"<tr>{joined}</tr>"

        body = "".join(line("td", row) for row in cells)
        self._parts.append(f"<figure><table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table></figure>")

    def bar_plot(self, title: str, bars: Iterable[Bar]) -> None:
        """Horizontal bars from zero, top to bottom."""
        bars = [bar for bar in bars if math.isfinite(bar.value)]
        if not bars:
            return
        reach = [[bar.value, *filter(math.isfinite, bar.interval or ())] for bar in bars]
        ticks = _ticks([0, *(value for values in reach for value in values)])
        left = min(20 + 7 * max(len(bar.label) for bar in bars), _WIDTH // 2)
        x, bottom = _scale(ticks, left, _WIDTH - 70), 26 * len(bars) + 4
        shapes = [_vertical_rule(x(tick), 0, bottom, _text(tick)) for tick in ticks]
        for row, (bar, values) in enumerate(zip(bars, reach, strict=True)):
            middle, (start, end) = 26 * row + 15, sorted([x(0), x(bar.value)])
            shapes += [
                _label(left - 8, middle + 4, bar.label, "end"),
                f'<rect x="{start}" y="{middle - 9}" width="{end - start:.1f}" height="18" rx="2" '
                f'fill="{_COLOURS[bar.highlight]}"/>',
                _label(x(max(0, *values)) + 6, middle + 4, _text(bar.value), "start"),
            ]
            if len(values) == 3:
                low, high = x(values[1]), x(values[2])
                shapes.append(f'<path class="whisker" d="M{low} {middle - 4}v8m0-4H{high}m0-4v8"/>')
        self._figure(title, bottom + 22, shapes)

    def line_plot(
        self, title: str, lines: Iterable[Line], x_label: str = "", y_label: str = "", log_x: bool = False
    ) -> None:
        """With `log_x`, every x must be positive, and the ticks fall on the points."""
        drawn = [(line, points) for line in lines if (points := _points(line))]
        if not drawn:
            return
        xs = sorted({point[0] for _, points in drawn for point in points})
        x_ticks = xs if log_x else _ticks(xs)
        y_ticks = _ticks([value for _, points in drawn for point in points for value in point[1:]])
        left, right, top, bottom = 70, _WIDTH - 24, 10, 280
        x, y = _scale(x_ticks, left, right, math.log if log_x else float), _scale(y_ticks, bottom, top)
        shapes = [_vertical_rule(x(tick), top, bottom, _text(tick)) for tick in x_ticks]
        for tick in y_ticks:
            shapes.append(f'<path class="grid" d="M{left} {y(tick)}H{right}"/>')
            shapes.append(_label(left - 8, y(tick) + 4, _text(tick), "end", "axis"))
        shapes.append(_label((left + right) / 2, bottom + 36, x_label, "middle", "axis"))
        shapes.append(f'<g transform="rotate(-90)">{_label(-(top + bottom) / 2, 12, y_label, "middle", "axis")}</g>')
        legend = []
        for index, (line, points) in enumerate(drawn):
            colour = _COLOURS[(index if line.colour is None else line.colour) % len(_COLOURS)]
            shapes += _curve(line, points, colour, x, y)
            mark = "╍" if line.dashed else "━"
            legend.append(f'<span><b style="color:{colour}">{mark}</b> {escape(line.label)}</span>')
        self._figure(title, bottom + 44, shapes, f'<div class="legend">{"".join(legend)}</div>')

    def render(self) -> str:
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
            f"<title>{self._title}</title><style>{_STYLE}</style></head><body>\n"
            + "\n".join(self._parts)
            + "\n</body></html>\n"
        )

    def write(self, path: Path) -> None:
        try:
            path.write_text(self.render(), "utf-8", errors="replace")
        except OSError as error:
            raise StreamrecError(f"cannot write the report to {path}: {error.strerror}") from None

    def _figure(self, title: str, height: int, shapes: list[str], below: str = "") -> None:
        svg = f'<svg role="img" aria-label="{escape(title)}" viewBox="0 0 {_WIDTH} {height}">{"".join(shapes)}</svg>'
        self._parts.append(f"<figure><figcaption>{escape(title)}</figcaption>{svg}{below}</figure>")


def check_destination(report: Path, log: Path) -> None:
    """Refuse, before any long work, a path that cannot take the report or that would overwrite the log."""
    writable = os.access(report if report.exists() else report.parent, os.W_OK)
    if report.is_dir() or not report.parent.is_dir() or not writable or report.resolve() == log.resolve():
        raise StreamrecError(f"cannot write the report to {report}: give --html a writable file other than the log")


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def _points(line: Line) -> list[tuple[float, float, float, float]]:
    """(x, y, low, high) for each finite point."""
    intervals = [(y, y) for y in line.y] if line.intervals is None else line.intervals
    return [
        (x, y, low if math.isfinite(low) else y, high if math.isfinite(high) else y)
        for x, y, (low, high) in zip(line.x, line.y, intervals, strict=True)
        if math.isfinite(x) and math.isfinite(y)
    ]


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that enclose the values."""
    low, high = float(min(values)), float(max(values))
    if math.isclose(low, high):
        high = low + (abs(low) or 1)
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(power * multiple for multiple in (1, 2, 5, 10, 20) if power * multiple * 6 >= high - low)
    return [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _scale(
    ticks: Sequence[float], start: float, end: float, warp: Callable[[float], float] = float
) -> Callable[[float], float]:
    low, span = warp(ticks[0]), warp(ticks[-1]) - warp(ticks[0])
    return lambda value: round(start + (end - start) * ((warp(value) - low) / span if span else 0.5), 1)


def _label(x: float, y: float, text: str, anchor: str, kind: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" class="{kind}">{escape(text)}</text>'


def _vertical_rule(x: float, top: float, bottom: float, text: str) -> str:
    return f'<path class="grid" d="M{x} {top}V{bottom}"/>' + _label(x, bottom + 16, text, "middle", "axis")


def _curve(
    line: Line, points: Sequence[Sequence[float]], colour: str, x: Callable[[float], float], y: Callable[[float], float]
) -> list[str]:
    middle, low, high = ([f"{x(point[0])},{y(point[column])}" for point in points] for column in (1, 2, 3))
    dashes = ' stroke-dasharray="6 4"' if line.dashed else ""
    return [
        f'<polygon points="{" ".join(low + high[::-1])}" fill="{colour}" opacity=".15"/>',
        f'<polyline points="{" ".join(middle)}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>',
        *(
            f'<circle cx="{x(at)}" cy="{y(value)}" r="3" fill="{colour}">'
            f"<title>{escape(line.label)}: {_text(float(value))}</title></circle>"
            for at, value, *_ in points
        ),
    ]
