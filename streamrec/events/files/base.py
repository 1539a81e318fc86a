"""What the readers of CSV, JSON and Parquet have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, AnyStr, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.events.fields.mapping import Table
from streamrec.events.fields.paths import find_name

CHUNK_ROWS = 200_000
CHUNK_BYTES = 32 << 20
SAMPLE_ROWS = 1000


class RawChunk(NamedTuple):
    """Consecutive rows of a file."""

    table: Table
    lines: NDArray[np.int64]  # where each row starts, from 1
    texts_of: Callable[[list[int]], list[str]]  # some rows, as they were written
    fraction: float

    def texts(self) -> list[str]:
        return self.texts_of(list(range(len(self.lines))))

    def pieces(self, most: int, fraction_before: float) -> Iterator[RawChunk]:
        """Its rows, `most` at a time, each piece with its own columns and status."""
        for start in range(0, count := len(self.lines), most):
            rows = np.arange(start, min(start + most, count))
            columns = {path: cells[start : start + most] for path, cells in self.table.columns.items()}
            table = self.table._replace(columns=columns, status=self.table.status.take(rows))
            fraction = self.fraction - (self.fraction - fraction_before) * (count - 1 - int(rows[-1])) / count
            yield RawChunk(table, self.lines[rows], partial(self._texts_among, rows), fraction)

    def _texts_among(self, rows: NDArray[np.intp], some: list[int]) -> list[str]:
        return self.texts_of(rows[some].tolist())


class DataFile(ABC):
    """The interface of a reader for one format."""

    names: list[str]  # its columns, or the fields of its first records
    has_fixed_columns = True
    can_nest = False  # whether it may have lists in it
    hint = ""  # settings that might read the file, if its columns are not those expected

    def has(self, path: str) -> bool:
        return find_name(self.names, path) is not None

    def holds_objects(self, name: str) -> bool:
        """Whether a column's type is an object, or a list of more than scalars."""
        return False

    @abstractmethod
    def sample(self, name: str) -> list[object]:
        """The first cells of a column."""

    @abstractmethod
    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        """The cells at `paths`, as the file has them."""

    def tidy(self, table: Table) -> Table:
        """Undoes what the format does to cells, and rejects the rows where that is impossible."""
        return table


def line_blocks[AnyStr: (bytes, str)](
    stream: IO[AnyStr], newline: AnyStr, longest: int, rows: int
) -> Iterator[list[AnyStr]]:
    """Lines without line ends, `rows` at a time. A very long line is truncated, to more than `longest`."""
    lines: list[AnyStr] = []
    size = 0
    rest = newline[:0]
    while block := stream.read(1 << 20):
        fresh = (rest + block).split(newline)
        rest = fresh.pop()[: longest + 1]
        lines += fresh
        size += len(block)
        while len(lines) >= rows or (lines and size >= CHUNK_BYTES):
            yield lines[:rows]
            lines, size = lines[rows:], 0
    if rest:
        lines.append(rest)
    if lines:
        yield lines
