"""Reads one field of a batch as numbers, however they were written."""

import re
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.events.fields.cells import Cells, typed, widened, with_kinds
from streamrec.events.fields.verdicts import RowStatus

# What exports write in a cell that has no number or time.
BLANKS = ["", "-", "na", "n/a", "#n/a", "null", "none", "nat"]

_SPACERS = r"[ '’\u00a0\u202f]"
_WHOLE = r"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:{group}|{spacers})[0-9]{{3}})+)"
_NOTATIONS = {
    mark: rf"^[+-]?{_WHOLE.format(group=group, spacers=_SPACERS)}(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"
    for mark, group in [(".", ","), (",", r"\.")]
}


def read_numbers(
    cells: Cells | None, name: str, status: RowStatus, largest: float, decimal: str | None
) -> NDArray[np.float64]:
    """Numbers from 0 to `largest`, and NaN where there is none. With no `decimal` mark, either may be in use."""
    numbers = np.full(len(status), np.nan)
    column = None if cells is None else _as_floats(cells, name, status, decimal)
    if column is None or column.null_count() == len(column):
        return numbers
    found = column.to_numpy()
    fits = (found >= 0) & (found <= largest)
    if np.count_nonzero(fits) < len(column) - column.null_count():
        wrong = column.is_not_null().to_numpy() & ~fits
        status.reject(wrong, f"{name} {{}} is not between 0 and {largest:,.0f}", column)
    return np.add(found, 0.0, out=numbers, where=fits)  # adding turns -0.0 into 0.0


def _as_floats(cells: Cells, name: str, status: RowStatus, decimal: str | None) -> pl.Series:
    if isinstance(cells, pl.Series):
        if cells.dtype.is_float():
            return widened(cells)
        if cells.dtype == pl.Duration:
            return cells.dt.total_microseconds() / 1000
    else:
        cells, kinds = with_kinds(cells)
        if kinds <= {int, float}:
            with suppress(TypeError, OverflowError):
                return pl.Series(cells, dtype=pl.Float64)
    column = typed(cells, name, status)
    if column.dtype.is_integer():
        return column.cast(pl.Float64)
    return _parse(column.cast(pl.String), name, status, decimal)


def _parse(text: pl.Series, name: str, status: RowStatus, decimal: str | None) -> pl.Series:
    plain = text.cast(pl.Float64 if decimal == "." else pl.Int64, strict=False)
    if plain.null_count() == text.null_count():
        return plain.cast(pl.Float64)
    text = text.str.strip_chars().fill_null("")
    by_point, by_comma = (in_notation(text, mark) for mark in ".,")
    if decimal is None:
        only_point = (by_point.is_not_null() & by_comma.is_null()).any()
        only_comma = (by_comma.is_not_null() & by_point.is_null()).any()
        if only_point != only_comma:
            decimal = "." if only_point else ","
        else:
            reason = f"{name} {{}} may hold a decimal mark or a thousands separator; set decimal in a source"
            status.reject((by_point != by_comma).fill_null(False).to_numpy(), reason, text)
    numbers = by_point if decimal == "." else by_comma if decimal == "," else by_point.fill_null(by_comma)
    unread = numbers.is_null() & ~text.str.to_lowercase().is_in(BLANKS)
    status.reject(unread.to_numpy(), f"{name} {{}} is not a number", text)
    return numbers


def in_notation(text: pl.Series, mark: str) -> pl.Series:
    """Text without nulls as numbers that have this decimal mark, and null where it is not one."""
    written = text.unique()
    digits = written.str.replace_all(f"{_SPACERS}|{re.escape(',' if mark == '.' else '.')}", "")
    numbers = digits.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    numbers = numbers.set(~written.str.contains(_NOTATIONS[mark]), None)
    return text.replace_strict(written, numbers, return_dtype=pl.Float64)
