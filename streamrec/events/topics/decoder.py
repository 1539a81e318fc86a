"""Turns a topic's records into columns. No record, however bad, raises or affects another."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, Protocol

import msgspec
import numpy as np
import polars as pl
from msgspec import UNSET
from numpy.typing import NDArray

from streamrec.events.batch import Decoded, DecodedItems
from streamrec.events.fields import identity, lookalikes
from streamrec.events.fields.cells import as_list, is_empty
from streamrec.events.fields.documents import DocumentParser
from streamrec.events.fields.elements import Expanded, expand, fields_of
from streamrec.events.fields.items import ItemRules
from streamrec.events.fields.mapping import Table, paths_read, required_paths
from streamrec.events.fields.times import HOUR, NO_TIME
from streamrec.events.fields.validate import EventRules, ValidEvents
from streamrec.events.fields.verdicts import MAX_REASON, RowStatus, printable
from streamrec.events.terms import IGNORED, Rejection
from streamrec.events.topics.keys import item_in_key
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import EACH_PREFIX, HEADER_PREFIX, KEY_PATH, Source

# Marks the records that `send` produces. One that has no time keeps none, as in an import.
SENT_HEADER = "streamrec-sent"
_SAMPLED_RECORDS = 16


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
_WITHDRAWALS = Source.model_validate({"kind": "items", "constants": {"available": 0}, "missing": []})


class _Decoder:
    def __init__(self, source: Source, settings: EventSettings, deserialize: Deserializer | None = None) -> None:
        self._source = source
        self._paths = paths_read(source)
        self._parser = DocumentParser(self._paths, settings.max_bytes, required_paths(source))
        self._deserialize = deserialize

    def _table(self, records: Sequence[Record]) -> Table:
        status = RowStatus(len(records))
        values = _values(records, status, self._source.ignore_tombstones)
        if deserialize := self._deserialize:
            table = self._parser.convert(values, lambda row: deserialize(records[row]), status)
        else:
            table = self._parser.parse(values, status)
        table.columns.update(_envelope_columns(records, self._paths))
        return table


class EventDecoder(_Decoder):
    def __init__(self, source: Source, settings: EventSettings, deserialize: Deserializer | None = None) -> None:
        super().__init__(source, settings, deserialize)
        self._rules = EventRules(source, settings)
        self._default_type_paths = source.paths("type") if source.type is None else ()

    def decode(self, records: Sequence[Record], topic_id: str, now: int) -> Decoded:
        """Decode records of one topic. `now` is the clock in µs. A record is rejected at most once."""
        decoded, *more = (piece for piece, _ in self.pieces(records, topic_id, now))
        for piece in more:
            decoded.extend(piece)
        return decoded

    def pieces(self, records: Sequence[Record], topic_id: str, now: int) -> Iterator[tuple[Decoded, ValidEvents]]:
        """As `decode`, some rows at a time, each with their fields, in which stand-ins fill missing times."""
        return (self._events(rows, records, topic_id, now) for rows in expand(self._table(records), self._source))

    def _events(
        self, rows: Expanded, records: Sequence[Record], topic_id: str, now: int
    ) -> tuple[Decoded, ValidEvents]:
        each = self._source.each
        origins = [records[row] for row in rows.record.tolist()] if each else records

        def place_of(row: int) -> str:
            place = f"{topic_id}:{origins[row].partition()}:{origins[row].offset()}"
            return place + rows.place_suffix(row) if each else place

        events = self._rules.apply(rows.table, now, place_of, lambda row: _is_sent(origins[row]))
        identities = events.identities()
        if each:
            copies = _copy_numbers(events, identities, rows.record[events.rows])
            identities, events = identity.of_copies(identities, copies), events._replace(copies=events.copies + copies)
        times = events.time.copy()
        timeless = np.flatnonzero(times == NO_TIME)
        times[timeless] = stand_ins = [_record_time(origins[row], now) for row in events.rows[timeless].tolist()]
        time = pl.Series(times).replace(NO_TIME, None) if NO_TIME in stand_ins else pl.Series(times)
        decoded = Decoded(events.frame(time, identities), _rejected_records(rows), rows.table.status.dropped)
        events.set_apart(decoded)
        decoded.dropped_types = rows.table.status.dropped_types
        if self._default_type_paths:
            decoded.unread_fields = _unread(
                lookalikes.TYPE, self._default_type_paths, rows.table, origins, self._deserialize or _json_value
            )
        return decoded, events._replace(time=times)


class ItemDecoder(_Decoder):
    def __init__(self, source: Source, settings: EventSettings, deserialize: Deserializer | None = None) -> None:
        super().__init__(source, settings, deserialize)
        self._rules, self._key_rules = ItemRules(source, settings), ItemRules(_WITHDRAWALS, settings)

    def decode(self, records: Sequence[Record]) -> DecodedItems:
        """Items in record order. A tombstone withdraws the item that its key names."""
        source = self._source
        tombstones = [n for n, record in enumerate(records) if record.value() is None and not source.ignore_tombstones]
        others = np.delete(np.arange(len(records)), tombstones)
        pieces = [self._withdrawals(records, tombstones)] if tombstones else []
        for rows in expand(self._table([records[n] for n in others.tolist()]), source):
            pieces.append(self._items(rows._replace(record=others[rows.record]), records))
        origins = pl.Series([origin for piece in pieces for origin in piece.origins], dtype=pl.Int64)
        return DecodedItems(
            pl.concat(piece.rows for piece in pieces).sort(origins, maintain_order=True),
            sorted(rejection for piece in pieces for rejection in piece.rejected),
            sum((piece.dropped for piece in pieces), Counter[str]()),
            origins.sort().to_list(),
            unread_fields=sum((piece.unread_fields for piece in pieces), Counter[str]()),
        )

    def _items(self, rows: Expanded, records: Sequence[Record]) -> DecodedItems:
        origins, source = [records[row] for row in rows.record.tolist()], self._source
        items = self._rules.apply(rows.table, lambda row: _is_sent(origins[row]))
        places = rows.record[items.positions].tolist()
        decoded = DecodedItems(items.rows, _rejected_records(rows), rows.table.status.dropped, places)
        if source.available is None and (paths := source.paths("available")):
            read = self._deserialize or _json_value
            decoded.unread_fields = _unread(lookalikes.AVAILABLE, paths, rows.table, origins, read)
        return decoded

    def _withdrawals(self, records: Sequence[Record], tombstones: list[int]) -> DecodedItems:
        ids: list[str | None] = [None] * len(tombstones)
        status = RowStatus(len(ids))
        for row, record in enumerate(records[n] for n in tombstones):
            try:
                ids[row] = item_in_key(
                    record.key(), self._source, self._deserialize and partial(self._deserialize, record)
                )
            except ValueError as error:
                status.reject_row(row, str(error))
        items = self._key_rules.apply(Table({"item_id": ids}, status))
        rejected = [Rejection(tombstones[row], reason) for row, reason in status.rejected]
        return DecodedItems(items.rows, rejected, status.dropped, [tombstones[row] for row in items.positions])


def _copy_numbers(events: ValidEvents, identities: NDArray[np.int64], origins: NDArray[np.intp]) -> NDArray[np.int64]:
    """Identical elements of one list all count, as the identical rows of a file do."""
    keys = pl.DataFrame({"record": origins, "identity": identities})
    copies = keys.select(pl.int_range(pl.len()).over("record", "identity")).to_series().to_numpy()
    return copies * (events.by_fields & (events.copies == 0))


def _rejected_records(rows: Expanded) -> list[Rejection]:
    """One rejection for each record, however many of its elements are bad, as a dead letter holds all of it."""
    rejected = []
    for record, group in groupby(rows.table.status.rejected, lambda rejection: int(rows.record[rejection.index])):
        first, *others = group
        reason = rows.explain(*first) + (f" (and {len(others):,} more bad elements)" if others else "")
        rejected.append(Rejection(record, printable(reason, MAX_REASON)))
    return rejected


def _unread(
    wanted: lookalikes.LookAlike, paths: Sequence[str], table: Table, records: Sequence[Record], read: Deserializer
) -> Counter[str]:
    """Estimates, from a sample, how many valid rows lack all of `paths` and have a field that looks like them."""
    counts, elements = Counter[str](), table.columns.get(EACH_PREFIX)
    if not table.other_names and elements is None:
        return counts
    valid = np.flatnonzero(table.status.valid)
    lacking = np.ones(len(table.status), bool)
    for cells in (as_list(table.columns[path]) for path in paths if path in table.columns):
        lacking &= False if all(cells) else np.fromiter(map(is_empty, cells), bool)
    rows = valid[lacking[valid]]
    step = max(1, len(rows) // _SAMPLED_RECORDS)
    for place in range(0, len(rows), step):
        row = int(rows[place])
        with suppress(ValueError, RecursionError):
            fields = msgspec.convert(read(records[row]), dict[str, Any]) if table.other_names else {}
            samples: dict[str, list[object]] = {name: [fields[name]] for name in table.other_names if name in fields}
            if elements is not None:
                samples |= {n: v for n, v in fields_of(elements[row : row + 1]).items() if n not in table.columns}
            if name := wanted.find(samples, samples.__getitem__):
                counts[f"records have {wanted.message(name)}"] += min(step, len(rows) - place)
    return counts


def _json_value(record: Record) -> object:
    value = record.value()
    return msgspec.json.decode(value[5:] if value.startswith(b"\0") else value)


def _values(records: Sequence[Record], status: RowStatus, ignore_tombstones: bool) -> list[bytes]:
    values = [record.value() for record in records]
    if all(values):
        return values
    empty = np.array([not value for value in values])
    if ignore_tombstones:
        status.drop(empty, IGNORED)
    status.reject(empty, "the record has no value")
    return [value or b"{}" for value in values]


def _is_sent(record: Record) -> bool:
    return SENT_HEADER in _headers_of(record)


def _record_time(record: Record, now: int) -> int:
    """Kafka's time for the record, unless it has none or its producer's clock is plainly wrong."""
    if _is_sent(record):
        return NO_TIME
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
    except UnicodeDecodeError, SystemError:  # how the client reports a header's name that is not UTF-8
        return {}
