"""Finds the fields of an event or item in a user's own records, as a source describes them."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import UNSET

from streamrec.events.fields.cells import Cells, as_list, cell_id, flag_text, has_any, is_empty, read_text, typed
from streamrec.events.fields.stored import IDENTITY_FIELD, SKIPPED_FIELD
from streamrec.events.fields.verdicts import Mask, RowStatus
from streamrec.events.terms import IGNORED
from streamrec.settings.sources import EACH_PREFIX, WINDOW_FIELDS, Join, Source

# Numbers the identical rows of a file that `send` produces, so that each counts, as it does in an import.
COPY_FIELD = "streamrec_copy"


class Table(NamedTuple):
    """A batch of records or rows, as columns."""

    columns: dict[str, Cells]  # by path; a path that no row can have is left out
    status: RowStatus
    decimal: str | None = "."  # the decimal mark of its numbers, if known
    other_names: Collection[str] = ()  # fields that its JSON records may have, and that no path reads


def paths_read(source: Source) -> list[str]:
    """The paths to read from each record, which leaves out those into the elements of `each`."""
    paths = [*source.paths(*source.fields), *source.only, *source.ignore, *filter(None, [source.each]), COPY_FIELD]
    paths += [IDENTITY_FIELD, SKIPPED_FIELD] if source.kind == "events" else []
    return [path for path in dict.fromkeys(paths) if not path.startswith(EACH_PREFIX)]


def required_paths(source: Source) -> tuple[str, ...]:
    """Those at which a field that is absent means something other than a null."""
    return source.paths("user_id", *WINDOW_FIELDS, "attributes")


def field_cells(table: Table, source: Source, field: str) -> Cells | None:
    """In each row, the first value that the field's paths find, or else its constant."""
    given = [_joined(table, at) if isinstance(at, Join) else table.columns.get(at) for at in source.choices(field)]
    for name, constant in source.constants.items():
        if name == field:
            given.append(pl.repeat(constant, len(table.status), eager=True))
    return first_found(given)


def first_found(choices: Iterable[Cells | None]) -> Cells | None:
    """In each row, the first cell that is not empty."""
    columns = [column for column in choices if column is not None]
    if len(columns) < 2:
        return columns[0] if columns else None
    found, *fallbacks = map(as_list, columns)
    for fallback in fallbacks:
        # UNSET, a field that is not there at all, stays only where no path is there.
        pairs = zip(found, fallback, strict=True)
        found = [other if other is not UNSET and is_empty(cell) else cell for cell, other in pairs]
    return found


def read_ids(
    table: Table, source: Source, field: str, missing: list[str], is_sent: Callable[[int], bool] | None
) -> tuple[Cells | None, pl.Series, Mask, Mask]:
    """The cells of `user_id` or `item_id`, their text, which are empty, and which rows had a `missing` value."""
    placeholder = np.zeros(len(table.status), bool)
    if not any(isinstance(choice, Join) for choice in source.choices(field)):
        cells = field_cells(table, source, field)
        text, empty = read_text(cells, field, table.status)
        if not has_any(text, missing):
            return cells, text, empty, placeholder
    sent = np.fromiter(map(is_sent, range(len(placeholder))), bool) if is_sent else placeholder
    table, placeholder = _without_placeholders(table, source.paths(field), missing, sent)
    cells = field_cells(table, source, field)
    return cells, *read_text(cells, field, table.status), placeholder


def missing_field(source: Source, field: str) -> str:
    paths = source.paths(field)
    return f"{field} is missing" + ("" if paths == (field,) else f" (looked in {', '.join(paths)})")


def _joined(table: Table, join: Join) -> Cells | None:
    if not all(path in table.columns for path in join.join):
        return None
    parts, status = [table.columns[path] for path in join.join], RowStatus(len(table.status))
    texts = [typed(part, "", status, cell_id).cast(pl.String).replace("", None) for part in parts]
    joined = pl.select(pl.concat_str(texts, separator=join.separator)).to_series()
    if not joined.has_nulls():
        return joined
    cells = joined.to_list()
    for row in joined.is_null().arg_true():
        if not status.valid[row]:
            cells[row] = {}  # rejects the row, unless an earlier path gives the id
        elif any(isinstance(part, list) and part[row] is UNSET for part in parts):
            cells[row] = UNSET
    return cells


def _without_placeholders(table: Table, paths: Collection[str], missing: list[str], exempt: Mask) -> tuple[Table, Mask]:
    """The table with null in place of each `missing` value at `paths`, and which rows had one."""
    columns, had_one = dict(table.columns), np.zeros(len(exempt), bool)
    for path in columns.keys() & paths:
        text = typed(columns[path], path, RowStatus(len(exempt)), cell_id).cast(pl.String)
        found = text.is_in(missing).fill_null(False).to_numpy() & ~exempt
        if found.any():
            columns[path] = [None if gone else cell for gone, cell in zip(found, as_list(columns[path]), strict=True)]
            had_one |= found
    return table._replace(columns=columns), had_one


def drop_ignored(table: Table, source: Source, elements: bool = False) -> None:
    """Applies `only` and `ignore`: their paths into the elements of `each`, or else all their others."""
    for dropped_if, filters in [(False, source.only), (True, source.ignore)]:
        for path, patterns in filters.items():
            if path.startswith(EACH_PREFIX) == elements:
                table.status.drop(_matches(table, path, patterns) == dropped_if, IGNORED)


def _matches(table: Table, path: str, patterns: tuple[str, ...]) -> Mask:
    text = typed(table.columns.get(path), path, RowStatus(len(table.status)), _any_text).cast(pl.String).fill_null("")
    return text.str.contains(f"(?s)^(?:{'|'.join(map(_as_regex, patterns))})$").to_numpy()


def _as_regex(pattern: str) -> str:
    """A whole number and a boolean also match as CSV files spell them: 0.00 and True."""
    if pattern == "*":
        return ".+"
    if pattern in ("true", "false"):
        return f"(?i:{pattern})"
    regex = ".*".join(map(pl.escape_regex, pattern.split("*")))
    return regex + r"(?:\.0+)?" if pattern.removeprefix("-").isdecimal() else regex


def _any_text(cell: object) -> str | None:
    try:
        return flag_text(cell)
    except ValueError:
        return "…"  # an object or a list, which only * matches
