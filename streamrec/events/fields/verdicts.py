"""Which rows of a batch are still valid, and why the others are not."""

from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.events.terms import Rejection

Mask = NDArray[np.bool_]
MAX_REASON = 240


class RowStatus:
    """Tracks rejected and dropped rows. A row keeps its first cause, so the order of the checks matters."""

    def __init__(self, rows: int) -> None:
        self.valid = np.ones(rows, bool)
        self.dropped: Counter[str] = Counter()
        self.placeholders = 0  # of the dropped rows, those whose id is in `missing`
        self.dropped_types: Counter[str] = Counter()
        self._reasons: dict[int, str] = {}

    def __len__(self) -> int:
        return len(self.valid)

    def reject_row(self, row: int, reason: str) -> None:
        if self.valid[row]:
            self.valid[row] = False
            self._reasons[row] = printable(reason, MAX_REASON)

    def reject(self, rows: Mask, reason: str, showing: pl.Series | None = None) -> None:
        """Reject each of `rows`. A `{}` in the reason stands for its cell in `showing`."""
        if not rows.any():
            return
        wrong = np.flatnonzero(rows & self.valid)
        cells = [None] * len(wrong) if showing is None else as_text(showing.gather(wrong)).to_list()
        for row, cell in zip(wrong.tolist(), cells, strict=True):
            self.reject_row(row, reason if cell is None else reason.replace("{}", quoted(cell), 1))

    def drop(self, rows: Mask, cause: str) -> None:
        if count := int(np.count_nonzero(rows & self.valid)):
            self.dropped[cause] += count
            self.valid &= ~rows

    def drop_placeholders(self, rows: Mask, cause: str) -> None:
        self.placeholders += int(np.count_nonzero(rows & self.valid))
        self.drop(rows, cause)

    @property
    def rejected(self) -> list[Rejection]:
        return [Rejection(row, reason) for row, reason in sorted(self._reasons.items())]

    def take(self, rows: NDArray[np.intp]) -> RowStatus:
        """The status of these rows, which may repeat, with no drops counted yet."""
        taken = RowStatus(len(rows))
        taken.valid = self.valid[rows]
        invalid = np.flatnonzero(~taken.valid)
        pairs = zip(invalid.tolist(), rows[invalid].tolist(), strict=True)
        taken._reasons = {new: self._reasons[old] for new, old in pairs if old in self._reasons}
        return taken

    def keep(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame if self.valid.all() else frame.filter(pl.Series(self.valid))


def as_text(cells: pl.Series) -> pl.Series:
    """Cells as text for messages, including Parquet times that neither Python nor Polars can format."""
    if cells.dtype not in (pl.Datetime, pl.Date):
        return cells.cast(pl.String)
    return pl.Series(cells.name, np.datetime_as_string(cells.to_numpy(), "auto")).replace("NaT", None)


def printable(text: str, limit: int) -> str:
    """One short line without NUL, surrogates or control characters: safe in Postgres, a log or a terminal."""
    if not text.isprintable():
        text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def quoted(cell: object) -> str:
    return f'"{printable(str(cell), 40)}"'
