"""Checks that a file has the columns that its source expects, before any row is counted."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.fields.cells import typed
from streamrec.events.fields.dates import DateOrder, orders_shown, usual_order
from streamrec.events.fields.mapping import field_cells, paths_read
from streamrec.events.fields.times import date_parts
from streamrec.events.fields.verdicts import printable, quoted
from streamrec.events.files.base import DataFile, normal_name
from streamrec.settings.sources import FIELDS, Source

CORE_FIELDS = ("user_id", "item_id", "type", "timestamp")

_TIME_NAME = re.compile(r"time|date|stamp|epoch|^(?:ts|t|when)$|(?:[_ ]ts|[_ ]at|edat|created)$", re.IGNORECASE)
_WRITTEN_DATE = re.compile(r"\s*(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](?:\d\d?|[A-Za-z]{3})[-/.]\d{4})(?:[T ,]|$)")
_EPOCH = re.compile(r"(?:[89]\d{8}|[12]\d{9})(?:\d{3}){0,3}(?:\.\d+)?")


def require(file: DataFile, path: Path, paths: Sequence[str], advice: str) -> None:
    if any(map(file.has, paths)):
        return
    names = ", ".join(filter(None, file.names))
    if not names:
        raise StreamrecError(f"{path} is empty, or has no readable row")
    if "\0" in names or "\ufffd" in names:
        raise StreamrecError(f"{path} is not Parquet or UTF-8 text; save it as UTF-8, or set encoding in a source")
    raise StreamrecError(f"{path} has no column {' or '.join(paths)}, only {printable(names, 200)}; {advice}")


def check_event_columns(file: DataFile, path: Path, source: Source) -> None:
    # A named column that is absent is a mistake, but a JSON field may be one that few lines have.
    checked = FIELDS if file.has_fixed_columns else (*CORE_FIELDS, "value")
    for field in checked:
        if field in ("user_id", "item_id") or (getattr(source, field) and field not in source.constants):
            require(file, path, source.paths(field), f"name the right one as {field} in a [sources.NAME] table")
    if file.has_fixed_columns:
        for filtered in (*source.only, *source.ignore):
            require(file, path, [filtered], "correct the source's only or ignore")
    if source.timestamp is None and not file.has("timestamp"):
        used = set(map(normal_name, paths_read(source))) - {"timestamp"}
        for name in file.names:
            if normal_name(name) not in used and _holds_times(name, file.sample(name)):
                raise StreamrecError(
                    f"{path} has no timestamp column, but {quoted(name)} looks like one; "
                    f"set timestamp = {quoted(name)} in a [sources.NAME] table, or timestamp = [] to go without times"
                )


def _holds_times(name: str, sample: list[object]) -> bool:
    cells = [str(cell) for cell in sample if cell is not None and cell != ""]
    written = sum(bool(_WRITTEN_DATE.match(cell)) for cell in cells)
    epochs = 0 if normal_name(name).endswith("id") else sum(bool(_EPOCH.fullmatch(cell)) for cell in cells)
    # play_time and time_spent hold small numbers.
    named = _TIME_NAME.search(name) and any(len(cell) >= 8 and re.search(r"\d\d", cell) for cell in cells[:10])
    return bool(named) or 2 * (written + epochs) > len(cells)


def file_date_order(file: DataFile, path: Path, source: Source) -> DateOrder:
    """Settles ambiguous dates by those in the file that are valid in only one order. Reads it once, if asked."""

    @cache
    def shown() -> set[str]:
        tables = (raw.table for raw in file.chunks(source.paths("timestamp")))
        columns = (typed(field_cells(table, source, "timestamp"), "timestamp", table.status) for table in tables)
        return {order for text in columns for order in orders_shown(date_parts(text.cast(pl.String).unique())["date"])}

    def order_of(example: str) -> str:
        if len(shown()) <= 1 and (order := min(shown(), default=usual_order(example))):
            return order
        raise StreamrecError(
            f"{path} has dates such as {quoted(example)} that read in more than one order, and "
            f"{'its other dates disagree' if shown() else 'no date that tells which'}; "
            'set date_order to "day-first", "month-first" or "year-first" in a [sources.NAME] table'
        )

    return order_of
