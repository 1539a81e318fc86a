"""Reads a file or folder of events or items in chunks, which are the same on every reading."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.batch import FileChunk, RecordChunk
from streamrec.events.fields import identity
from streamrec.events.fields.elements import Expanded, expand
from streamrec.events.fields.mapping import paths_read
from streamrec.events.fields.times import NO_TIME
from streamrec.events.fields.validate import EventRules, ValidEvents
from streamrec.events.files import base
from streamrec.events.files.base import RawChunk
from streamrec.events.files.chunks import file_chunk, settings_for
from streamrec.events.files.copies import CopyCounter
from streamrec.events.files.items import holds_items, items_as_records, read_items
from streamrec.events.files.layout import CORE_FIELDS, ColumnCheck, file_date_order
from streamrec.events.files.opening import content_hash
from streamrec.events.files.parts import Part, Parts, fingerprint
from streamrec.events.topics.messages import Event
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import ITEM_SOURCE, Source

__all__ = ["FileChunk", "as_records", "fingerprint", "holds_items", "items_as_records", "read_events", "read_items"]


def source_for(path: Path, source: Source) -> Source:
    """The source to read a file with. Where none was named, its columns tell items from events."""
    return ITEM_SOURCE if source == Source() and holds_items(path) else source


def read_events(path: Path, source: Source, settings: EventSettings) -> Iterator[FileChunk]:
    """Chunks of EVENT_COLUMNS. Raises StreamrecError if the file is unreadable or does not fit the source."""
    chunks = (chunk for chunk, _ in _checked(path, source, settings))
    return _merged(chunks) if path.is_dir() else chunks


def as_records(path: Path, source: Source, settings: EventSettings) -> Iterator[RecordChunk]:
    """The file's events as Kafka records, which decode to the identities that `read_events` gives them."""
    for chunk, events in _checked(path, source, settings):
        records = [(str(each.user_id).encode(), msgspec.json.encode(each)) for each in Event.of_rows(events)]
        yield RecordChunk(**vars(chunk), records=records)


def _checked(path: Path, source: Source, settings: EventSettings) -> Iterator[tuple[FileChunk, ValidEvents]]:
    """Refuses an input whose weighted events all have the value 0, before any is given. Reads ahead only if need be."""

    def values(events: ValidEvents) -> np.ndarray:
        return events.value[events.texts["type"].is_in(list(settings.counted_weights)).to_numpy()]

    settled = "value" in source.constants and not source.paths("value")
    for chunk, events in _read(path, source, settings):
        settled |= events.stored is not None  # an export's values are what was logged
        if not settled and len(first := values(events)):
            if not first.any() and not any(values(ahead).any() for _, ahead in _read(path, source, settings)):
                raise StreamrecError(
                    f"every value in {path} is 0, so no event would have any strength; "
                    "set value to another column in a [sources.NAME] table, or value = [] to count each row as 1"
                )
            settled = True
        yield chunk, events


def _read(path: Path, source: Source, settings: EventSettings) -> Iterator[tuple[FileChunk, ValidEvents]]:
    if source.kind != "events":
        raise StreamrecError(f'events are wanted from {path}, but its source has kind = "items"')
    hash_of = cache(content_hash)

    def place_of(part: Part, raw: RawChunk, rows: Expanded, row: int) -> str:
        return f"{hash_of(part.path)}{part.partition}:{raw.lines[rows.record[row]]}{rows.place_suffix(row)}"

    needed = [*source.paths(*CORE_FIELDS), *filter(None, [source.each])]
    parts = Parts(path, source, settings.max_bytes, needed)
    check, order_of = ColumnCheck(parts, source), file_date_order(parts, source)
    counter, last_time = CopyCounter(), None
    for part in parts:
        check.check_part(part)
        rules = EventRules(source, settings_for(part, settings), order_of)
        pieces = ((raw, rows) for raw in part.chunks(paths_read(source)) for rows in expand(raw.table, source))
        for raw, rows in pieces:
            check.check_chunk(part, rows.table)
            events = rules.apply(rows.table, time.time_ns() // 1000, partial(place_of, part, raw, rows))
            identities = events.identities()
            # A row that brings its own copy number is already set apart.
            numbered = events.by_fields & (events.copies == 0)
            copies = np.zeros(len(identities), np.int64)
            copies[numbered] = counter.count(identities[numbered], events.time[numbered])
            times = _fill_times(events.time, last_time)
            last_time = times[-1] if len(times) else last_time
            chunk = file_chunk(part, raw, rows, events.frame(times, identity.of_copies(identities, copies)))
            events.set_apart(chunk)
            yield chunk, events._replace(time=times.fill_null(NO_TIME).to_numpy(), copies=events.copies + copies)


def _fill_times(own: np.ndarray, last_time: int | None) -> pl.Series:
    """A row without a time takes that of the row before it. The present would be far from the rest of a history."""
    times = pl.Series([last_time], dtype=pl.Int64).append(pl.Series(own).replace(NO_TIME, None))
    return times.forward_fill().backward_fill()[1:]


def _merged(chunks: Iterable[FileChunk]) -> Iterator[FileChunk]:
    """Joins the chunks of small parts, as each chunk costs an import some fixed work."""
    held: list[FileChunk] = []
    size = 0
    for chunk in chain(chunks, [None]):
        if chunk is not None:
            held.append(chunk)
            size += chunk.valid + len(chunk.rejected)
        if held and (chunk is None or size >= base.CHUNK_ROWS):
            rows = pl.concat([one.rows for one in held], rechunk=True)
            rejected = [rejection for one in held for rejection in one.rejected]
            texts = [text for one in held for text in one.rejected_text]
            dropped = sum((one.dropped for one in held), Counter[str]())
            types = sum((one.dropped_types for one in held), Counter[str]())
            placeholders = sum(one.placeholders for one in held)
            merged = FileChunk(rows, rejected, dropped, held[-1].fraction, texts, placeholders, dropped_types=types)
            merged.aliases = pl.concat(one.aliases for one in held)
            merged.impressions = pl.concat(one.impressions for one in held)
            yield merged
            held, size = [], 0
