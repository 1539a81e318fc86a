"""Matches field names in any case and spacing, and follows dotted paths into nested values."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec import UNSET
lazy import polars as pl

_SPACING = re.compile(r"[\s_\-\ufeff]")


def normal_name(name: str) -> str:
    """`User ID`, `userId` and `user_id` all name the same field."""
    return _SPACING.sub("", name).casefold()


def find_name(names: Collection[str], wanted: str) -> str | None:
    """The exact name if it is there, or else the first other spelling of it."""
    if wanted in names:
        return wanted
    normal = normal_name(wanted)
    return next((name for name in names if normal_name(name) == normal), None)


def descend(cells: list[Any], steps: Iterable[str]) -> list[Any]:
    """The value at `steps` in each cell: None below a null, and UNSET where there is no such field."""
    for step in steps:
        found = [cell.get(step, UNSET) if type(cell) is dict else _element(cell, step) for cell in cells]
        lacking = [row for row, cell in enumerate(found) if cell is UNSET and type(cells[row]) is dict]
        normal, names = normal_name(step), set[str]().union(*(cells[row] for row in lacking))
        if spellings := {name for name in names if normal_name(name) == normal}:
            for row in lacking:
                found[row] = cells[row].get(min(spellings.intersection(cells[row]), default=step), UNSET)
        cells = found
    return cells


def _element(cell: object, step: str) -> object:
    if isinstance(cell, list) and step.isdecimal() and int(step) < len(cell):
        return cell[int(step)]
    return None if cell is None else UNSET


def descend_typed(column: pl.Expr, kind: Any, steps: Sequence[str]) -> pl.Expr | None:
    """The same for a column of the Polars type `kind`. None if that type has no such path."""
    for step in steps:
        if isinstance(kind, pl.Struct) and (name := find_name(kind.to_schema(), step)) is not None:
            column, kind = column.struct.field(name), kind.to_schema()[name]
        elif isinstance(kind, pl.List) and step.isdecimal():
            column, kind = column.list.get(int(step), null_on_oob=True), kind.inner
        else:
            return None
    return column
