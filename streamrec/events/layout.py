"""Checks that a file has the columns that its source expects, before any row is counted."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.cells import typed
from streamrec.events.dates import orders_shown
from streamrec.events.mapping import field_cells, paths_read
from streamrec.events.sheets import Sheet, plain_name
from streamrec.events.times import date_parts
from streamrec.events.verdicts import printable, quoted
from streamrec.settings.sources import FIELDS, Source

_TIME_NAME = re.compile(r"time|date|stamp|epoch|^(?:ts|t|when)$|(?:[_ ]ts|[_ ]at|edat|created)$", re.IGNORECASE)
_WRITTEN_DATE = re.compile(r"\s*(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](?:\d\d?|[A-Za-z]{3})[-/.]\d{4})(?:[T ,]|$)")
_EPOCH = re.compile(r"(?:[89]\d{8}|[12]\d{9})(?:\d{3}){0,3}(?:\.\d+)?")


def require(sheet: Sheet, path: Path, paths: Sequence[str], advice: str) -> None:
    if any(map(sheet.has, paths)):
        return
    names = ", ".join(filter(None, sheet.names))
    if not names:
        raise StreamrecError(f"{path} is empty, or has no readable row")
    if "\0" in names or "\ufffd" in names:
        raise StreamrecError(f"{path} is not Parquet or UTF-8 text; save it as UTF-8, or set encoding in a source")
    raise StreamrecError(f"{path} has no column {' or '.join(paths)}, only {printable(names, 200)}; {advice}")


def check_event_columns(sheet: Sheet, path: Path, source: Source) -> None:
    for field in FIELDS:
        if field in ("user_id", "item_id") or (getattr(source, field) and field not in source.constants):
            require(sheet, path, source.paths(field), f"name the right one as {field} in a [sources.NAME] table")
    for filtered in (*source.only, *source.ignore):
        # A JSON field may be absent from every line. A column that is absent is a mistake.
        if sheet.has_fixed_columns:
            require(sheet, path, [filtered], "correct the source's only or ignore")
    if source.timestamp is None and not sheet.has("timestamp"):
        used = set(map(plain_name, paths_read(source))) - {"timestamp"}
        for name in sheet.names:
            if plain_name(name) not in used and _holds_times(name, sheet.sample(name)):
                raise StreamrecError(
                    f"{path} has no timestamp column, but {quoted(name)} looks like one; "
                    f"set timestamp = {quoted(name)} in a [sources.NAME] table, or timestamp = [] to go without times"
                )


def _holds_times(name: str, sample: list[object]) -> bool:
    cells = [str(cell) for cell in sample if cell is not None and cell != ""]
    written = sum(bool(_WRITTEN_DATE.match(cell)) for cell in cells)
    epochs = 0 if plain_name(name).endswith("id") else sum(bool(_EPOCH.fullmatch(cell)) for cell in cells)
    # play_time and time_spent hold small numbers.
    named = _TIME_NAME.search(name) and any(len(cell) >= 8 and re.search(r"\d\d", cell) for cell in cells[:10])
    return bool(named) or 2 * (written + epochs) > len(cells)


def date_order_of(sheet: Sheet, path: Path, source: Source, example: str) -> str:
    """Whether the file's dates put the day or the month first, as told by those that read only one way."""
    orders: set[str] = set()
    for page in sheet.pages(source.paths("timestamp")):
        if (cells := field_cells(page.table, source, "timestamp")) is not None:
            text = typed(cells, "timestamp", page.table.verdicts).cast(pl.String)
            orders |= orders_shown(date_parts(text.unique())["date"].drop_nulls().unique())
    if len(orders) == 1:
        return orders.pop()
    raise StreamrecError(
        f"{path} has dates such as {quoted(example)} that read both day first and month first, and "
        f"{'its other dates disagree' if orders else 'no date that tells which'}; "
        'set date_order = "day-first" or "month-first" in a [sources.NAME] table'
    )
