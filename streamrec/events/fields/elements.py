"""Applies a source's `each`, which turns one record into a row for each element of a list."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from msgspec import UNSET
from numpy.typing import NDArray

from streamrec.events.fields.cells import Cells, as_list, is_empty
from streamrec.events.fields.documents import UNREADABLE
from streamrec.events.fields.mapping import Table, drop_ignored
from streamrec.events.fields.paths import descend, descend_typed
from streamrec.events.fields.verdicts import RowStatus, as_text
from streamrec.events.terms import EMPTY_LIST
from streamrec.settings.sources import EACH_PREFIX, Source

MAX_ELEMENTS = 10_000
PIECE_ROWS = 200_000
_LONGEST_REPEATED = {"events": 1000, "items": 100_000}  # characters; no field takes text as long as this


class Expanded(NamedTuple):
    """The rows to validate, and where each came from."""

    table: Table
    record: NDArray[np.intp]  # a row of the table that was read
    element: NDArray[np.intp]  # a position in that record's list, or -1

    def place_suffix(self, row: int) -> str:
        """Tells apart the places of one record's elements. The first keeps the record's own."""
        return f":{self.element[row]}" if self.element[row] > 0 else ""

    def explain(self, row: int, reason: str) -> str:
        if self.element[row] >= 0:
            return f"element {self.element[row]}: {reason}"
        return reason + ("; the record has no list where each points" if f"looked in {EACH_PREFIX}" in reason else "")


def expand(table: Table, source: Source) -> Iterator[Expanded]:
    """Drops what the source ignores, and gives the rows for its events or items, about PIECE_ROWS at a time.

    With `each`, the column `each:` holds the elements. A record with no list, or an invalid one, stays one row.
    """
    status = table.status
    drop_ignored(table, source)
    if not source.each or not len(status):
        yield Expanded(table, np.arange(len(status)), np.full(len(status), -1))
        return
    lists, lengths = _lists(table.columns.get(source.each), source.each, status)
    status.reject(lengths > MAX_ELEMENTS, f"{source.each} has more than {MAX_ELEMENTS:,} elements")
    status.drop((lengths == 0) & ~_has_own_item(table, source), EMPTY_LIST)
    lengths = np.where(status.valid, lengths.clip(0), 0)
    counts = lengths.clip(1)
    wanted = [*source.paths(*source.fields), *source.only, *source.ignore]
    paths = {EACH_PREFIX, *(path for path in wanted if path.startswith(EACH_PREFIX))}
    longest = _LONGEST_REPEATED[source.kind]
    shared = {path: _shortened(cells, longest) for path, cells in table.columns.items() if path != source.each}
    cuts = np.flatnonzero(np.diff((counts.cumsum() - 1) // PIECE_ROWS)) + 1
    for start, end in pairwise([0, *cuts.tolist(), len(counts)]):
        own = counts[start:end]
        record = np.repeat(np.arange(start, end), own)
        element = np.where(lengths[record] > 0, np.arange(len(record)) - np.repeat(own.cumsum() - own, own), -1)
        elements = _flatten(lists[start:end], lengths[start:end])
        columns = {path: _gather(cells, record) for path, cells in shared.items()}
        columns |= {path: cells for path in paths if (cells := _read(elements, path)) is not None}
        piece = table._replace(columns=columns, status=status.take(record))
        if not start:
            piece.status.dropped += status.dropped
        drop_ignored(piece, source, elements=True)
        yield Expanded(piece, record, element)


def fields_of(elements: Cells) -> dict[str, list[object]]:
    """The values of the elements' fields, by path."""
    if isinstance(elements, pl.Series):
        fields = elements.struct.unnest() if elements.dtype == pl.Struct else pl.DataFrame()
        scalars = (c for c in fields if not c.dtype.is_nested() and c.dtype not in (pl.Binary, pl.Duration))
        return {EACH_PREFIX + cells.name: as_text(cells).to_list() for cells in scalars}
    samples = defaultdict(list)
    for element in elements:
        for name, value in element.items() if isinstance(element, dict) else ():
            samples[f"{EACH_PREFIX}{name}"].append(value)
    return samples


def _lists(cells: Cells | None, name: str, status: RowStatus) -> tuple[Cells, NDArray[np.int64]]:
    """Each record's list, and its length or -1. Text that holds a JSON list, as a CSV cell may, is parsed."""
    if isinstance(cells, pl.Series) and isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if isinstance(cells, pl.Series) and cells.dtype == pl.List:
        return cells, cells.list.len().cast(pl.Int64).fill_null(-1).to_numpy()
    lists = [None] * len(status) if cells is None else list(as_list(cells))
    for row, cell in enumerate(lists):
        if isinstance(cell, str | bytes) and cell.lstrip()[:1] in ("[", b"["):
            try:
                lists[row] = msgspec.json.decode(cell)
            except UNREADABLE:
                status.reject_row(row, f"{name} is not a valid JSON list")
    return lists, np.array([len(cell) if type(cell) is list else -1 for cell in lists])


def _has_own_item(table: Table, source: Source) -> NDArray[np.bool_]:
    """Which records name an item outside the list, as a fallback. Protobuf and BigQuery write no list as []."""
    found, paths = np.zeros(len(table.status), bool), source.choices("item_id")
    if any(isinstance(path, str) and path.startswith(EACH_PREFIX) for path in paths):
        for path in (path for path in table.columns if path in paths):
            found |= [not is_empty(cell) for cell in as_list(table.columns[path])]
    return found


def _shortened(cells: Cells, longest: int) -> Cells:
    """Long text is invalid anyway, and would be copied for every element."""
    if isinstance(cells, pl.Series):
        return cells.cast(pl.String).str.head(longest) if cells.dtype in (pl.String, pl.Categorical) else cells
    return [cell[:longest] if isinstance(cell, str | bytes) else cell for cell in cells]


def _gather(cells: Cells, rows: NDArray[np.intp]) -> Cells:
    return cells.gather(rows) if isinstance(cells, pl.Series) else list(map(cells.__getitem__, rows.tolist()))


def _flatten(lists: Cells, lengths: NDArray[np.int64]) -> Cells:
    if isinstance(lists, pl.Series):
        return pl.select(pl.when(pl.Series(lengths > 0)).then(lists)).to_series().explode(keep_nulls=True)
    filled: Iterator[Any] = (cell if length else [UNSET] for cell, length in zip(lists, lengths.tolist(), strict=True))
    return list(chain.from_iterable(filled))


def _read(elements: Cells, path: str) -> Cells | None:
    steps = [] if path == EACH_PREFIX else path.removeprefix(EACH_PREFIX).split(".")
    if isinstance(elements, list):
        return descend(elements, steps)
    found = descend_typed(pl.first(), elements.dtype, steps)
    return None if found is None else elements.to_frame().select(found).to_series()
