"""Sorting more rows than memory holds into numbered parts."""

import io
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from streamrec.errors import OutageError

_IN_MEMORY_BYTES = 64 << 20


class Spill:
    """Add all rows first. Threads may then read side by side."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._pieces: dict[int, list[tuple[int, int]]] = defaultdict(list)  # start and size
        self._reading = threading.Lock()

    def close(self) -> None:
        with suppress(OSError):  # closing repeats a write that failed, which `add` has reported
            self._file.close()

    @property
    def parts(self) -> list[int]:
        """Those that hold any rows."""
        return sorted(self._pieces)

    def add(self, rows: pl.DataFrame, part: pl.Expr) -> None:
        pieces = rows.with_columns(_part=part).partition_by("_part", as_dict=True, include_key=False)
        for (number,), piece in pieces.items():
            packed = io.BytesIO()
            piece.write_ipc_stream(packed, compression="lz4")
            try:
                self._pieces[number].append((self._file.tell(), self._file.write(packed.getbuffer())))
                self._file.flush()
            except OSError as error:
                raise OutageError(f"cannot write a temporary file: {error.strerror}; TMPDIR says where") from None

    def read(self, part: int, rows_at_once: float) -> Iterator[pl.DataFrame]:
        """The part's rows, in the order in which they were added."""
        held = pl.DataFrame()
        for start, size in self._pieces[part]:
            with self._reading:
                self._file.seek(start)
                packed = self._file.read(size)
            held = held.vstack(pl.read_ipc_stream(packed))
            while len(held) > rows_at_once:
                yield held[: int(rows_at_once)].rechunk()
                held = held[int(rows_at_once) :]
        yield held.rechunk()
