"""Reads one field of a batch as instants, in µs since the epoch."""

import re
from collections import Counter
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.events.fields.cells import Cells, typed
from streamrec.events.fields.dates import NOT_A_TIME, DateOrder, parse_dates
from streamrec.events.fields.numbers import BLANKS
from streamrec.events.fields.verdicts import Mask, RowStatus
from streamrec.settings.sources import Source

NO_TIME = np.iinfo(np.int64).min
SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
FAR_FUTURE = 10**17  # stands for any time beyond the year 5000, and cannot overflow

_SAMPLE = 16
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d+)?(Z| UTC|[+-](?=\d\d:?\d\d)|)(?:\d\d:?\d\d)?", re.ASCII)
# Polars has a quicker parser for layouts of one width.
_FIXED_FRACTIONS = {frozenset([0]): "", frozenset([4]): ".%3f", frozenset([7]): ".%6f"}
_ZONE = r"(?P<zone>z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-5][0-9])?)?(?:\[[a-z_/]+\])?"
_PARTS = (
    r"^(?P<date>.+?)(?:(?:t|,? +|[:_])(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{1,2})"
    rf"(?::(?P<second>[0-9]{{1,2}})(?:[.,](?P<fraction>[0-9]+))?)? ?(?:(?P<half>[ap])\.?m\.?)? ?{_ZONE})?$"
)


def read_times(
    cells: Cells | None, source: Source, order_of: DateOrder, now: int, status: RowStatus, logged: Mask | None = None
) -> NDArray[np.int64]:
    """Each row's time in epoch µs, or NO_TIME. Rejects rows whose time is unreadable or implausible.

    A row that was `logged` before may be from January 1970, as the time of its Kafka record may have been.
    """
    times, written = parse_times(cells, "timestamp", source, order_of, status)
    reject_early(
        times if logged is None else np.where(logged & (times > 0), NO_TIME, times), "timestamp", written, status
    )
    status.reject(times > now + HOUR, "timestamp {} is more than an hour ahead of the clock", written)
    return times


def parse_times(
    cells: Cells | None, name: str, source: Source, order_of: DateOrder, status: RowStatus
) -> tuple[NDArray[np.int64], pl.Series]:
    """Each row's time in epoch µs or NO_TIME, and as it was written. Rejects rows whose time is unreadable."""
    if source.local_epoch and cells is not None:
        cells = _without_zone(cells)
    if isinstance(cells, pl.Series) and cells.dtype.is_float():
        cells = cells.fill_nan(None)  # as a data frame marks an empty cell
    is_time = isinstance(cells, pl.Series) and cells.dtype in (pl.Datetime, pl.Date)
    column = pl.Series(cells) if is_time else typed(cells, name, status)
    if column.null_count() == len(column):
        return np.full(len(status), NO_TIME), column
    if column.dtype == pl.String:
        return _from_text(column, name, source, order_of, status), column
    if column.dtype.is_integer():
        return _from_epoch(column, source), column
    return _from_datetimes(_clipped(column), source.timezone), column


def reject_early(times: NDArray[np.int64], name: str, written: pl.Series, status: RowStatus) -> None:
    if (early := (times != NO_TIME) & (times < 31 * DAY)).any():
        status.reject(early & (times < 0), f"{name} {{}} is before 1970", written)
        status.reject(early, f"{name} {{}} is in January 1970: seconds read as milliseconds? See time_unit", written)


def date_parts(text: pl.Series) -> pl.DataFrame:
    """Splits written times into the date, the clock's fields and the zone."""
    tidy = text.str.strip_chars().str.to_lowercase().str.replace_all(r"\s", " ")
    tidy = tidy.str.replace(r"^([0-9]{8})t([0-9]{2})([0-9]{2})([0-9]{2})", "${1}t${2}:${3}:${4}")  # ISO's basic form
    return tidy.str.extract_groups(_PARTS).struct.unnest().with_columns(pl.col("date").fill_null(""))


def _without_zone(cells: Cells) -> Cells:
    """Avro and Parquet give their timestamp types as UTC, although the number may count wall-clock time."""
    if isinstance(cells, list):
        return [cell.replace(tzinfo=None) if isinstance(cell, datetime) else cell for cell in cells]
    return cells.cast(pl.Datetime(cells.dtype.time_unit)) if isinstance(cells.dtype, pl.Datetime) else cells


def _from_text(text: pl.Series, name: str, source: Source, order_of: DateOrder, status: RowStatus) -> NDArray[np.int64]:
    """Tries ISO 8601, then epoch numbers, then free text, each on the cells that are still unread."""
    times = _from_iso(text, source.timezone)
    left = times == NO_TIME
    if np.count_nonzero(left) == text.null_count():
        return times
    rows = np.flatnonzero(left & text.is_not_null().to_numpy())
    rest = text.gather(rows).str.strip_chars()
    whole = _from_epoch(rest.cast(pl.Int64, strict=False), source)
    fractional = _from_epoch(rest.cast(pl.Float64, strict=False).fill_nan(None), source)
    times[rows] = np.where(whole == NO_TIME, fractional, whole)
    unread = (times[rows] == NO_TIME) & ~rest.str.to_lowercase().is_in(BLANKS).to_numpy()
    if unread.any():
        times[rows[unread]], faults = _from_free_text(rest.filter(unread), source, order_of)
        for fault in faults.drop_nulls().unique():
            wrong = np.zeros(len(text), bool)
            wrong[rows[unread]] = faults.eq_missing(fault).to_numpy()
            status.reject(wrong, f"{name} {{}} {fault}", text)
    return times


