"""Reads CSV and TSV as people save them.

Polars splits the lines that are each one well-formed row. Python's csv module takes the few others one at a time, so
that a broken row costs no other row, and each row keeps its true line.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.fields.documents import too_large
from streamrec.events.fields.mapping import Table
from streamrec.events.fields.verdicts import RowStatus
from streamrec.events.files import base
from streamrec.events.files.base import RawChunk, find_name, line_blocks, normal_name
from streamrec.events.files.opening import opened
from streamrec.events.files.spreadsheets import restored_dates, restored_ids
from streamrec.settings.sources import Source

DELIMITERS = ",;\t|"
MAX_COLUMNS = 1000
HEADER_LINES = 50  # how far down the header may be
ROW_LINES = 200  # how many lines one row may span
_DECIMAL_COMMA = r"^[0-9.]+,(?:[0-9]{1,2}|[0-9]{4,})$"
_NULLS = ["", r"\N", "NULL"]


class CsvFile:
    has_fixed_columns = True

    def __init__(self, path: Path, source: Source, max_bytes: int, needed: Sequence[str]) -> None:
        """The header is the row that names most of `needed`. A row may end early, but not before any of those."""
        self._path = path
        self._encoding = "utf-8-sig" if source.encoding == "utf-8" else source.encoding
        self._max_bytes = max_bytes
        self._source = source
        self._head, _ = next(self._blocks(), ([], 1.0))
        del self._head[HEADER_LINES + base.SAMPLE_ROWS :]
        self._header_line, self._delimiter, self.names = _find_header(self._head, needed)
        if len(self.names) > MAX_COLUMNS:
            raise StreamrecError(f"{path} has more than {MAX_COLUMNS} columns")
        self._shortest = min(1 + max([1, *self._positions(needed).values()]), len(self.names))

    def has(self, path: str) -> bool:
        return find_name(self.names, path) is not None

    def sample(self, name: str) -> list[object]:
        position = self.names.index(name)
        rows = (_cells(line, self._delimiter) for line in self._head[self._header_line :])
        return [row[position] for row in rows if position < len(row)]

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        positions = self._positions(paths)
        blocks = self._blocks()
        block = next(blocks, None)
        first, taken = 1, self._header_line  # `taken` lines of this block belong to what came before
        while block:
            (lines, fraction), block = block, next(blocks, None)
            own = lines[taken:]
            ahead = block[0][:ROW_LINES] if block else []
            raw, overrun = self._parse(own, ahead, first + taken, positions, fraction)
            first, taken = first + len(lines), max(taken - len(lines), 0) + overrun
            if len(raw.lines):
                yield raw

    def _positions(self, paths: Sequence[str]) -> dict[str, int]:
        found = {path: name for path in paths if (name := find_name(self.names, path)) is not None}
        for name in found.values():
            if self.names.count(name) > 1:
                raise StreamrecError(f"{self._path} has two columns named {name}; remove or rename one")
        return {path: self.names.index(name) for path, name in found.items()}

    def _blocks(self) -> Iterator[tuple[list[str], float]]:
        with opened(self._path) as content:
            text = io.TextIOWrapper(content.stream, self._encoding, errors="replace")
            for lines in line_blocks(text, "\n", self._max_bytes):
                yield lines, content.fraction()

    def _parse(
        self, lines: list[str], ahead: list[str], first: int, positions: dict[str, int], fraction: float
    ) -> tuple[RawChunk, int]:
        """The rows that start in `lines`, and how many lines of `ahead` the last of them took."""
        text = pl.Series(lines, dtype=pl.String)
        delimiter = pl.escape_regex(self._delimiter)
        cell = f'(?:"(?:[^"]|"")*"|[^"{delimiter}]*)'
        starts = ~text.str.contains(rf'^[\s"\x1a{delimiter}]*$').to_numpy()
        starts &= (text != self._head[self._header_line - 1]).to_numpy()  # files joined end to end repeat the header
        regular = text.str.contains(f"^{cell}(?:{delimiter}{cell}){{{len(self.names) - 1}}}$").to_numpy()
        regular = regular & (text.str.len_bytes() <= self._max_bytes).to_numpy() & starts

        irregular: dict[int, list[str] | str] = {}
        around, end = lines + ahead, 0
        for start in np.flatnonzero(starts & ~regular).tolist():
            if start >= end:
                irregular[start], span = self._irregular_row(around, start)
                end = start + span
                starts[start + 1 : end] = regular[start + 1 : end] = False

        rows = np.flatnonzero(starts)
        status = RowStatus(len(rows))
        for row, odd in zip(np.searchsorted(rows, list(irregular)).tolist(), irregular.values(), strict=True):
            if isinstance(odd, str):
                status.reject_row(row, odd)
        frame = self._split(text.filter(regular), sorted(set(positions.values())))
        if irregular:
            odd_cells = {
                n: [None if isinstance(r, str) else r[int(n)] for r in irregular.values()] for n in frame.columns
            }
            order = np.argsort(np.concatenate([np.flatnonzero(regular), list(irregular)]))
            frame = pl.concat([frame, pl.DataFrame(odd_cells, frame.schema)])[order]
        cells = {path: self._tidy(frame[str(position)], path, status) for path, position in positions.items()}
        table = Table(dict(cells), status, self._source.decimal or self._decimal_mark(cells))
        return RawChunk(table, first + rows, lambda some: [lines[n] for n in rows[some]], fraction), max(
            end - len(lines), 0
        )

    def _decimal_mark(self, cells: dict[str, pl.Series]) -> str | None:
        """In a comma-separated file, 1.234 is a fraction, unless some number has a decimal comma."""
        paths = [path for field in ("value", "played_ms", "duration_ms") for path in self._source.paths(field)]
        commas = (cells[path].str.contains(_DECIMAL_COMMA).any() for path in paths if path in cells)
        return "." if self._delimiter == "," and not any(commas) else None

    def _split(self, regular: pl.Series, positions: list[int]) -> pl.DataFrame:
        names = [str(position) for position in range(len(self.names))]
        content = f"{self._delimiter.join(names)}\n{regular.str.join(chr(10)).item()}".encode()
        return pl.read_csv(content, separator=self._delimiter, columns=positions, infer_schema=False)

    def _irregular_row(self, lines: list[str], start: int) -> tuple[list[str] | str, int]:
        """The cells of the row at `start`, or why it has none, and the number of lines that it takes."""
        if len(lines[start].encode()) > self._max_bytes:
            return too_large(self._max_bytes), 1
        following = (lines[line] + "\n" for line in range(start, min(start + ROW_LINES, len(lines))))
        reader = csv.reader(following, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            cells, span = next(reader), reader.line_num
        except csv.Error:
            cells, span = lines[start].split("\t"), 1
            if self._delimiter != "\t" or len(cells) != len(self.names):  # most TSV has no quoting at all
                return "a quote is not closed, or text follows the closing quote", 1
        width = len(self.names)
        if len(cells) < (self._shortest if span == 1 else width) or any(map(str.strip, cells[width:])):
            ragged = f"the row has {len(cells)} cells, and the header {width}"
            return ragged if span == 1 else "a quote is not closed", 1
        return cells + [""] * (width - len(cells)), span

    def _tidy(self, cells: pl.Series, path: str, status: RowStatus) -> pl.Series:
        cells = cells.str.strip_chars()
        cells = cells.set(cells.is_in(_NULLS).fill_null(False), None)
        undecoded = f"{path} is not valid {self._encoding.removesuffix('-sig').upper()}; save the file as UTF-8"
        status.reject(cells.str.contains("\ufffd", literal=True).fill_null(False).to_numpy(), undecoded)
        if any(path in self._source.paths(field) for field in ("user_id", "item_id", "event_id")):
            return restored_ids(cells, path, status)
        if path in self._source.paths("timestamp") and not self._source.time_unit:
            return restored_dates(cells)
        return cells


def _find_header(lines: list[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line, delimiter and names of the first row that has the most needed names, or else the most cells."""
    wanted = set(map(normal_name, needed))

    def likelihood(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, names = candidate
        known = len(wanted.intersection(map(normal_name, names)))
        return known, -number if known else 0, sum(map(bool, names))

    candidates = (
        (number, delimiter, [re.sub(r"^#\s*", "", name.strip()) for name in _cells(line, delimiter)])
        for number, line in enumerate(lines[:HEADER_LINES], 1)
        for delimiter in DELIMITERS
    )
    return max(candidates, key=likelihood, default=(1, ",", []))


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return []
