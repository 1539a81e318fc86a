"""Calendar dates as people write them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {word: n for n, name in enumerate(_MONTHS, 1) for word in (name, name[:3])} | {"sept": 9}
_DECORATION = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +|(?<=[0-9])(?:st|nd|rd|th)\b| of\b| at$")
_YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
_SPELLINGS = [
    re.compile(pattern)
    for pattern in [
        r"(?P<year>[0-9]{4})[-/.年] ?(?P<month>[0-9]{1,2}|[a-z]+)[-/.月] ?(?P<day>[0-9]{1,2})[.日]?",
        r"(?P<year>[0-9]{4})(?P<month>[0-9]{2})(?P<day>[0-9]{2})",
        r"(?P<day>[0-9]{1,2})\.?[-/ ]?(?P<month>[a-z]+)\.?,?[-/ ]?" + _YEAR,
        r"(?P<month>[a-z]+)\.?[-/ ](?P<day>[0-9]{1,2}),?[-/ ]" + _YEAR,
    ]
]
_EITHER_ORDER = re.compile(r"(?P<first>[0-9]{1,2})(?P<mark>[-/.]) ?(?P<second>[0-9]{1,2})(?P=mark) ?" + _YEAR)

# Given a date that reads in several orders, says which is meant, or None if nothing tells.
DateOrder = Callable[[str], str | None]


def usual_order(text: str) -> str | None:
    return "day-first" if "." in text else None


def parse_date(text: str, stated_order: str | None, order_of: DateOrder) -> date:
    """Read a date in lower case. Raises ValueError with the cause."""
    text = _DECORATION.sub("", text)
    if (numbers := _EITHER_ORDER.fullmatch(text)) and (readings := _readings(numbers)):
        if not stated_order and len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        order = stated_order or order_of(text)
        if order in readings:
            return readings[order]
        raise ValueError(f"is not {order}" if order else f"reads {' and '.join(readings)}; set date_order in a source")
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(text):
            with suppress(ValueError):
                return _date(found["year"], _MONTH_NUMBERS.get(found["month"], found["month"]), found["day"])
    raise ValueError("is not a date and time")


def orders_shown(texts: Iterable[str]) -> set[str]:
    """The orders that some of these dates must be in."""
    matches = (_EITHER_ORDER.fullmatch(_DECORATION.sub("", text)) for text in texts)
    return {order for numbers in matches if numbers and len(read := _readings(numbers)) == 1 for order in read}


def _readings(numbers: re.Match[str]) -> dict[str, date]:
    first, second, last = numbers["first"], numbers["second"], numbers["year"]
    orders = {"day-first": (last, second, first), "month-first": (last, first, second)}
    if numbers["mark"] == "-" and len(first) == len(second) == len(last):
        orders["year-first"] = (first, second, last)
    readings = {}
    for order, fields in orders.items():
        with suppress(ValueError):
            readings[order] = _date(*fields)
    return readings


def _date(year: str, month: str | int, day: str) -> date:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 70 else 2000
    return date(century + int(year), int(month), int(day))
