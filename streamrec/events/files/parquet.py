"""Reads Parquet. A row's line is its number, from 1."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamrec.events.fields.mapping import Table
from streamrec.events.fields.paths import descend_typed, find_name
from streamrec.events.fields.verdicts import RowStatus, as_text
from streamrec.events.files import base
from streamrec.events.files.base import DataFile, RawChunk
from streamrec.events.files.footer import read_footer
from streamrec.events.files.opening import ALWAYS_ALLOWED_BYTES, opened, read_errors, require_plausible_size

_SHOWN_CHARACTERS = 2000
_UUID_GROUPS = r"^(.{8})(.{4})(.{4})(.{4})(.{12})$"


class ParquetFile(DataFile):
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path = path
        with opened(path) as content:
            self._size = content.size
            if content.stream is not content.raw:  # Parquet is read from its end, which a compressed stream hides
                unpacked = cleanup.enter_context(NamedTemporaryFile(suffix=".parquet"))  # noqa: SIM115
                shutil.copyfileobj(content.stream, unpacked)
                unpacked.flush()
                path = Path(unpacked.name)
            self._scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            self._schema = self._scan.collect_schema()
            self._footer = read_footer(path)
        self.names = self._schema.names()
        self.can_nest = any(kind.is_nested() for kind in self._schema.dtypes())
        self.rows = sum(group.rows for group in self._footer.row_groups)

    def has(self, path: str) -> bool:
        return self._find(path) is not None

    def holds_objects(self, name: str) -> bool:
        kind = self._schema.get(name, pl.String())
        return (kind.inner if isinstance(kind, pl.List | pl.Array) else kind).is_nested()

    def sample(self, name: str) -> list[object]:
        kind = self._schema[name]
        if kind.is_nested() or kind in (pl.Binary, pl.Duration) or self._bytes_a_row({name}) > _SHOWN_CHARACTERS:
            return []
        column = self._scan.select(pl.nth(self.names.index(name)))
        with read_errors(self._path):
            if name in self._footer.unsized_columns and _bytes(column.head(1).collect()[name]) > _SHOWN_CHARACTERS:
                return []
            first = column.head(base.SAMPLE_ROWS).collect().to_series()
        return as_text(first).to_list() if _bytes(first) < base.CHUNK_BYTES else []

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        """Sizes are checked in the footer, and again in memory, where a dictionary's repeated values first show."""
        found = {path: column for path in paths if (column := self._find(path))}
        names, wanted = {name for name, _ in found.values()}, [value.alias(p) for p, (_, value) in found.items()]
        for group in self._footer.row_groups:
            require_plausible_size(self._path, sum(group.unpacked[name] for name in names), self._size)
        longest = min(base.CHUNK_ROWS, max(1, int(ALWAYS_ALLOWED_BYTES / max(self._bytes_a_row(names), 1))))
        start, unpacked, step = 0, 0, 1 if names & self._footer.unsized_columns else longest
        with read_errors(self._path):
            while start < self.rows:
                read = self._scan.slice(start, step).select(wanted or [pl.int_range(pl.len()).alias("")]).collect()
                if read.is_empty():
                    raise OSError("it has fewer rows than its Parquet footer says")
                unpacked += (size := sum(map(_bytes, read)))
                require_plausible_size(self._path, unpacked, self._size)
                step = min(longest, step * (4 if size < base.CHUNK_BYTES else 1))
                for frame in _pieces(read):
                    lines, start = np.arange(len(frame)) + start + 1, start + len(frame)
                    table = Table(dict(frame.to_dict()), RowStatus(len(frame)))
                    yield RawChunk(table, lines, partial(_texts_of, frame), start / self.rows)

    def _bytes_a_row(self, names: set[str]) -> float:
        """The average for these columns, in the row group where it is highest."""
        groups = self._footer.row_groups
        return max((sum(g.unpacked[name] for name in names) / max(g.rows, 1) for g in groups), default=0)

    def _find(self, path: str) -> tuple[str, pl.Expr] | None:
        """The top-level column and the value: of a column of that very name, or else of a path into one."""
        root, *steps = [path] if find_name(self.names, path) else path.split(".")
        if (name := find_name(self.names, root)) is None:
            return None
        column, kind = pl.nth(self.names.index(name)), self._schema[name]
        value = descend_typed(
            _uuids_as_text(column, kind) if name in self._footer.uuid_columns else column, kind, steps
        )
        return None if value is None else (name, value)


def _uuids_as_text(column: pl.Expr, kind: Any) -> pl.Expr:
    """Polars reads a UUID as its 16 bytes."""
    if isinstance(kind, pl.Struct):
        return column.struct.with_fields(_uuids_as_text(pl.field(f.name), f.dtype).alias(f.name) for f in kind.fields)
    if isinstance(kind, pl.List):
        return column.list.eval(_uuids_as_text(pl.element(), kind.inner))
    if kind != pl.Binary:
        return column
    written = column.bin.encode("hex").str.replace(_UUID_GROUPS, "${1}-${2}-${3}-${4}-${5}")
    return pl.when(column.bin.size() == 16).then(written.cast(pl.Binary)).otherwise(column)


def _bytes(cells: pl.Series) -> int:
    """The size of the cells once each has its own copy of its value."""
    if cells.dtype in (pl.Categorical, pl.Enum):
        return int(cells.cat.len_bytes().cast(pl.Int64).sum())
    if cells.dtype == pl.Struct:
        return sum(map(_bytes, cells.struct.unnest()))
    return _bytes(cells.explode()) if cells.dtype in (pl.List, pl.Array) else int(cells.estimated_size())


def _pieces(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The frame, halved until each piece is of a chunk's size."""
    if len(frame) < 2 or sum(map(_bytes, frame)) <= base.CHUNK_BYTES:
        yield frame
    else:
        yield from _pieces(frame[: len(frame) // 2])
        yield from _pieces(frame[len(frame) // 2 :])


def _texts_of(frame: pl.DataFrame, rows: list[int]) -> list[str]:
    """As JSON, of the columns that were read."""
    shown = frame[rows].with_columns(pl.col(pl.String).str.head(_SHOWN_CHARACTERS))
    columns = [as_text(cells) if cells.dtype in (pl.Datetime, pl.Date) else cells for cells in shown]
    return [msgspec.json.encode(row).decode() for row in pl.DataFrame(columns).iter_rows(named=True)]
