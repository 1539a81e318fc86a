"""Parses calendar dates, with Polars' strptime formats."""

from collections.abc import Callable

import polars as pl

NOT_A_TIME = "is not a date and time"
ORDERS = ("day-first", "month-first", "year-first")

# Given a date that is valid in several of ORDERS, returns the one that is meant, or None if that is unknown.
DateOrder = Callable[[str], str | None]

_FILLER = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +|([0-9])(?:st|nd|rd|th)\b| of\b| at$"
_NUMBERS = r"^\d\d?(?:- ?\d\d?-|/ ?\d\d?/|\. ?\d\d?\.) ?(?:\d\d){1,2}$"
# Formats are tried only on text of the right shape, because %Y and %y accept a year of any length.
_FORMATS = {
    "day-first": (_NUMBERS, "%d/%m/%y", "%d/%m/%Y"),
    "month-first": (_NUMBERS, "%m/%d/%y", "%m/%d/%Y"),
    "year-first": (r"^\d\d- ?\d\d- ?\d\d$", "%y/%m/%d"),
    "full year first": (r"^\d{4}[-/.年] ?[0-9a-z]+[-/.月] ?\d", "%Y/%m/%d", "%Y/%B/%d"),
    "compact": (r"^\d{8}$", "%Y%m%d"),
    "day, month name": (r"^\d+\.?[-/ ]?[a-z]+\.?,?[-/ ]?(?:\d\d){1,2}$", "%d/%B/%y", "%d/%B/%Y"),
    "month name, day": (r"^[a-z]+\.?[-/ ]\d+,?[-/ ](?:\d\d){1,2}$", "%B/%d/%y", "%B/%d/%Y"),
}


def usual_order(text: str) -> str | None:
    return "day-first" if "." in text else None


def parse_dates(text: pl.Series, stated_order: str | None, order_of: DateOrder) -> pl.DataFrame:
    """One row for each distinct lower-case date: `date` as written, then its `day` in epoch µs, or else the `fault`."""
    rows = []
    for written, bare, *days, day in _readings(text).iter_rows():
        valid = {order: found for order, found in zip(ORDERS, days, strict=True) if found is not None}
        fault = NOT_A_TIME
        if len(set(valid.values())) == 1 and not stated_order:
            day = valid.popitem()[1]
        elif valid:
            day = valid.get((order := stated_order or order_of(bare)) or "")
            fault = f"is not {order}" if order else f"reads {' and '.join(valid)}; set date_order in a source"
        rows.append((written, day, fault if day is None else None))
    return pl.DataFrame(rows, {"date": pl.String, "day": pl.Int64, "fault": pl.String}, orient="row")


def orders_shown(text: pl.Series) -> set[str]:
    """The orders of those dates that are valid in only one."""
    decisive = _readings(text).filter(pl.sum_horizontal(pl.col(ORDERS).is_not_null()) == 1)
    return {order for order in ORDERS if decisive[order].count()}


def _readings(text: pl.Series) -> pl.DataFrame:
    """Each distinct date; the same without filler words; its epoch µs in each of ORDERS, and in any other format."""
    bare = pl.col("date").str.replace_all(_FILLER, "${1}").str.replace(r"sept([^a-z])", "sep${1}")
    spaced = pl.col("bare").str.replace(r"^(\d+)([a-z])", "${1} ${2}").str.replace(r"^(\d.*[a-z])(\d)", "${1} ${2}")
    slashed = spaced.str.strip_chars_end(".日").str.replace_all(r"[-/., 年月]+", "/")
    dates = text.unique(maintain_order=True).to_frame("date").with_columns(bare=bare).with_columns(slashed=slashed)
    read = {
        name: pl.when(pl.col("bare").str.contains(shape)).then(
            pl.coalesce(pl.col("slashed").str.to_date(form, strict=False) for form in formats).dt.epoch()
        )
        for name, (shape, *formats) in _FORMATS.items()
    }
    return dates.select_seq(
        "date", "bare", **{order: read.pop(order) for order in ORDERS}, day=pl.coalesce(read.values())
    )
