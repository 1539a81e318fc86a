"""Turns a topic's records into columns. No record, however bad, raises or affects another."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np
import polars as pl
from msgspec import UNSET

from streamrec.events.batch import IGNORED, Decoded
from streamrec.events.fields.documents import DocumentParser
from streamrec.events.fields.mapping import ITEM_FIELDS, paths_read
from streamrec.events.fields.times import HOUR, NO_TIME
from streamrec.events.fields.validate import EventRules, valid_items
from streamrec.events.fields.verdicts import RowStatus
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import HEADER_PREFIX, KEY_PATH, Source


class Record(Protocol):
    """The shape of `confluent_kafka.Message`."""

    def value(self) -> Any: ...
    def key(self) -> Any: ...
    def headers(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def topic(self) -> Any: ...
    def partition(self) -> Any: ...
    def offset(self) -> Any: ...


# Gives nested dicts. Raises ValueError for a bad record, and OutageError when the registry is unreachable.
Deserializer = Callable[[Record], object]
_cached_parser = cache(DocumentParser)


class EventDecoder:
    def __init__(self, source: Source, settings: EventSettings, deserialize: Deserializer | None = None) -> None:
        self._paths = paths_read(source)
        self._parser = DocumentParser(self._paths, settings.max_bytes, required=source.paths("user_id"))
        self._rules = EventRules(source, settings)
        self._deserialize = deserialize
        self._ignore_tombstones = source.ignore_tombstones

    def decode(self, records: Sequence[Record], topic_id: str, now: int) -> Decoded:
        """Decode records of one topic. `now` is the clock in µs."""
        status = RowStatus(len(records))
        values = _values(records, status, self._ignore_tombstones)
        if deserialize := self._deserialize:
            table = self._parser.convert(values, lambda row: deserialize(records[row]), status)
        else:
            table = self._parser.parse(values, status)

        def place_of(row: int) -> str:
            return f"{topic_id}:{records[row].partition()}:{records[row].offset()}"

        table.columns.update(_envelope_columns(records, self._paths))
        events = self._rules.apply(table, now, place_of)
        time = events.time.copy()
        timeless = np.flatnonzero(time == NO_TIME)
        time[timeless] = [_record_time(records[row], now) for row in events.rows[timeless].tolist()]
        return Decoded(events.frame(pl.Series(time), events.identities()), status.rejected, status.dropped)


def decode_items(records: Sequence[Record], settings: EventSettings) -> Decoded:
    """Items in record order. A tombstone is rejected: `"available": false` withdraws an item."""
    status = RowStatus(len(records))
    rows = valid_items(_cached_parser(ITEM_FIELDS, settings.max_bytes).parse(_values(records, status, False), status))
    return Decoded(rows, status.rejected, status.dropped)


def _values(records: Sequence[Record], status: RowStatus, ignore_tombstones: bool) -> list[bytes]:
    values = [record.value() for record in records]
    if all(values):
        return values
    empty = np.array([not value for value in values])
    if ignore_tombstones:
        status.drop(empty, IGNORED)
    status.reject(empty, "the record has no value")
    return [value or b"{}" for value in values]


def _record_time(record: Record, now: int) -> int:
    """Kafka's time for the record, unless it has none or its producer's clock is plainly wrong."""
    kind, milliseconds = record.timestamp()
    return milliseconds * 1000 if kind and 0 < milliseconds * 1000 <= now + HOUR else now


def _envelope_columns(records: Sequence[Record], paths: list[str]) -> dict[str, list[Any]]:
    """The columns of those paths that name a record's key or one of its headers."""
    names = {path: path.removeprefix(HEADER_PREFIX) for path in paths if path.startswith(HEADER_PREFIX)}
    headers = list(map(_headers_of, records)) if names else []
    columns = {path: [found.get(name, UNSET) for found in headers] for path, name in names.items()}
    return columns | ({KEY_PATH: [record.key() for record in records]} if KEY_PATH in paths else {})


def _headers_of(record: Record) -> dict[str, bytes | None]:
    try:
        return dict(record.headers() or ())
    except (UnicodeDecodeError, SystemError):  # how the client reports a header's name that is not UTF-8
        return {}
