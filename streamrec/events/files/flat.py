"""Finds the attributes in a file of items: the columns that its source maps, or else all that it does not read."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from streamrec.events.fields.attributes import ATTRIBUTE_PREFIX, OTHER_COLUMNS, attribute_cells, rows_of
from streamrec.events.fields.documents import UNREADABLE
from streamrec.events.fields.mapping import paths_read
from streamrec.events.fields.paths import normal_name
from streamrec.events.files.base import RawChunk
from streamrec.events.files.columntypes import ColumnType
from streamrec.events.files.delimited import CsvFile
from streamrec.events.files.parts import Part, Parts
from streamrec.settings.sources import Source

ITEMS_A_CHUNK = 2000  # an import stores each chunk in one transaction, for which workers' item records wait
_UNNAMED = re.compile(r"(?:unnamed:\d+|indexlevel\d+)?")  # the normal names of a data frame's index


class AttributeColumns:
    """Reads the CSV parts of an input once when it is made, as a column's last cell may decide its type."""

    def __init__(self, parts: Parts, source: Source) -> None:
        self._source, self._paths = source, paths_read(source)
        self._read = set(map(normal_name, self._paths))
        # So that a file of a topic's records reads as the topic does.
        self._takes_others = source.attributes is None and source.topic is None
        self._types: dict[str, ColumnType] = {}
        for part in parts:
            if names := self._untyped(part):
                for raw in part.chunks([*self._paths, *names]):
                    for name in names & raw.table.columns.keys():
                        column = self._types.setdefault(normal_name(name), ColumnType(name, parts.path))
                        cells = pl.Series(raw.table.columns[name]).filter(raw.table.status.valid)
                        column.observe(cells, source.decimal, raw.table.decimal)
        self.warnings = [warning for column in self._types.values() if (warning := column.warning)]

    def chunks(self, part: Part) -> Iterator[RawChunk]:
        """Of at most ITEMS_A_CHUNK rows, with the attributes typed, and those that no path names in OTHER_COLUMNS."""
        others, untyped, done = self._others(part), self._untyped(part), part.start
        for whole in part.chunks([*self._paths, *others]):
            for raw in whole.pieces(ITEMS_A_CHUNK, done):
                columns, valid = raw.table.columns, raw.table.status.valid
                for name in untyped & columns.keys():
                    cells = pl.Series(columns[name]).set(pl.Series(~valid), None)
                    columns[ATTRIBUTE_PREFIX + name] = self._types[normal_name(name)].convert(cells)
                rows = rows_of({name: attribute_cells(raw.table, name) or [] for name in others}, len(valid))
                if self._takes_others and not part.has_fixed_columns:
                    rows = [self._other_fields(raw, row, text) | rows[row] for row, text in enumerate(raw.texts())]
                columns[OTHER_COLUMNS] = rows
                yield raw
            done = whole.fraction

    def _others(self, part: Part) -> list[str]:
        """The columns that are attributes under their own names. Those of JSON differ by record."""
        names = part.names if part.has_fixed_columns else part.names[len(part.file.names) :]
        return [name for name in names if self._takes_others and self._is_other(name) and not part.holds_objects(name)]

    def _is_other(self, name: str) -> bool:
        return (normal := normal_name(name)) not in self._read and not _UNNAMED.fullmatch(normal)

    def _untyped(self, part: Part) -> set[str]:
        """The paths of a CSV file's attributes. One that `lists` splits stays text."""
        if not isinstance(part.file, CsvFile):
            return set()
        paths = self._source.attributes or {name: (name,) for name in self._others(part)}
        split = set(map(normal_name, self._source.lists))
        return {path for name, own in paths.items() if normal_name(name) not in split for path in own}

    def _other_fields(self, raw: RawChunk, row: int, text: str) -> dict[str, Any]:
        if not raw.table.status.valid[row]:
            return {}
        try:
            fields = msgspec.json.decode(text, type=dict[str, Any])
        except UNREADABLE:
            raw.table.status.reject_row(row, "a field holds invalid text or a number out of range")
            return {}
        return {name: cell for name, cell in fields.items() if self._is_other(name) and not _holds_objects(cell)}


def _holds_objects(cell: object) -> bool:
    return isinstance(cell, dict) or (isinstance(cell, list) and any(isinstance(one, dict | list) for one in cell))
