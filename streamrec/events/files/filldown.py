"""Applies a source's `fill_down`, by which an empty cell repeats the one above."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from streamrec.events.fields.cells import Cells, is_empty
from streamrec.events.fields.mapping import Table


class FillDown:
    """Fills the chunks of one file, in order."""

    def __init__(self, paths: Iterable[str]) -> None:
        # For each path: the last cell so far, and whether its row could be read.
        self._above: dict[str, tuple[Cells | None, bool]] = dict.fromkeys(paths, (None, True))

    def apply(self, table: Table) -> None:
        """A row that could not be read may have begun a new order, so rows that would repeat it are rejected too."""
        readable = table.status.valid.copy()
        for path, (above, was_readable) in self._above.items():
            cells = table.columns.get(path, [None] * len(readable))
            if isinstance(cells, pl.Series):
                cells = pl.concat([above if isinstance(above, pl.Series) else cells.clear(1), cells])
                empty = (
                    cells.eq_missing("") | cells.is_null() if cells.dtype == pl.String else cells.is_null()
                ).to_numpy()
                empty = empty | cells.is_nan().fill_null(False).to_numpy() if cells.dtype.is_float() else empty
            else:
                cells = [*(above or [None]), *cells]
                empty = np.fromiter(map(is_empty, cells), bool)
            was_read = np.concatenate([[was_readable], readable])
            origin = np.maximum.accumulate(np.where(empty & was_read, 0, np.arange(len(cells))))
            filled = cells.gather(origin) if isinstance(cells, pl.Series) else [cells[row] for row in origin.tolist()]
            table.status.reject(~was_read[origin[1:]], f"{path} would repeat a row that could not be read")
            table.columns[path], self._above[path] = filled[1:], (filled[-1:], was_read[origin[-1]])
