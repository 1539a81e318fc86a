"""Reads files of events or items in chunks, which are the same on every reading."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from streamrec.events.batch import FileChunk, RecordChunk, Rejection
from streamrec.events.fields import identity
from streamrec.events.fields.mapping import ITEM_FIELDS, paths_read
from streamrec.events.fields.times import NO_TIME
from streamrec.events.fields.validate import EventRules, ValidEvents, valid_items
from streamrec.events.files.base import DataFile, RawChunk, find_name, normal_name
from streamrec.events.files.copies import CopyCounter
from streamrec.events.files.delimited import CsvFile
from streamrec.events.files.jsonlines import JsonFile
from streamrec.events.files.layout import CORE_FIELDS, check_event_columns, file_date_order, require
from streamrec.events.files.opening import fingerprint, format_of
from streamrec.events.files.parquet import ParquetFile
from streamrec.events.topics.messages import Event, Item
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source

__all__ = ["FileChunk", "as_records", "fingerprint", "holds_items", "items_as_records", "read_events", "read_items"]

MAX_REJECTED_TEXT = 2000


def read_events(path: Path, source: Source, settings: EventSettings) -> Iterator[FileChunk]:
    """Chunks of EVENT_COLUMNS. Raises StreamrecError if the file is unreadable or does not fit the source."""
    return (chunk for chunk, _ in _read(path, source, settings))


def as_records(path: Path, source: Source, settings: EventSettings) -> Iterator[RecordChunk]:
    """The file's events as Kafka records, which decode to the identities that `read_events` gives them."""
    for chunk, events in _read(path, source, settings):
        users, items, types = (column.to_list() for column in events.texts)
        times = chunk.rows["time"].cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ").to_list()
        played, duration = (pl.Series(ms, nan_to_null=True).cast(pl.Int64) for ms in (events.played, events.duration))
        numbers = (column.to_list() for column in (chunk.rows["value"], played, duration, pl.Series(events.copies)))
        values = map(msgspec.json.encode, map(Event, users, items, types, times, events.names, *numbers))
        yield RecordChunk(**vars(chunk), records=list(zip(map(str.encode, users), values, strict=True)))


def read_items(path: Path, settings: EventSettings) -> Iterator[FileChunk]:
    with _open_file(path, Source(), settings, ["item_id"]) as file:
        require(file, path, ["item_id"], "an items file has item_id, title and available")
        for raw in file.chunks(ITEM_FIELDS):
            yield _chunk(raw, valid_items(raw.table))


def items_as_records(path: Path, settings: EventSettings) -> Iterator[RecordChunk]:
    for chunk in read_items(path, settings):
        records = [(row[0].encode(), msgspec.json.encode(Item(*row))) for row in chunk.rows.iter_rows()]
        yield RecordChunk(**vars(chunk), records=records)


def holds_items(path: Path) -> bool:
    """Whether the file has an item_id column, with title or available, and no column of users."""
    with _open_file(path, Source(), EventSettings.model_validate({}), ["user_id", "item_id"]) as file:
        item_id, title, available = (find_name(file.names, field) for field in ITEM_FIELDS)
        users = {normal_name(name).removesuffix("id") for name in file.names} & {"user", "customer", "visitor"}
    return bool(item_id and (title or available) and not users)


def _read(path: Path, source: Source, settings: EventSettings) -> Iterator[tuple[FileChunk, ValidEvents]]:
    content_hash = cache(partial(fingerprint, path))

    def place_of(raw: RawChunk, row: int) -> str:
        return f"{content_hash()}:{raw.lines[row]}"

    with _open_file(path, source, settings, [p for field in CORE_FIELDS for p in source.paths(field)]) as file:
        check_event_columns(file, path, source)
        rules = EventRules(source, settings, file_date_order(file, path, source))
        counter, last_time = CopyCounter(), None
        for raw in file.chunks(paths_read(source)):
            events = rules.apply(raw.table, time.time_ns() // 1000, partial(place_of, raw))
            identities = events.identities()
            # A row that brings its own copy number is already set apart.
            numbered = events.by_fields & (events.copies == 0)
            copies = np.zeros(len(identities), np.int64)
            copies[numbered] = counter.count(identities[numbered], events.time[numbered])
            times = _fill_times(events.time, last_time)
            last_time = times[-1] if len(times) else last_time
            rows = events.frame(times, identity.of_copies(identities, copies))
            yield _chunk(raw, rows), events._replace(copies=events.copies + copies)


def _fill_times(own: np.ndarray, last_time: int | None) -> pl.Series:
    """A row without a time takes that of the row before it. The present would be far from the rest of a history."""
    times = pl.Series([last_time], dtype=pl.Int64).append(pl.Series(own).replace(NO_TIME, None))
    return times.forward_fill().backward_fill()[1:]


@contextmanager
def _open_file(path: Path, source: Source, settings: EventSettings, needed: list[str]) -> Iterator[DataFile]:
    with ExitStack() as cleanup:
        match format_of(path):
            case "parquet":
                yield ParquetFile(path, cleanup)
            case "json":
                yield JsonFile(path, settings.max_bytes, source.paths("user_id"))
            case _:
                yield CsvFile(path, source, settings.max_bytes, needed)


def _chunk(raw: RawChunk, rows: pl.DataFrame) -> FileChunk:
    rejected = raw.table.status.rejected
    texts = [text[:MAX_REJECTED_TEXT] for text in raw.texts_of([row for row, _ in rejected])] if rejected else []
    by_line = [Rejection(int(raw.lines[row]), reason) for row, reason in rejected]
    return FileChunk(rows, by_line, raw.table.status.dropped, raw.fraction, texts)
