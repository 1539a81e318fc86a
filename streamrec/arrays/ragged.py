"""Rows of different lengths, held in one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row i is `entries[starts[i]:starts[i + 1]]`."""

    starts: NDArray[np.int64]
    entries: NDArray

    @classmethod
    def from_lengths(cls, lengths: NDArray | Sequence[int], entries: NDArray) -> Self:
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), entries)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of one or more parts, one after another."""
        return cls.from_lengths(np.concatenate([p.lengths for p in parts]), np.concatenate([p.entries for p in parts]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    @property
    def arrays(self) -> tuple[NDArray[np.int64], NDArray]:
        """`starts` and `entries`, in the form that kernels take."""
        return read_only(self.starts), read_only(self.entries)

    def row(self, index: int) -> NDArray:
        return self.entries[self.starts[index] : self.starts[index + 1]]

    def between(self, start: int, stop: int) -> Self:
        """A view of some rows, which shares all of `entries`."""
        return type(self)(self.starts[start : stop + 1], self.entries)

    def take(self, rows: NDArray) -> Self:
        """A copy of the rows at these positions."""
        rows = np.asarray(rows, np.int64)
        lengths = self.starts[rows + 1] - self.starts[rows]
        return self.from_lengths(lengths, _gather(read_only(self.entries), self.starts[rows], lengths))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """The same rows, with only the entries marked in `keep`."""
        kept = np.flatnonzero(keep)
        return type(self)(np.searchsorted(kept, self.starts), self.entries.take(kept))

    def cleared(self, rows: NDArray[np.bool_]) -> Self:
        """The same rows, with those marked emptied."""
        return self.where(np.repeat(~rows, self.lengths)) if rows.any() else self

    def any(self, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each row, whether any of its entries is `marked`."""
        return np.diff(np.searchsorted(np.flatnonzero(marked), self.starts)) > 0


@kernel
def _gather(entries: NDArray, starts: NDArray, lengths: NDArray) -> NDArray:
    taken, filled = np.empty(lengths.sum(), entries.dtype), 0
    for row in range(len(starts)):
        for offset in range(lengths[row]):
            taken[filled + offset] = entries[starts[row] + offset]
        filled += lengths[row]
    return taken
