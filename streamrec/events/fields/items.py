"""The rules for items, the same for every topic and file."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import UNSET
from numpy.typing import NDArray

from streamrec.events.batch import ITEM_COLUMNS
from streamrec.events.fields.attributes import read_attributes
from streamrec.events.fields.cells import Cells, flag_text, read_text, typed
from streamrec.events.fields.dates import DateOrder, usual_order
from streamrec.events.fields.mapping import Table, field_cells, missing_field, read_ids
from streamrec.events.fields.numbers import BLANKS, in_notation
from streamrec.events.fields.times import FAR_FUTURE, NO_TIME, parse_times, reject_early
from streamrec.events.fields.verdicts import Mask, RowStatus
from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL, NO_ITEM
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source

MAX_TITLE_BYTES = 4096
_FLAGS = dict.fromkeys(["true", "t", "yes", "y"], True) | dict.fromkeys(["false", "f", "no", "n"], False)


class ValidItems(NamedTuple):
    rows: pl.DataFrame  # ITEM_COLUMNS
    positions: NDArray[np.intp]  # of `rows` in the table
    named: pl.Series  # the id in every row that has a readable one, even if the row is rejected
    unidentified: Mask  # the rows that were not read as far as their id, which includes those dropped


class ItemRules:
    def __init__(self, source: Source, settings: EventSettings, order_of: DateOrder = usual_order) -> None:
        self._source, self._order_of = source, order_of
        self._placeholders = list(settings.missing if source.missing is None else source.missing)

    def apply(self, table: Table, is_sent: Callable[[int], bool] | None = None) -> ValidItems:
        """Validates each row of a table from `expand`. `is_sent` is as for `EventRules.apply`."""
        source, status = self._source, table.status
        _, ids, no_item, placeholder = read_ids(table, source, "item_id", self._placeholders, is_sent)
        unidentified = ~status.valid
        status.drop_placeholders(no_item & placeholder, NO_ITEM)
        status.reject(no_item, missing_field(source, "item_id"))
        named = ids.filter(status.valid)
        titles, _ = read_text(field_cells(table, source, "title"), "title", status, MAX_TITLE_BYTES)
        columns = [
            ids,
            titles.replace("", None),
            _read_available(field_cells(table, source, "available"), status),
            self._window_end(table, "available_from", ALWAYS_FROM),
            self._window_end(table, "available_until", ALWAYS_UNTIL),
            read_attributes(table, source),
        ]
        rows = pl.DataFrame(dict(zip(ITEM_COLUMNS, columns, strict=True)), ITEM_COLUMNS)
        return ValidItems(status.keep(rows), np.flatnonzero(status.valid), named, unidentified)

    def _window_end(self, table: Table, field: str, cleared: int) -> pl.Series:
        """In µs: `cleared` where the field is null or empty, and null where the record does not name it."""
        if (cells := field_cells(table, self._source, field)) is None:
            return pl.repeat(None, len(table.status), dtype=pl.Int64, eager=True)
        times, written = parse_times(cells, field, self._source, self._order_of, table.status)
        # Databases spell "always" as the first or last day that they can hold, and Protobuf spells "not set" as 0.
        is_open = times <= 0 if cleared == ALWAYS_FROM else (times >= FAR_FUTURE) | (times == NO_TIME)
        is_open |= (times == 0) & (self._source.format == "protobuf")
        reject_early(np.where(is_open, NO_TIME, times), field, written, table.status)
        ends = pl.Series(np.where(is_open, cleared, np.minimum(times, FAR_FUTURE)))
        absent = [row for row, cell in enumerate(cells) if cell is UNSET] if isinstance(cells, list) else []
        return ends.scatter(absent, None) if absent else ends


def _read_available(cells: Cells | None, status: RowStatus) -> pl.Series:
    """From a boolean, a word for one, or a count in stock, which is negative once a shop has oversold."""
    text = typed(cells, "available", status, flag_text).cast(pl.String)
    words = text.str.strip_chars().str.to_lowercase().fill_null("")
    flags = words.replace_strict(_FLAGS, default=None, return_dtype=pl.Boolean).cast(pl.Boolean)
    if (unread := flags.is_null() & ~words.is_in([*BLANKS, "nan"])).any():
        # Only its sign matters, and that is the same in both notations.
        flags = flags.fill_null(in_notation(words, ".").fill_null(in_notation(words, ",")) > 0)
        status.reject((unread & flags.is_null()).to_numpy(), "available {} is neither true, false nor a count", text)
    return flags
