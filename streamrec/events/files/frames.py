"""Saves a data frame as Parquet, so that it is mapped and checked exactly as an import of a file is."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.fields.cells import scalar_text
from streamrec.events.fields.verdicts import printable


class ArrowFrame(Protocol):
    """A table of Polars, pandas, PyArrow, DuckDB or any other library that exports the Arrow C stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Data = str | Path | ArrowFrame


@contextmanager
def as_file(data: Data) -> Iterator[Path]:
    """A path as it is, or a temporary file of a frame's rows, which errors then call "the frame"."""
    if isinstance(data, str | Path):
        yield Path(data)
        return
    kind = f"{type(data).__module__}.{type(data).__name__}"
    if not hasattr(type(data), "__arrow_c_stream__"):
        raise StreamrecError(f"expected a path or a Polars DataFrame, or another frame that speaks Arrow, not {kind}")
    with tempfile.TemporaryDirectory(prefix="streamrec-") as folder:
        path = Path(folder, "frame.parquet")
        try:
            # Rows with no time or id are identified by their file's content, and a frame's are new at every call.
            _to_polars(data).write_parquet(path, metadata={"call": uuid.uuid4().hex})
        except (ImportError, OSError, TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
            raise StreamrecError(f"cannot read the {kind}: {printable(str(error), 300)}") from error
        try:
            yield path
        except StreamrecError as error:
            raise StreamrecError(str(error).replace(str(path), "the frame")) from None


def _to_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame
    if hasattr(type(frame), "select_dtypes"):  # pandas
        frame = frame.apply(_of_one_type) if len(frame) else frame
    return pl.DataFrame(pl.Series(_Stream(frame)).struct.unnest())


class _Stream:
    """Hides a frame's type, so that Polars takes its Arrow stream, which has a pandas index as columns too."""

    def __init__(self, frame: ArrowFrame) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def _of_one_type(column: Any) -> Any:
    """Arrow refuses a pandas column that mixes text and numbers, as the ids of a workbook often do."""
    if column.dtype == object and len(kinds := set(map(type, column.dropna()))) > 1 and str in kinds:
        return column.map(scalar_text, na_action="ignore")
    return column
