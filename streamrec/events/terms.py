"""What readers share with the store and with `status`, which need none of their libraries."""

from typing import NamedTuple

type AttributeValue = str | bool | int | float | list[str]

ALWAYS_FROM, ALWAYS_UNTIL = -(2**62), 2**62  # µs: the ends of a window that has none

# Every cause in `Decoded.dropped`.
NO_USER = "no user"
NO_ITEM = "no item"
EMPTY_LIST = "empty list"
IGNORED = "ignored by the source"
NO_WEIGHT = "type without a weight"


class Rejection(NamedTuple):
    index: int  # type: ignore[assignment]  # a position among the records given, or a file's line
    reason: str
