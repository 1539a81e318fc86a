"""Reads the attributes of a batch of items, and holds each record to their limits."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import time
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import polars as pl
from msgspec import UNSET

from streamrec.events.fields.cells import Cells, as_list, flag_text, is_empty, widened
from streamrec.events.fields.documents import UNREADABLE
from streamrec.events.fields.mapping import Table, first_found
from streamrec.events.fields.paths import normal_name
from streamrec.events.fields.verdicts import as_text, quoted
from streamrec.events.terms import AttributeValue
from streamrec.settings.sources import Source

type Changes = dict[str, AttributeValue | None]  # a None clears

# The path under which a file's reader gives each row's other columns, as a dict.
OTHER_COLUMNS = "other columns:"
# Before a path: its CSV cells with their types. The path itself keeps the text, which an id or a filter may read.
ATTRIBUTE_PREFIX = "attribute:"

MAX_ATTRIBUTES = 200  # of a record, and of an item
MAX_ATTRIBUTES_BYTES = 64 * 1024  # likewise, as JSON
MAX_NAME_BYTES = 128
MAX_TEXT_BYTES = 4096
MAX_LIST_LENGTH = 500
EXACT_INTEGERS = 2**53
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def read_attributes(table: Table, source: Source) -> pl.Series:
    """Each valid row's changes as a JSON object, or null. Rejects the rows that break a rule."""
    status, separators = table.status, {normal_name(name): mark for name, mark in source.lists.items()}
    texts: list[bytes | None] = [None] * len(status)
    for row, (others, own) in enumerate(_given(table, source)):
        if status.valid[row]:
            try:
                if changes := _changes(_named(own), others, separators):
                    texts[row] = checked_json(changes, "the record has")
            except ValueError as error:
                status.reject_row(row, str(error))
    return pl.Series(texts, dtype=pl.Binary).cast(pl.String)


def checked_json(attributes: Changes | dict[str, AttributeValue], subject: str) -> bytes:
    """Raises ValueError, in words that follow `subject`, if these are too many or too large together."""
    text = msgspec.json.encode(attributes)
    if len(attributes) > MAX_ATTRIBUTES and sum(value is not None for value in attributes.values()) > MAX_ATTRIBUTES:
        raise ValueError(f"{subject} more than {MAX_ATTRIBUTES} attributes; see attributes in a source")
    if len(text) > MAX_ATTRIBUTES_BYTES:
        raise ValueError(f"{subject} more than {MAX_ATTRIBUTES_BYTES:,} bytes of attributes")
    return text


def attribute_cells(table: Table, path: str) -> list[Any] | None:
    cells = table.columns.get(ATTRIBUTE_PREFIX + path, table.columns.get(path))
    return None if cells is None else _python_cells(cells)


def _python_cells(cells: Cells) -> list[Any]:
    """As Python values, with times as text, durations in ms, and the digits that a Float32 shows."""
    if isinstance(cells, list):
        return cells
    if cells.dtype == pl.Struct:
        rows = rows_of({column.name: _python_cells(column) for column in cells.struct.unnest()}, len(cells))
        return [None if absent else row for absent, row in zip(cells.is_null(), rows, strict=True)]
    if cells.dtype in (pl.List, pl.Array):
        lists = cells.arr.to_list() if cells.dtype == pl.Array else cells
        elements = iter(_python_cells(lists.explode(empty_as_null=False, keep_nulls=False)))
        return [None if length is None else list(islice(elements, length)) for length in lists.list.len()]
    if cells.dtype in (pl.Datetime, pl.Date):
        return as_text(cells).to_list()
    if cells.dtype == pl.Duration:
        return cells.dt.total_milliseconds().to_list()
    return (widened(cells) if cells.dtype.is_float() else cells).to_list()


