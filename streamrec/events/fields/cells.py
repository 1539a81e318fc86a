"""Converts one field of a batch to text or booleans, from JSON values or a typed column."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
from msgspec import UNSET, UnsetType

from streamrec.errors import StreamrecError
from streamrec.events.fields.verdicts import Mask, RowStatus, as_text

# Decoded JSON gives a list of values of any types. A file gives a typed column.
Cells = list[Any] | pl.Series

MAX_ID_BYTES = 256
ID_RULE = f"1 to {MAX_ID_BYTES} bytes of UTF-8, without NUL"
_EXACT_FLOATS = 2**53
_NO_TEXT = pl.Series([None], dtype=pl.String)
_FEW_CELLS = 1000  # below this, Python is quicker than starting a Polars query


def scalar_text(cell: object) -> str | None:
    """A scalar as text, in which 7 and 7.0 are the same. Raises ValueError for anything else."""
    match cell:
        case bool():
            pass
        case int() | str() | UUID():
            return str(cell)
        case float() if cell.is_integer() and abs(cell) < _EXACT_FLOATS:
            return str(int(cell))
        case float():
            return repr(cell)
        case Decimal():
            return str(int(cell)) if cell.is_finite() and cell == int(cell) else format(cell, "f").rstrip("0")
        case date():
            return cell.isoformat()
        case bytes():
            try:
                return cell.decode()
            except UnicodeDecodeError:
                raise ValueError("is not valid UTF-8") from None
        case _ if cell is None or cell is UNSET:
            return None
        case list():
            raise ValueError("is neither text nor a number, but a list; see each in a source")
    raise ValueError("is neither text nor a number")


def cell_id(cell: object) -> str | None:
    if isinstance(cell, float):
        if cell != cell:  # NaN marks a missing value in a column of floats
            return None
        if abs(cell) >= _EXACT_FLOATS:
            raise ValueError("is a floating-point number too large to be exact")
    return scalar_text(cell)


def is_id(text: str) -> bool:
    """Whether it keeps ID_RULE."""
    encoded = text.encode(errors="replace")
    return "\0" not in text and 0 < len(encoded) <= MAX_ID_BYTES and encoded.decode() == text


def id_text(value: object, name: str) -> str | None:
    """A Python value as the id that an import stores: 31, 31.0 and "31" all give "31". None and NaN give None."""
    try:
        return cell_id(value.item() if isinstance(value, np.generic) else value)
    except ValueError as error:
        raise StreamrecError(f"{name} {error}") from None


def as_list(cells: Cells) -> list[Any]:
    return cells if isinstance(cells, list) else cells.to_list()


def has_any(text: pl.Series, values: list[str]) -> bool:
    return not set(values).isdisjoint(text.to_list()) if len(text) < _FEW_CELLS else bool(text.is_in(values).any())


def is_empty(cell: object) -> bool:
    return cell is None or cell is UNSET or cell == ""


def flag_text(cell: object) -> str | None:
    return str(cell).lower() if isinstance(cell, bool) else scalar_text(cell)


def with_kinds(cells: list[Any]) -> tuple[list[Any], set[type]]:
    """The cells with None in place of UNSET, and the types of the others."""
    kinds = set(map(type, cells))
    if UnsetType in kinds:
        cells = [None if cell is UNSET else cell for cell in cells]
    return cells, kinds - {NoneType, UnsetType}


def typed(
    cells: Cells | None, name: str, status: RowStatus, to_text: Callable[[object], str | None] = scalar_text
) -> pl.Series:
    """A column of text or integers. Cells of mixed or other types become text, or reject their rows."""
    if cells is None:
        return _NO_TEXT.new_from_index(0, len(status))
    if isinstance(cells, pl.Series):
        if cells.dtype == pl.String or cells.dtype.is_integer():
            return cells
        if cells.dtype in (pl.Categorical, pl.Enum, pl.Null, pl.Datetime, pl.Date):
            return as_text(cells)
        if cells.dtype.is_float():
            whole = cells.cast(pl.Int64, strict=False)
            if ((whole == cells) & (cells.abs() < _EXACT_FLOATS)).sum() == cells.count():
                return whole
            cells = widened(cells)
        cells = cells.to_list()
    cells, kinds = with_kinds(cells)
    if kinds <= {str} or kinds == {int}:
        try:
            return pl.Series(cells, dtype=pl.Int64 if int in kinds else pl.String)
        except TypeError, OverflowError:
            pass  # beyond 64 bits, and exact as text

    def converted(row: int, cell: object) -> str | None:
        try:
            return to_text(cell)
        except ValueError as error:
            status.reject_row(row, f"{name} {error}")
            return None

    return pl.Series([c if type(c) is str else converted(row, c) for row, c in enumerate(cells)], dtype=pl.String)


def widened(numbers: pl.Series) -> pl.Series:
    """As Float64. A Float32 is converted through its decimal digits, so that 0.1 stays 0.1."""
    return (numbers.cast(pl.String) if numbers.dtype == pl.Float32 else numbers).cast(pl.Float64)


_MEASURES = (
    pl.first().str.len_bytes().fill_null(0).alias("size"),
    pl.first().str.contains("\0", literal=True).fill_null(False).alias("nul"),
)


def read_text(cells: Cells | None, name: str, status: RowStatus, limit: int = MAX_ID_BYTES) -> tuple[pl.Series, Mask]:
    """The cells as text, and a mask of the null or empty ones. Rejects text with NUL or over `limit` bytes."""
    if isinstance(cells, list) and _plainly_valid(cells, limit):
        return pl.Series(cells, dtype=pl.String), np.zeros(len(cells), bool)
    text = typed(cells, name, status, cell_id)
    text = text if text.dtype == pl.String else text.cast(pl.String)
    if text.null_count() == len(text):
        return text, np.ones(len(text), bool)
    if len(text) < _FEW_CELLS and _plainly_valid(text.to_list(), limit):
        return text, np.zeros(len(text), bool)
    size, nul = (column.to_numpy() for column in text.to_frame().select_seq(_MEASURES))
    status.reject(size > limit, f"{name} is longer than {limit} bytes")
    status.reject(nul, f"{name} holds NUL or a lone surrogate")
    return text, size == 0


def _plainly_valid(cells: list[Any], limit: int) -> bool:
    """A quick test that most batches pass: all cells are short text. A character is at most 4 bytes."""
    try:
        return "\0" not in "".join(cells) and all(cells) and 4 * max(map(len, cells), default=0) <= limit
    except TypeError:
        return False
