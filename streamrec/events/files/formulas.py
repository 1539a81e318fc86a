"""Writes ids in a CSV file so that a spreadsheet shows them unchanged and runs none, and reads them back.

An id that needs it becomes a formula whose value is the id, such as `="007"` or `="a"&CHAR(10)&"b"`.
"""

import polars as pl

_MONTHS = """
january february march april may june july august september october november december
januar februar märz mrz mai juni juli oktober dezember janvier février mars avril juin juillet août octobre décembre
enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre
"""
_MONTH = "|".join(sorted({name[:end] for name in _MONTHS.split() for end in (3, 4, len(name))}))
_WEEKDAY = "(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
_AFTER_A_DIGIT = rf"(?:[^\pL]|[et][+-]?\d|[ap]m|\s[ap]$|z$|utc|gmt|st|nd|rd|th|[年月日]|{_MONTH})*"
_ALTERED = "(?i)" + "|".join(
    [
        r"^[^\pL\d_]",  # formulas, signs, currencies and spaces
        r"\s$|[\x01-\x1f\x{fffd}]",
        r'; *[-=+@"]',  # where semicolons are the delimiter, a cell begins here
        r"^(?:true|false|wahr|falsch|vrai|faux|verdadero|falso|(?-i:NULL))$",
        rf"^(?:{_WEEKDAY}[, ]+)?(?:(?:{_MONTH})[^\pL\d]*)?\d{_AFTER_A_DIGIT}$",  # numbers, dates and times
    ]
)
_SHOWN_AS_WRITTEN = r"^(?:0|[1-9][0-9]{0,10})$"  # a longer number is shown as 1.23457E+11

# Excel allows 255 characters between quotes. No id holds NUL, so it marks where a long one is cut.
_LONGEST_PIECE = 120
_ESCAPES = {chr(code): f'"&CHAR({code})&"' for code in [*range(1, 32), ord(";")]}
_ESCAPES |= {'"': '""', "\ufffd": '"&UNICHAR(65533)&"', "\0": '"&"'}


def as_formulas(ids: pl.Series) -> pl.Series:
    """With a formula in place of each id that a spreadsheet, or the reader of CSV, would alter."""
    distinct = ids.unique()
    altered = distinct.filter(distinct.str.contains(_ALTERED) & ~distinct.str.contains(_SHOWN_AS_WRITTEN))
    if altered.is_empty():
        return ids
    cut = altered.str.replace_all(f"(?s)(.{{{_LONGEST_PIECE}}})", "${1}\0")
    return ids.replace(altered, '="' + cut.str.replace_many(_ESCAPES) + '"')


def from_formulas(cells: pl.Series) -> pl.Series:
    """The inverse of `as_formulas`."""
    if not cells.str.starts_with('="').any():
        return cells
    characters = {escape: character.strip("\0") for character, escape in _ESCAPES.items()}
    return cells.str.extract(r'^="(.*)"$').str.replace_many(characters).fill_null(cells)
