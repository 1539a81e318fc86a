"""Writes batches of rows as Parquet, CSV or JSON Lines. The file appears whole, or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Queue, ShutDown
from tempfile import TemporaryDirectory
from typing import IO

import polars as pl
from polars.io.plugins import register_io_source

from streamrec.errors import StreamrecError
from streamrec.events.files.formulas import as_formulas

type Sink = Callable[[pl.LazyFrame, IO[bytes]], object]

ISO_TIME = "%Y-%m-%dT%H:%M:%S%.6fZ"
_ID_COLUMNS = "user_id", "item_id", "previous_id"


def _parquet(rows: pl.LazyFrame, file: IO[bytes]) -> None:
    rows.sink_parquet(file)


def _csv(rows: pl.LazyFrame, file: IO[bytes]) -> None:
    rows.sink_csv(file, datetime_format=ISO_TIME)


def _json_lines(rows: pl.LazyFrame, file: IO[bytes]) -> None:
    rows.with_columns(pl.selectors.datetime().dt.to_string(ISO_TIME)).sink_ndjson(file)


_SINKS: dict[str, Sink] = {".parquet": _parquet, ".csv": _csv, ".jsonl": _json_lines, ".ndjson": _json_lines}


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block succeeds. Raises StreamrecError if it cannot."""
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise StreamrecError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise StreamrecError(f"cannot write {path}: it is read-only")
        # Beside the target, since only a rename within one file system is atomic.
        with TemporaryDirectory(prefix=".streamrec-export-", dir=target.parent) as folder:
            with (partial := Path(folder, target.name)).open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        raise StreamrecError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def table_writer(path: Path, schema: pl.Schema) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield `write(rows)`, for a `whole_file` in the format that its extension names. Raises StreamrecError."""
    if (sink := _SINKS.get(path.suffix.lower())) is None:
        raise StreamrecError(f"cannot tell the format of {path}; end its name with .parquet, .csv or .jsonl")
    # Polars appends to no Parquet file, and pulls its rows. On a thread of its own, it leaves this one to signals.
    batches: Queue[pl.DataFrame] = Queue(1)
    with whole_file(path) as file, ThreadPoolExecutor(1, thread_name_prefix="writer") as pool:
        writing = pool.submit(sink, register_io_source(lambda *_: _drained(batches), schema=schema), file)
        writing.add_done_callback(lambda _: batches.shutdown(immediate=True))

        def write(rows: pl.DataFrame) -> None:
            rows = rows.select(pl.col(name).cast(kind) for name, kind in schema.items())
            if sink is _csv:
                rows = rows.with_columns(as_formulas(rows[name]) for name in _ID_COLUMNS if name in schema)
            try:
                batches.put(rows)
            except ShutDown:
                _await(writing)

        try:
            yield write
        finally:
            batches.shutdown()
        _await(writing)


def _drained(batches: Queue[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    with suppress(ShutDown):
        while True:
            yield batches.get()


def _await(writing: Future[object]) -> None:
    try:
        writing.result()
    except pl.exceptions.ComputeError as error:  # how its Parquet writer reports a full disk
        raise OSError(str(error)) from error
