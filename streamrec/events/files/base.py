"""What the readers of CSV, JSON Lines and Parquet have in common."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, AnyStr, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamrec.events.fields.mapping import Table

CHUNK_ROWS = 200_000
CHUNK_BYTES = 32 << 20
SAMPLE_ROWS = 1000


class RawChunk(NamedTuple):
    """Consecutive rows of a file."""

    table: Table
    lines: NDArray[np.int64]  # where each row starts, from 1
    texts_of: Callable[[list[int]], list[str]]  # some rows, as they were written
    fraction: float


class DataFile(Protocol):
    """The interface of a reader for one format."""

    names: list[str]  # its columns
    has_fixed_columns: bool

    def has(self, path: str) -> bool: ...

    def sample(self, name: str) -> list[object]:
        """The first cells of a column."""

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]: ...


def normal_name(name: str) -> str:
    """`User ID`, `userId` and `user_id` all name the same column."""
    return re.sub(r"[\s_\-\ufeff]", "", name).casefold()


def find_name(names: Iterable[str], wanted: str) -> str | None:
    alike = [name for name in names if normal_name(name) == normal_name(wanted)]
    return wanted if wanted in alike else next(iter(alike), None)


def line_blocks(stream: IO[AnyStr], newline: AnyStr, longest: int) -> Iterator[list[AnyStr]]:
    """Lines without line ends, CHUNK_ROWS at a time. A very long line is truncated, to more than `longest`."""
    lines: list[AnyStr] = []
    size = 0
    rest = newline[:0]
    while block := stream.read(1 << 20):
        fresh = (rest + block).split(newline)
        rest = fresh.pop()[: longest + 1]
        lines += fresh
        size += len(block)
        while len(lines) >= CHUNK_ROWS or (lines and size >= CHUNK_BYTES):
            yield lines[:CHUNK_ROWS]
            lines, size = lines[CHUNK_ROWS:], 0
    if rest:
        lines.append(rest)
    if lines:
        yield lines
