"""Reads CSV and TSV as people save them.

Polars splits the lines that are each one well-formed row. Python's csv module takes the few others one at a time, so
that a broken row costs no other row, and each row keeps its true line.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.fields.documents import too_large
from streamrec.events.fields.mapping import Table
from streamrec.events.fields.paths import find_name, normal_name
from streamrec.events.fields.stored import IDENTITY_FIELD
from streamrec.events.fields.verdicts import RowStatus
from streamrec.events.files import base
from streamrec.events.files.base import DataFile, RawChunk, line_blocks
from streamrec.events.files.dialect import HEADER_LINES, find_header
from streamrec.events.files.opening import opened
from streamrec.events.files.spreadsheets import restored_dates, restored_ids
from streamrec.settings.sources import WINDOW_FIELDS, Source

MAX_COLUMNS = 1000
ROW_LINES = 200  # how many lines one row may span
_DECIMAL_COMMA = r"^[0-9.]+,(?:[0-9]{1,2}|[0-9]{4,})$"
_NULLS = ["", r"\N", "NULL"]


class CsvFile(DataFile):
    def __init__(self, path: Path, source: Source, max_bytes: int, needed: Sequence[str]) -> None:
        """The header is the row that names most of `needed`. A row may end early, but not before any of those."""
        self._path = path
        self._encoding = "utf-8-sig" if source.encoding == "utf-8" else source.encoding
        self._max_bytes = max_bytes
        self._source = source
        self._head, _ = next(self._blocks(HEADER_LINES + base.SAMPLE_ROWS), ([], 1.0))
        self._header_line, self._dialect, self.names = find_header(self._head, source, needed)
        self._delimiter = self._dialect.delimiter
        self._head = self._dialect.translated(self._head)
        first_names = self._dialect.cells(self._head[0]) if source.columns and self._head else []
        if first_names and list(map(normal_name, first_names)) == list(map(normal_name, self.names)):
            self._header_line = 1  # the file has the very header that `columns` gives
        self.hint = "" if source.columns else ", or columns if the file has no header"
        self.hint += ", or delimiter if that is wrong" if len(self.names) == 1 else ""
        if len(self.names) > MAX_COLUMNS:
            raise StreamrecError(f"{path} has more than {MAX_COLUMNS} columns")
        self._shortest = min(1 + max([1, *self._positions(needed).values()]), len(self.names))

    def sample(self, name: str) -> list[object]:
        position = self.names.index(name)
        return [row[position] for row in self._first_rows if position < len(row)]

    @cached_property
    def _first_rows(self) -> list[list[str]]:
        return list(map(self._dialect.cells, self._head[self._header_line :]))

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        positions = self._positions(paths)
        blocks = self._blocks(base.CHUNK_ROWS)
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

    def _blocks(self, rows: int) -> Iterator[tuple[list[str], float]]:
        with opened(self._path) as content:
            text = io.TextIOWrapper(content.stream, self._encoding, errors="replace")
            for lines in line_blocks(text, "\n", self._max_bytes, rows):
                yield lines, content.fraction()

    def _parse(
        self, lines: list[str], ahead: list[str], first: int, positions: dict[str, int], fraction: float
    ) -> tuple[RawChunk, int]:
        """The rows that start in `lines`, and how many lines of `ahead` the last of them took."""
        around = self._dialect.translated(lines + ahead)
        text = pl.Series(around, dtype=pl.String)[: len(lines)]
        delimiter = pl.escape_regex(self._delimiter)
        cell = f'(?:"(?:[^"]|"")*"|[^"{delimiter}]*)'
        starts = ~text.str.contains(rf'^[\s"\x1a{delimiter}]*$').to_numpy()
        if self._header_line:  # files joined end to end repeat the header
            starts &= (text != self._head[self._header_line - 1]).to_numpy()
        regular = text.str.contains(f"^{cell}(?:{delimiter}{cell}){{{len(self.names) - 1}}}$").to_numpy()
        regular = regular & (text.str.len_bytes() <= self._max_bytes).to_numpy() & starts
        if escape := self._dialect.escape:
            regular &= ~text.str.contains(pl.escape_regex(escape) + self._dialect.escapable).to_numpy()

        irregular: dict[int, list[str] | str] = {}
        end = 0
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
        frame = self._split(text.filter(regular), sorted(set(positions.values())) or [0])
        if irregular:
            odd_cells = {
                n: [None if isinstance(r, str) else r[int(n)] for r in irregular.values()] for n in frame.columns
            }
            order = np.argsort(np.concatenate([np.flatnonzero(regular), list(irregular)]))
            frame = pl.concat([frame, pl.DataFrame(odd_cells, frame.schema)])[order]
        trimmed = pl.all().str.strip_chars()
        frame = frame.select(pl.when(~trimmed.is_in(_NULLS)).then(trimmed))
        cells = {path: frame[str(position)] for path, position in positions.items()}
        table = Table(dict(cells), status, self._source.decimal or self._decimal_mark(cells))
        raw = RawChunk(table, first + rows, lambda some: [lines[n] for n in rows[some]], fraction)
        return raw, max(end - len(lines), 0)

    def _decimal_mark(self, cells: dict[str, pl.Series]) -> str | None:
        """In a comma-separated file, 1.234 is a fraction, unless some number has a decimal comma."""
        paths = self._source.paths("value", "played_ms", "duration_ms")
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
        try:
            cells, span = self._dialect.read_row(following, strict=True)
        except csv.Error:
            cells, span = lines[start].split(self._delimiter), 1
            if self._delimiter in ",;|" or len(cells) != len(self.names):  # the others mostly have no quoting
                hint = "; set escape = '\\' in a source" if '\\"' in lines[start] and not self._dialect.escape else ""
                return f"a quote is not closed, or text follows the closing quote{hint}", 1
        width = len(self.names)
        if len(cells) < (self._shortest if span == 1 else width) or any(map(str.strip, cells[width:])):
            expected = "columns has" if self._source.columns else "the header"
            ragged = f"the row has {len(cells)} cells, and {expected} {width}"
            ragged += "; see delimiter in a source" if len(cells) == 1 and self._source.columns else ""
            return ragged if span == 1 else "a quote is not closed", 1
        return cells + [""] * (width - len(cells)), span

    def tidy(self, table: Table) -> Table:
        frame = pl.DataFrame(table.columns)
        encoding = self._encoding.removesuffix("-sig").upper()
        for undecoded in frame.select(pl.all().str.contains("\ufffd", literal=True).fill_null(False)):
            reason = f"{undecoded.name} is not valid {encoding}; save the file as UTF-8, or set encoding in a source"
            table.status.reject(undecoded.to_numpy(), reason)
        return table._replace(columns={cells.name: self._restored(cells, cells.name, table.status) for cells in frame})

    def _restored(self, cells: pl.Series, path: str, status: RowStatus) -> pl.Series:
        if path in self._source.paths("user_id", "item_id", "event_id", "previous_id"):
            return restored_ids(cells, path, status, exported=self.has(IDENTITY_FIELD))
        if path in self._source.paths("timestamp", *WINDOW_FIELDS) and not self._source.time_unit:
            return restored_dates(cells)
        return cells
