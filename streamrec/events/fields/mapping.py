"""Finds an event's fields in a user's own records, as a source describes them."""

from typing import NamedTuple

import polars as pl
from msgspec import UNSET

from streamrec.events.batch import IGNORED
from streamrec.events.fields.cells import Cells, flag_text, typed
from streamrec.events.fields.verdicts import Mask, RowStatus
from streamrec.settings.sources import FIELDS, Source

# Numbers the identical rows of a file that `send` produces, so that each counts, as it does in an import.
COPY_FIELD = "streamrec_copy"
ITEM_FIELDS = ("item_id", "title", "available")


class Table(NamedTuple):
    """A batch of records or rows, as columns."""

    columns: dict[str, Cells]  # by path; a path that no row can have is left out
    status: RowStatus
    decimal: str | None = "."  # the decimal mark of its numbers, if known


def paths_read(source: Source) -> list[str]:
    paths = [path for field in FIELDS for path in source.paths(field)]
    return list(dict.fromkeys([*paths, *source.only, *source.ignore, COPY_FIELD]))


def field_cells(table: Table, source: Source, field: str) -> Cells | None:
    """In each row, the first value that the field's paths find, or else its constant."""
    columns = [table.columns[path] for path in source.paths(field) if path in table.columns]
    for name, constant in source.constants.items():
        if name == field:
            columns.append(pl.repeat(constant, len(table.status), eager=True))
    if len(columns) < 2:
        return columns[0] if columns else None
    found, *fallbacks = (column.to_list() if isinstance(column, pl.Series) else column for column in columns)
    for fallback in fallbacks:
        # UNSET, a field that is not there at all, stays only where no path is there.
        found = [
            other if (cell is None or cell is UNSET or cell == "") and other is not UNSET else cell
            for cell, other in zip(found, fallback, strict=True)
        ]
    return found


def drop_ignored(table: Table, source: Source) -> None:
    for path, patterns in source.only.items():
        table.status.drop(~_matches(table, path, patterns), IGNORED)
    for path, patterns in source.ignore.items():
        table.status.drop(_matches(table, path, patterns), IGNORED)


def _matches(table: Table, path: str, patterns: tuple[str, ...]) -> Mask:
    text = typed(table.columns.get(path), path, RowStatus(len(table.status)), _any_text).cast(pl.String).fill_null("")
    choices = (".+" if p == "*" else ".*".join(map(pl.escape_regex, p.split("*"))) for p in patterns)
    return text.str.contains(f"(?s)^(?:{'|'.join(choices)})$").to_numpy()


def _any_text(cell: object) -> str | None:
    try:
        return flag_text(cell)
    except ValueError:
        return "…"  # an object or a list, which only * matches