def _from_iso(text: pl.Series, zone: str) -> NDArray[np.int64]:
    """Reads the cells that have the commonest ISO 8601 layout of a sample."""
    sample = (text if len(text) <= _SAMPLE else text.gather_every(len(text) // _SAMPLE)).to_list()
    layouts = [found.groups("") for cell in sample if cell and (found := _ISO.fullmatch(cell))]
    if not layouts:
        return np.full(len(text), NO_TIME)
    separator, suffix = Counter((separator, suffix) for separator, _, suffix in layouts).most_common(1)[0][0]
    widths = frozenset(len(fraction) for _, fraction, _ in layouts)
    offset = "%z" if suffix in ("+", "-") else suffix
    pattern = f"%Y-%m-%d{separator}%H:%M:%S{_FIXED_FRACTIONS.get(widths, '%.f')}{offset}"
    parsed = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    times = _from_datetimes(parsed, "UTC" if suffix else zone)
    return np.where(times < 0, NO_TIME, times)  # %Y also takes the day of 01-02-26


def _clipped(column: pl.Series) -> pl.Series:
    """Clips times to the range of µs. Databases export "infinity" as the largest one of their own type."""
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_unit != "ms":
        return column
    limit = FAR_FUTURE // (DAY if column.dtype == pl.Date else 1000)
    clipped = column.to_physical().clip(-limit, limit).cast(column.dtype)
    return clipped.cast(pl.Datetime("us")) if column.dtype == pl.Date else clipped


def _from_datetimes(column: pl.Series, zone: str) -> NDArray[np.int64]:
    if zone != "UTC" and isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone is None:
        # A time that the clocks skipped, or showed twice, takes the offset from before the change.
        clock = pl.Series(np.clip(_microseconds(column), -DAY, FAR_FUTURE)).cast(pl.Datetime("us"))
        placed, day_before = (
            _microseconds(shown.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null"))
            for shown in (clock, clock.dt.offset_by("-1d"))
        )
        return np.where(column.is_null().to_numpy(), NO_TIME, np.where(placed == NO_TIME, day_before + DAY, placed))
    return _microseconds(column)


def _microseconds(column: pl.Series) -> NDArray[np.int64]:
    return column.to_numpy().astype("datetime64[us]").view(np.int64)  # NaT is NO_TIME


def _from_epoch(column: pl.Series, source: Source) -> NDArray[np.int64]:
    size = np.nan_to_num(column.cast(pl.Float64).to_numpy(), posinf=1e30, neginf=-1e30).clip(-1e30, 1e30)
    if source.time_unit:
        unit = np.full(len(size), NANOSECONDS[source.time_unit])
    else:  # each unit covers 1973 to 5138
        unit = np.array(list(NANOSECONDS.values()))[np.searchsorted([1e11, 1e14, 1e17], size, "right")]
    times = np.rint(size * (unit / 1000)).clip(-FAR_FUTURE, FAR_FUTURE).astype(np.int64)
    if column.dtype.is_integer() and (unit == 1).any():  # a float cannot hold nanoseconds
        exact = column.cast(pl.Int64, strict=False).fill_null(FAR_FUTURE * 90).to_numpy() // 1000
        times = np.where(unit == 1, exact, times)
    if source.local_epoch:
        times = _from_datetimes(pl.Series(times).cast(pl.Datetime("us")), source.timezone)
    if not source.time_unit and (compact := (size >= 1970_01_01) & (size <= 2099_12_31)).any():
        # As seconds, 20260301 would be in 1970.
        days = pl.Series(size[compact].astype(np.int64)).cast(pl.String).str.to_datetime("%Y%m%d", strict=False)
        midnights = _from_datetimes(days, source.timezone)
        times[compact] = np.where(midnights == NO_TIME, times[compact], midnights)
    return np.where(column.is_null().to_numpy(), NO_TIME, times) if column.has_nulls() else times


def _from_free_text(text: pl.Series, source: Source, order_of: DateOrder) -> tuple[NDArray[np.int64], pl.Series]:
    """Times in any usual format, and for each cell the reason why it is invalid, or null."""
    parts = date_parts(text)
    days = parse_dates(parts["date"], source.date_order, order_of)
    hour, minute, second, hours, minutes = (
        pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second", "hours", "minutes")
    )
    half = pl.col("half")
    hour = pl.when(half.is_null() | (hour > 12)).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    possible = (
        ((hour < 24) | (hour + minute + second == 24) & (hour == 24)) & (minute < 60) & (second <= 60) & (hours < 24)
    )
    offset = (hours * 60 + minutes) * pl.when(pl.col("sign") == "-").then(-60).otherwise(60)
    seconds = hour * 3600 + minute * 60 + second - offset
    clock, zoned, faults = parts.join(days, on="date", how="left", maintain_order="left").select(
        clock=pl.when(possible).then(pl.col("day") + seconds * SECOND + fraction).cast(pl.Datetime("us")),
        zoned=pl.col("zone").is_not_null() | pl.col("sign").is_not_null(),
        fault=pl.when(possible).then("fault").otherwise(pl.lit(NOT_A_TIME)),
    )
    return np.where(zoned.to_numpy(), _microseconds(clock), _from_datetimes(clock, source.timezone)), faults
