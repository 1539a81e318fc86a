"""Reads a file or folder of items in chunks, and tells such a file from one of events."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.batch import FileChunk, RecordChunk
from streamrec.events.fields import lookalikes
from streamrec.events.fields.elements import Expanded, expand
from streamrec.events.fields.items import ItemRules, ValidItems
from streamrec.events.fields.mapping import paths_read
from streamrec.events.fields.paths import find_name, normal_name
from streamrec.events.fields.verdicts import quoted
from streamrec.events.files.base import RawChunk
from streamrec.events.files.chunks import file_chunk, settings_for
from streamrec.events.files.flat import AttributeColumns
from streamrec.events.files.layout import ColumnCheck, file_date_order
from streamrec.events.files.parts import Part, Parts
from streamrec.events.terms import Rejection
from streamrec.events.topics.messages import Item
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import ITEM_FIELDS, ITEM_SOURCE, Source

_USER = re.compile(r"(?:user|customer|visitor)(?:id)?")
_PERHAPS_USER = re.compile(
    r"user|customer|visitor|member|account|client|listener|session|person|household|shopper|buyer|reader|viewer"
    r"|subscriber|profile|anonymous|^(?:uid|deviceid|eventid|value|playedms)$"
)


@dataclass
class ItemChunk(FileChunk):
    named: pl.Series  # every id that could be read, also in rejected rows
    first_unidentified: Rejection | None  # a rejected row that may be about any item
    # The chunk once the catalogue has refused some of `rows`, given by position.
    without: Callable[[list[Rejection]], FileChunk]


def read_items(path: Path, settings: EventSettings, source: Source = ITEM_SOURCE) -> Iterator[ItemChunk]:
    """Chunks of ITEM_COLUMNS. Raises StreamrecError if the file is unreadable or does not fit the source."""
    parts = Parts(path, source, settings.max_bytes, [*source.paths("item_id"), *filter(None, [source.each])])
    check, order_of = ColumnCheck(parts, source), file_date_order(parts, source)
    for part in parts:
        check.check_part(part)
        _refuse_unread_availability(part, source)
    columns = AttributeColumns(parts, source)
    for part in parts:
        rules = ItemRules(source, settings_for(part, settings), order_of)
        for raw in columns.chunks(part):
            _refuse_unread_availability(part, source, raw.table.other_names)
            for rows in expand(raw.table, source):
                items = rules.apply(rows.table)
                chunk = replace(file_chunk(part, raw, rows, items.rows), warnings=columns.warnings)
                rejected = zip(chunk.rejected, rows.table.status.rejected, strict=True)
                unidentified = next((by_line for by_line, (row, _) in rejected if items.unidentified[row]), None)
                without = partial(_without, part, raw, rows, items, columns.warnings)
                yield ItemChunk(**vars(chunk), named=items.named, first_unidentified=unidentified, without=without)


def items_as_records(path: Path, settings: EventSettings, source: Source = ITEM_SOURCE) -> Iterator[RecordChunk]:
    """The file's items as Kafka records, which decode to the rows that `read_items` gives."""
    for chunk in read_items(path, settings, source):
        records = [(str(item.item_id).encode(), msgspec.json.encode(item)) for item in Item.of_rows(chunk.rows)]
        yield RecordChunk(**vars(chunk.without([])), records=records)


def holds_items(path: Path) -> bool:
    """Whether the file has item_id and no column of users, and either a field of items or nothing like an event's."""
    for part in _unmapped_parts(path):
        if not (item_id := find_name(part.names, "item_id")) or _user_column(part):
            return False
        if any(find_name(part.names, field) for field in ITEM_FIELDS[1:]) or _availability_column(part, part.names):
            return True
        others = [name for name in part.names if name != item_id]
        ids = [str(cell) for cell in part.sample(item_id) if cell not in (None, "")]
        like_events = (
            len(set(ids)) < len(ids)
            or any(_PERHAPS_USER.search(normal_name(name)) for name in others)
            or any(wanted.find(others, part.sample) for wanted in (lookalikes.TIME, lookalikes.TYPE))
        )
        return bool(others) and not like_events
    return False


def refuse_users(path: Path) -> None:
    """Raises StreamrecError if the file has a column of users, as one of events does."""
    for part in _unmapped_parts(path):
        if name := _user_column(part):
            advice = 'if it holds items, name a source with kind = "items"'
            raise StreamrecError(f"{part.path} has the column {quoted(name)}, so it seems to hold events; {advice}")


def _unmapped_parts(path: Path) -> Parts:
    return Parts(path, Source(), EventSettings.model_validate({}).max_bytes, ["user_id", "item_id"])


def _user_column(part: Part) -> str | None:
    return next((name for name in part.names if _USER.fullmatch(normal_name(name))), None)


def _without(
    part: Part, raw: RawChunk, rows: Expanded, items: ValidItems, warnings: list[str], refused: list[Rejection]
) -> FileChunk:
    status = rows.table.status
    for position, reason in refused:
        status.reject_row(int(items.positions[position]), reason)
    return replace(file_chunk(part, raw, rows, items.rows.filter(status.valid[items.positions])), warnings=warnings)


def _refuse_unread_availability(part: Part, source: Source, later_names: Iterable[str] | None = None) -> None:
    """`later_names` are JSON keys, which the file's first records need not have. Without them, looks at its columns."""
    if source.available is not None or not source.paths("available"):
        return
    read = set(map(normal_name, paths_read(source)))
    if later_names is None:
        name = _availability_column(part, (name for name in part.names if normal_name(name) not in read))
    else:
        name = next((n for n in later_names if n not in part.names and lookalikes.is_availability_name(n)), None)
    if name and not part.has("available"):
        raise StreamrecError(f"{part.path} has {lookalikes.AVAILABLE.message(name)}")


def _availability_column(part: Part, names: Iterable[str]) -> str | None:
    return lookalikes.AVAILABLE.find(filter(lookalikes.is_availability_name, names), part.sample)
