"""How the cells of a CSV file are delimited and quoted, and where its header is."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from streamrec.events.fields.paths import normal_name
from streamrec.settings.sources import Source

DELIMITERS = ",;\t|"
HEADER_LINES = 50  # how far down the header may be
# Polars and the csv module take a delimiter of one byte, so this one replaces any other.
_STAND_IN = "\x1f"


class Dialect(NamedTuple):
    written: str  # the delimiter in the file
    escape: str | None

    @property
    def delimiter(self) -> str:
        """The delimiter in lines that `translated` gives."""
        return self.written if len(self.written.encode()) == 1 and self.written != " " else _STAND_IN

    def translated(self, lines: list[str]) -> list[str]:
        if self.delimiter == self.written:
            return lines
        text, between = pl.Series(lines, dtype=pl.String), pl.escape_regex(self.written)
        if self.written == " ":
            text, between = text.str.strip_chars(" "), " +"
        escape = pl.escape_regex(self.escape or "")
        quoted = f'"(?:{escape}.|[^"{escape}]|"")*"' if escape else '"(?:[^"]|"")*"'
        ended = (text + "\n").str.replace_all(f"({quoted}|.*?)(?:{between}|\n)", "${1}" + _STAND_IN)
        return ended.str.strip_suffix(_STAND_IN).to_list()

    @property
    def escapable(self) -> str:
        """A pattern for what the escape character acts on. Before anything else, as in \\N, it is ordinary text."""
        return f'(?:"|{pl.escape_regex(self.escape or "")}|{pl.escape_regex(self.delimiter)}|$)'

    def read_row(self, lines: Iterable[str], strict: bool) -> tuple[list[str], int]:
        """The cells of the first row in translated `lines`, and how many lines it takes. Raises csv.Error."""
        if self.escape:
            escapes = re.compile(f"{re.escape(self.escape)}({self.escapable})?")
            lines = (escapes.sub(lambda found: found[0] * (1 if found[1] is not None else 2), line) for line in lines)
        options = {"delimiter": self.delimiter, "escapechar": self.escape, "skipinitialspace": True, "strict": strict}
        reader = csv.reader(lines, **options)  # type: ignore[arg-type]
        cells = next(reader, [])
        if self.delimiter != self.written:
            cells = [cell.replace(_STAND_IN, self.written) for cell in cells]
        return cells, reader.line_num

    def cells(self, line: str) -> list[str]:
        """The cells of one translated line, however it is quoted."""
        with suppress(csv.Error):
            return self.read_row([line], strict=False)[0]
        return []


def find_header(lines: list[str], source: Source, needed: Sequence[str]) -> tuple[int, Dialect, list[str]]:
    """The line, dialect and names of the first row that has the most needed names, or else the most cells.

    A source's `columns` stand for a header on line 0.
    """
    head = "".join(lines[:HEADER_LINES])
    delimiters = [source.delimiter] if source.delimiter else [one for one in DELIMITERS if one in head] or [","]
    dialects = [Dialect(written, source.escape) for written in delimiters]
    rows = [(dialect, list(map(dialect.cells, dialect.translated(lines[:HEADER_LINES])))) for dialect in dialects]
    if columns := source.columns:
        dialect, _ = max(rows, key=lambda found: sum(len(cells) >= len(columns) for cells in found[1]))
        return 0, dialect, list(columns)
    wanted = set(map(normal_name, needed))

    def likelihood(candidate: tuple[int, Dialect, list[str]]) -> tuple[int, int, int, int]:
        number, _, names = candidate
        known = len(wanted.intersection(map(normal_name, names)))
        return known, -number if known else 0, sum(map(bool, names)), -number

    candidates = (
        (number, dialect, [name.strip().removeprefix("#").lstrip() for name in cells])
        for dialect, found in rows
        for number, cells in enumerate(found, 1)
    )
    return max(candidates, key=likelihood, default=(1, dialects[0], []))
