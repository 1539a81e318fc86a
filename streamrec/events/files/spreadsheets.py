"""Undoes what spreadsheets and data frames do to ids and dates on their way into a CSV file."""

import re

import polars as pl

from streamrec.events.fields.verdicts import RowStatus
from streamrec.events.files.formulas import from_formulas

# A spreadsheet's day numbers for 1970, 1990 and 2100.
_EPOCH_DAY, _FIRST_DAY, _LAST_DAY = 25_569, 32_874, 73_051


def restored_ids(cells: pl.Series, name: str, status: RowStatus, exported: bool) -> pl.Series:
    """In a file that streamrec `exported`, formulas may also escape quotes and control characters."""
    if not cells.str.contains(r'[.+"]').any():
        return cells
    rounded = cells.str.contains(r"^[1-9](?:[.,][0-9]+)?[Ee]\+[0-9]{2}$").fill_null(False)
    status.reject(rounded.to_numpy(), f"{name} {{}} was rounded by a spreadsheet; export ids as text", cells)
    cells = cells.str.replace(r"^(0|-?[1-9][0-9]*)\.0+$", "${1}")  # 7.0 is the number 7
    return from_formulas(cells) if exported else without_formula(cells)


def without_formula(cells: pl.Series) -> pl.Series:
    """An export writes ="007" to keep a spreadsheet from dropping zeros."""
    return cells.str.replace(r'^="(.*)"$', "${1}")


def restored_dates(cells: pl.Series) -> pl.Series:
    """Dates for a column that holds only day numbers, such as 46082.5. As seconds, all would be on 1 January 1970."""
    if not any(re.fullmatch(r"\d{5}(?:[.,]\d+)?", cell) for cell in cells.drop_nulls().head(1)):
        return cells
    days = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if days.count() < cells.count() or not days.is_between(_FIRST_DAY, _LAST_DAY).all():
        return cells
    seconds = ((days - _EPOCH_DAY) * 86_400).round().cast(pl.Int64)
    return (seconds * 1000).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S")
