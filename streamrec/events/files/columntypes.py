"""Decides which columns of a CSV file hold numbers, booleans or lists, from all of their cells."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.fields.attributes import EXACT_INTEGERS
from streamrec.events.fields.documents import UNREADABLE
from streamrec.events.fields.numbers import BLANKS, in_notation
from streamrec.events.fields.verdicts import quoted
from streamrec.events.files.spreadsheets import without_formula

_BOOLEAN, _LIST = "boolean", "list"
_MARKS = {".", ","}
_LIKE_A_NUMBER = r"^[\p{Sc}+-]*\s?\d[\d.,．]*\s?[\p{Sc}%]?$"
_BLANKS = [*BLANKS, "nan", "#div/0!", "#value!", "#ref!", "#num!", "#name?"]
_decode_list = msgspec.json.Decoder(list[str | int | float | bool | None]).decode


class ColumnType:
    """Give `observe` every cell of a column, and then `convert` any of them."""

    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path = name, path
        self._possible = {_BOOLEAN, _LIST, *_MARKS}  # a decimal mark stands for numbers that are written with it
        self._cells = self._like_numbers = 0
        self._not_a_number: str | None = None
        self._ambiguous: str | None = None  # a cell that is another number with each mark
        self._usual_mark: str | None = None

    def observe(self, cells: pl.Series, stated_mark: str | None, usual_mark: str | None) -> None:
        """`stated_mark` is the source's `decimal`, and `usual_mark` what the file's delimiter suggests."""
        cells = _values(cells).drop_nulls()
        self._cells += len(cells)
        self._like_numbers += int(cells.str.contains(_LIKE_A_NUMBER).sum())
        if not self._possible or (text := cells.unique(maintain_order=True)).is_empty():
            return
        self._usual_mark = usual_mark
        if not text.str.to_lowercase().is_in(["true", "false"]).all():
            self._possible.discard(_BOOLEAN)
        if _LIST in self._possible and not _are_lists(text):
            self._possible.discard(_LIST)
        self._possible -= _MARKS if text.str.contains(r"^[+-]?0[0-9]").any() else _MARKS - set(stated_mark or _MARKS)
        numbers = {mark: in_notation(text, mark) for mark in sorted(self._possible & _MARKS)}
        for mark, read in numbers.items():
            if read.has_nulls() or (read.abs() >= EXACT_INTEGERS).any():
                self._possible.discard(mark)
                unread = read.is_null()
                self._not_a_number = None if self._possible & _MARKS else next(iter(text.filter(unread)), None)
        if self._possible >= _MARKS:
            self._ambiguous = self._ambiguous or next(iter(text.filter(numbers["."] != numbers[","])), None)

    @property
    def warning(self) -> str | None:
        """For a column that is text although it was probably meant as numbers, which `min` and `max` need."""
        if self._possible or not self._not_a_number or 2 * self._like_numbers <= self._cells:
            return None
        return (
            f"the attribute {quoted(self._name)} is read as text, because {quoted(self._not_a_number)} is not a number"
        )

    def convert(self, cells: pl.Series) -> list[Any]:
        if not (self._possible and self._cells):
            return without_formula(cells).to_list()
        if _BOOLEAN in self._possible:
            return (_values(cells).str.to_lowercase() == "true").to_list()
        if _LIST in self._possible:
            return [cell and _decode_list(cell) for cell in _values(cells)]
        return in_notation(cells.fill_null(""), self._mark()).to_list()

    def _mark(self) -> str:
        if self._possible >= _MARKS and self._ambiguous and not self._usual_mark:
            raise StreamrecError(
                f"{self._path} has {quoted(self._ambiguous)} under {quoted(self._name)}, which may hold a decimal mark "
                'or a thousands separator; set decimal in a [sources.NAME] table with kind = "items"'
            )
        return "." if "." in self._possible else ","


def _values(cells: pl.Series) -> pl.Series:
    """With null for what exports write in place of no value."""
    return cells.set(cells.str.to_lowercase().is_in(_BLANKS).fill_null(False), None)


def _are_lists(texts: Iterable[str]) -> bool:
    try:
        for text in texts:
            _decode_list(text)
    except UNREADABLE:
        return False
    return True