def rows_of(columns: dict[str, list[Any]], count: int) -> list[dict[str, Any]]:
    if not columns:
        return [{}] * count
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _given(table: Table, source: Source) -> Iterator[tuple[dict[str, Any], object]]:
    """For each row: its other columns, and its `attributes` or what the source's paths for them find."""
    count = len(table.status)
    if source.attributes is None:
        own = attribute_cells(table, "attributes") or [None] * count
    else:
        found = {name: [attribute_cells(table, path) for path in paths] for name, paths in source.attributes.items()}
        cells = {name: first_found(choices) for name, choices in found.items()}
        own = rows_of({name: as_list(column) for name, column in cells.items() if column is not None}, count)
    return zip(as_list(table.columns.get(OTHER_COLUMNS, [{}] * count)), own, strict=True)


def _named(own: object) -> Iterable[tuple[object, object]]:
    """The names and values in an object, in its JSON text, or in the pairs as which Parquet holds a map."""
    if is_empty(own):
        return ()
    if isinstance(own, str | bytes):
        try:
            own = msgspec.json.decode(own)
        except UNREADABLE:
            raise ValueError("attributes is not a valid JSON object") from None
    if isinstance(own, dict):
        return own.items()
    if isinstance(own, list) and all(isinstance(pair, dict) and pair.keys() == {"key", "value"} for pair in own):
        return [(pair["key"], pair["value"]) for pair in own]
    raise ValueError("attributes is not an object; see attributes in a source")


def _changes(own: Iterable[tuple[object, object]], others: dict[str, Any], separators: dict[str, str]) -> Changes:
    """One entry for each name, however it is spelt. A value wins over a null, and two values must agree."""
    changes: dict[str, tuple[str, AttributeValue | None]] = {}
    for written, cell in (*own, *others.items()):
        if cell is UNSET:
            continue
        name = str(written)
        normal = _checked_name(name[: MAX_NAME_BYTES + 1])
        try:
            value = _value(cell, separators.get(normal))
        except ValueError as error:
            raise ValueError(f"the attribute {quoted(name)} {error}") from None
        if normal not in changes or changes[normal][1] is None:
            changes[normal] = name, value
        elif value is not None and value != changes[normal][1]:
            raise ValueError(f"the attribute {quoted(name)} is given twice, with different values")
    return dict(changes.values())


@lru_cache(4096)
def _checked_name(name: str) -> str:
    """Its `normal_name`."""
    if _UNSTORABLE.search(name) or len(name.encode()) > MAX_NAME_BYTES or not normal_name(name):
        raise ValueError(f"an attribute's name must be text of 1 to {MAX_NAME_BYTES} bytes, unlike {quoted(name)}")
    return normal_name(name)


def _value(cell: object, separator: str | None) -> AttributeValue | None:
    """None for a null, a NaN, empty text or an empty list."""
    if isinstance(cell, Decimal):
        cell = int(cell) if cell.is_finite() and cell == int(cell) else float(cell)
    elif isinstance(cell, time):
        cell = cell.isoformat()
    if cell is None or cell != cell:
        return None
    if isinstance(cell, list | tuple):
        return _texts(cell)
    if separator:
        return _texts([piece.strip() for piece in (_scalar(cell) or "").split(separator, MAX_LIST_LENGTH + 1)])
    if isinstance(cell, float):
        if math.isinf(cell):
            raise ValueError("is not a finite number")
        return int(cell) if cell.is_integer() and abs(cell) < EXACT_INTEGERS else cell
    # Rules compare numbers as floats, so a longer integer stays exact only as text.
    return cell if isinstance(cell, int) and abs(cell) < EXACT_INTEGERS else _text(cell)


def _texts(cells: list[Any] | tuple[Any, ...]) -> list[str] | None:
    if len(cells) > MAX_LIST_LENGTH:
        raise ValueError(f"has more than {MAX_LIST_LENGTH} elements")
    return [text for cell in cells if cell == cell and (text := _text(cell))] or None


def _scalar(cell: object) -> str | None:
    if type(cell) is str:
        return cell
    if isinstance(cell, dict | list):
        raise ValueError("is not text, a number, a boolean or a list of texts")
    return flag_text(cell)


def _text(cell: object) -> str | None:
    if not (text := _scalar(cell)):
        return None
    if _UNSTORABLE.search(text):
        raise ValueError("holds NUL or a lone surrogate")
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"is longer than {MAX_TEXT_BYTES:,} bytes; to leave it out, see attributes in a source")
    return text
