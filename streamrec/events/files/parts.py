"""The input of a command: one file, or a folder of part files that are read as one."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

import polars as pl
import xxhash

from streamrec.errors import StreamrecError
from streamrec.events.fields.mapping import required_paths
from streamrec.events.fields.paths import find_name
from streamrec.events.files.base import DataFile, RawChunk
from streamrec.events.files.delimited import CsvFile
from streamrec.events.files.filldown import FillDown
from streamrec.events.files.jsonlines import JsonFile
from streamrec.events.files.opening import content_hash, format_of, read_errors
from streamrec.events.files.parquet import ParquetFile
from streamrec.settings.sources import Source

REJECTS_SUFFIX = ".rejected.jsonl"


class Part(DataFile):
    """One file, with the source's `fill_down` applied, and the columns that its folders name, as in `type=like`."""

    def __init__(self, file: DataFile, path: Path, root: Path, source: Source, span: tuple[float, float]) -> None:
        self.file, self.path = file, path
        self.label = "" if path == root else f"{path.relative_to(root)}: "
        pairs = (folder.split("=", 1) for folder in path.relative_to(root).parts[:-1] if "=" in folder)
        self._constants = {name: unquote(value) for name, value in pairs if not find_name(file.names, name)}
        # Parts in two such folders can have the same content, and still hold different events.
        self.partition = xxhash.xxh3_64_hexdigest(ascii(self._constants).encode()) if self._constants else ""
        self._fill_down, (self.start, self._end) = source.fill_down, span  # as fractions of the whole input
        self.names = [*file.names, *self._constants]
        self.has_fixed_columns, self.can_nest, self.hint = file.has_fixed_columns, file.can_nest, file.hint

    def has(self, path: str) -> bool:
        return super().has(path) or self.file.has(path)

    def holds_objects(self, name: str) -> bool:
        return self.file.holds_objects(name)

    def sample(self, name: str) -> list[object]:
        return [self._constants[name]] if name in self._constants else self.file.sample(name)

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        """`fraction` is of the whole input."""
        constants = {path: self._constants[name] for path in paths if (name := find_name(self._constants, path))}
        fill_down = FillDown(path for path in paths if find_name(self._fill_down, path) and self.file.has(path))
        for raw in self.file.chunks(paths):
            fill_down.apply(raw.table)
            table = self.file.tidy(raw.table)
            for path, value in constants.items():
                cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
                table.columns[path] = pl.repeat(cell, len(raw.lines), dtype=pl.String, eager=True)
            yield raw._replace(table=table, fraction=self.start + (self._end - self.start) * raw.fraction)


class Parts:
    """Opens the files of an input one at a time, each time that it is iterated. Empty parts are skipped."""

    def __init__(self, path: Path, source: Source, max_bytes: int, needed: Sequence[str]) -> None:
        """`needed` are the names by which a CSV file's header is recognised."""
        self.path, self._source, self._max_bytes, self._needed = path, source, max_bytes, needed
        self._paths = _part_paths(path)

    def __iter__(self) -> Iterator[Part]:
        with read_errors(self.path):
            sizes = [max(path.stat().st_size, 1) for path in self._paths]
        total, done, any_opened = sum(sizes), 0, False
        for path, size in zip(self._paths, sizes, strict=True):
            with ExitStack() as cleanup:
                if file := self._open(path, cleanup):
                    any_opened = True
                    yield Part(file, path, self.path, self._source, (done / total, (done + size) / total))
            done += size
        if not any_opened:
            raise StreamrecError(f"{self.path} is empty, or has no readable row")

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        return (raw for part in self for raw in part.chunks(paths))

    def _open(self, path: Path, cleanup: ExitStack) -> DataFile | None:
        match format_of(path, headerless=bool(self._source.columns)):
            case "empty":
                return None
            case "parquet":
                file = ParquetFile(path, cleanup)
                return file if file.rows or path == self.path else None
            case "csv":
                return CsvFile(path, self._source, self._max_bytes, self._needed)
            case json:
                return JsonFile(path, self._max_bytes, required_paths(self._source), is_array=json == "json array")


def fingerprint(path: Path) -> str:
    """A hash of a file's content, whatever its name or compression; or of a folder's parts and their names."""
    if not path.is_dir():
        return content_hash(path)
    parts = [(str(part.relative_to(path)), content_hash(part)) for part in _part_paths(path)]
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


def _part_paths(path: Path) -> list[Path]:
    """The files at any depth, with part-2 before part-10. Markers and checksums start with _ or a dot."""
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").is_dir() or (path / ".hoodie").is_dir() or any(path.glob("metadata/*.metadata.json")):
        raise StreamrecError(f"{path} is a Delta, Hudi or Iceberg table, whose files include deleted rows; export it")
    found: list[Path] = []
    with read_errors(path):
        for folder, folders, files in os.walk(path, onerror=_raise):
            folders[:] = [name for name in folders if not name.startswith(("_", ".")) or "=" in name]
            names = [*files, *(name for name in folders if Path(folder, name).is_symlink())]
            found += [Path(folder, n) for n in names if not n.startswith(("_", ".")) and not n.endswith(REJECTS_SUFFIX)]
    return sorted(found, key=lambda part: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(part)), part))


def _raise(error: OSError) -> NoReturn:
    raise error
