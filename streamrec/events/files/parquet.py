"""Reads Parquet. A row's line is its number, from 1."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import msgspec
import numpy as np
import polars as pl

from streamrec.events.fields.mapping import Table
from streamrec.events.fields.verdicts import RowStatus, as_text
from streamrec.events.files import base
from streamrec.events.files.base import RawChunk, find_name
from streamrec.events.files.opening import opened, read_errors


class ParquetFile:
    has_fixed_columns = True

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path = path
        with opened(path) as content:
            if content.stream is not content.raw:  # Parquet is read from its end, which a compressed stream hides
                unpacked = cleanup.enter_context(NamedTemporaryFile(suffix=".parquet"))  # noqa: SIM115
                shutil.copyfileobj(content.stream, unpacked)
                unpacked.flush()
                path = Path(unpacked.name)
            self._scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            self._schema = self._scan.collect_schema()
        self.names = self._schema.names()

    def has(self, path: str) -> bool:
        return self._expression(path) is not None

    def sample(self, name: str) -> list[object]:
        if self._schema[name].is_nested() or self._schema[name] in (pl.Binary, pl.Duration):
            return []
        first = self._scan.head(base.SAMPLE_ROWS).select(pl.nth(self.names.index(name)))
        with read_errors(self._path):
            return as_text(first.collect().to_series()).to_list()

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        wanted = [found.alias(path) for path in paths if (found := self._expression(path)) is not None]
        with read_errors(self._path):
            total = self._scan.select(pl.len()).collect().item()
            for start in range(0, total, base.CHUNK_ROWS):
                frame = self._scan.slice(start, base.CHUNK_ROWS).select(wanted).collect()
                table = Table(dict(frame.to_dict()), RowStatus(len(frame)))
                end = start + len(frame)
                yield RawChunk(table, np.arange(start + 1, end + 1), partial(_texts_of, frame), end / total)

    def _expression(self, path: str) -> pl.Expr | None:
        """A column of that very name, or else a path into structs and lists."""
        root, *steps = [path] if find_name(self.names, path) else path.split(".")
        if (name := find_name(self.names, root)) is None:
            return None
        found, kind = pl.nth(self.names.index(name)), self._schema[name]
        for step in steps:
            if isinstance(kind, pl.Struct) and step in kind.to_schema():
                found, kind = found.struct.field(step), pl.Schema(kind.to_schema())[step]
            elif isinstance(kind, pl.List) and step.isdecimal():
                found, kind = found.list.get(int(step), null_on_oob=True), pl.Schema({step: kind.inner})[step]
            else:
                return None
        return found


def _texts_of(frame: pl.DataFrame, rows: list[int]) -> list[str]:
    """As JSON, of the columns that were read."""
    columns = [as_text(cells) if cells.dtype in (pl.Datetime, pl.Date) else cells for cells in frame[rows]]
    return [msgspec.json.encode(row).decode() for row in pl.DataFrame(columns).iter_rows(named=True)]
