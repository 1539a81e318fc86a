"""The rules for events, the same for every topic and file."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import UNSET
from numpy.typing import NDArray

from streamrec.events.batch import ALIAS_COLUMNS, IMPRESSION_COLUMNS, Decoded, count_values
from streamrec.events.fields import identity
from streamrec.events.fields.cells import read_text
from streamrec.events.fields.dates import DateOrder, usual_order
from streamrec.events.fields.mapping import COPY_FIELD, Table, field_cells, missing_field, read_ids
from streamrec.events.fields.numbers import read_numbers
from streamrec.events.fields.stored import Stored, read_stored
from streamrec.events.fields.times import NANOSECONDS, NO_TIME, read_times
from streamrec.events.fields.unlogged import read_unlogged
from streamrec.events.fields.verdicts import Mask
from streamrec.events.terms import NO_ITEM, NO_USER, NO_WEIGHT
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source

DEFAULT_TYPE = "click"
MAX_VALUE = 1e6
MAX_MILLISECONDS = 1e15
MAX_COPY = 1e12
SKIP_MILLISECONDS = 30_000


class ValidEvents(NamedTuple):
    """The valid rows of a table."""

    rows: NDArray[np.intp]  # their positions in it
    texts: pl.DataFrame  # user_id, item_id, type
    time: NDArray[np.int64]  # their own, or NO_TIME
    value: NDArray[np.float64]
    played: NDArray[np.float64]  # whole ms, or NaN
    duration: NDArray[np.float64]
    names: list[str | None]  # each one's event_id or place; None for one that its fields identify, or `stored`
    by_fields: Mask
    copies: NDArray[np.int64]
    unlogged: pl.DataFrame | None  # as `Unlogged.fields`; None if the table had neither aliases nor impressions
    stored: Stored | None  # None unless rows come from `export events`

    def identities(self) -> NDArray[np.int64]:
        identities, named = np.empty(len(self.rows), np.int64), ~self.by_fields
        if self.stored:
            identities, named = self.stored.identities.copy(), named & ~self.stored.given
        if named.any():
            identities[named] = identity.of_names(list(filter(None, self.names)))
        if self.by_fields.any():
            lengths = (np.nan_to_num(length, nan=-1).astype(np.int64) for length in (self.played, self.duration))
            numbers = np.column_stack([self.time, self.value.view(np.int64), *lengths])
            identities = np.where(self.by_fields, identity.of_fields(self.texts, numbers), identities)
        if self.unlogged is not None and len(shown := self.unlogged["slot"].is_not_null().arg_true().to_numpy()):
            identities[shown] = identity.in_slots(identities[shown], self.unlogged["slot"].drop_nulls())
        return identity.of_copies(identities, self.copies * self.by_fields)

    def frame(self, time: pl.Series, identities: NDArray[np.int64]) -> pl.DataFrame:
        """As EVENT_COLUMNS, with aliases and impressions still among the rows. `set_apart` moves them."""
        skipped = (self.played < SKIP_MILLISECONDS) & ~((self.duration > 0) & (2 * self.played >= self.duration))
        if skipped.any():
            skipped &= (self.texts["type"] == "listen").to_numpy()
        if self.stored:
            skipped |= self.stored.skipped
        numbers = [pl.Series("identity", identities), pl.Series("value", self.value), pl.Series("skipped", skipped)]
        return self.texts.hstack([time.alias("time"), *numbers])

    def set_apart(self, decoded: Decoded) -> None:
        """Moves aliases and impressions out of `decoded.rows`, which came from `frame`."""
        if self.unlogged is not None:
            rows = decoded.rows.hstack(self.unlogged)
            is_alias, is_impression = rows["previous_id"].is_not_null(), rows["slot"].is_not_null()
            decoded.aliases = rows[ALIAS_COLUMNS.names()].filter(is_alias)
            decoded.impressions = rows[IMPRESSION_COLUMNS.names()].filter(is_impression)
            decoded.rows = decoded.rows.filter(~(is_alias | is_impression))


class EventRules:
    def __init__(self, source: Source, settings: EventSettings, order_of: DateOrder = usual_order) -> None:
        self._source = source
        self._weighted = list(settings.counted_weights)
        self._unlogged_types = settings.unlogged_types
        self._renamed = {_normal_type(theirs): _normal_type(ours) for theirs, ours in source.types.items()}
        self._order_of = order_of
        self._placeholders = list(settings.missing if source.missing is None else source.missing)

    def apply(
        self, table: Table, now: int, place_of: Callable[[int], str], is_sent: Callable[[int], bool] | None = None
    ) -> ValidEvents:
        """Validates each row of a table from `expand`. Rows to drop go first, as they need not be well-formed.

        `now` is in epoch µs. `place_of` names a row that has neither id nor time. `is_sent` tells the rows that came
        through `send`, whose placeholders were already dealt with by their own source.
        """
        source, status = self._source, table.status
        if stored := read_stored(table.columns, status):
            is_sent = stored.or_else(is_sent)  # ids that were once logged are no placeholders either
        users, (types, kinds) = self._users(table, is_sent), self._types(table)
        _, items, no_item, placeholder = read_ids(table, source, "item_id", self._placeholders, is_sent)
        unlogged = None
        if wanted := self._unlogged_types.intersection(kinds):
            unlogged = read_unlogged(table, source, types, wanted, self._placeholders, is_sent)
            no_item, items = no_item & ~unlogged.is_alias, items.set(pl.Series(unlogged.is_alias), "")
        if (no_item & status.valid).any():
            unweighted = no_item & status.valid & ~types.is_in([*self._weighted, *wanted]).to_numpy()
            status.dropped_types += count_values(types.filter(unweighted))
            status.drop(unweighted, NO_WEIGHT)
            status.drop_placeholders(no_item & placeholder, NO_ITEM)
            status.reject(no_item, missing_field(source, "item_id"))
        logged = stored.given if stored else None
        time = read_times(field_cells(table, source, "timestamp"), source, self._order_of, now, status, logged)
        event_ids, unnamed = read_text(field_cells(table, source, "event_id"), "event_id", status)
        value = self._numbers(table, "value", MAX_VALUE)
        played = self._milliseconds(table, "played_ms", source.played_unit)
        duration = self._milliseconds(table, "duration_ms", source.duration_unit)
        copies = read_numbers(table.columns.get(COPY_FIELD), COPY_FIELD, status, MAX_COPY, ".")

        rows = np.flatnonzero(status.valid)
        kept = status.keep(pl.DataFrame({"user_id": users, "item_id": items, "type": types, "event_id": event_ids}))
        names = kept.drop_in_place("event_id").to_list()
        time, value, unnamed = time[rows], value[rows], unnamed[rows]
        if stored:
            stored = stored.take(rows)
            names = [None if given else name for given, name in zip(stored.given.tolist(), names, strict=True)]
            unnamed &= ~stored.given
        for position in np.flatnonzero(unnamed & (time == NO_TIME)).tolist():
            names[position] = place_of(int(rows[position]))
        value[np.isnan(value)] = 1
        copy_numbers = np.fmax(copies[rows], 0).astype(np.int64)
        by_fields = unnamed & (time != NO_TIME)
        lengths, fields = (played[rows], duration[rows]), status.keep(unlogged.fields) if unlogged else None
        return ValidEvents(rows, kept, time, value, *lengths, names, by_fields, copy_numbers, fields, stored)

    def _users(self, table: Table, is_sent: Callable[[int], bool] | None) -> pl.Series:
        cells, users, empty, placeholder = read_ids(table, self._source, "user_id", self._placeholders, is_sent)
        if empty.any():
            for row in np.flatnonzero(empty).tolist():
                if cells is None or (isinstance(cells, list) and cells[row] is UNSET):
                    table.status.reject_row(row, missing_field(self._source, "user_id"))
            table.status.drop_placeholders(empty & placeholder, NO_USER)
            table.status.drop(empty, NO_USER)
        return users

    def _types(self, table: Table) -> tuple[pl.Series, list[str]]:
        """Each row's type, and the types that occur."""
        types, _ = read_text(field_cells(table, self._source, "type"), "type", table.status)
        written = types.unique().to_list()
        meant = [self._renamed.get(kind, kind or DEFAULT_TYPE) for kind in map(_normal_type, written)]
        return types if written == meant else types.replace_strict(written, meant, return_dtype=pl.String), meant

    def _numbers(self, table: Table, field: str, largest: float) -> NDArray[np.float64]:
        cells = field_cells(table, self._source, field)
        return read_numbers(cells, field, table.status, largest, table.decimal)

    def _milliseconds(self, table: Table, field: str, unit: str) -> NDArray[np.float64]:
        per_unit = NANOSECONDS[unit] / NANOSECONDS["ms"]
        return np.rint(self._numbers(table, field, MAX_MILLISECONDS / per_unit) * per_unit)


def _normal_type(written: str | None) -> str:
    return unicodedata.normalize("NFKC", written or "").strip().lower()
