"""Saves a data frame as Parquet, so that it is mapped and checked exactly as an import of a file is."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import NoneType
from typing import Any, Protocol

import msgspec
import numpy as np
import polars as pl

from streamrec.errors import StreamrecError
from streamrec.events.fields.cells import flag_text
from streamrec.events.fields.verdicts import printable


class ArrowFrame(Protocol):
    """A table of Polars, pandas, PyArrow or any other library that exports the Arrow C stream."""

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
        except (OSError, TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
            raise StreamrecError(f"cannot read the {kind}: {printable(str(error), 300)}") from error
        try:
            yield path
        except StreamrecError as error:
            raise StreamrecError(str(error).replace(str(path), "the frame")) from None


def _to_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame
    if not hasattr(type(frame), "select_dtypes"):
        return pl.Series(frame).struct.unnest()
    # pandas speaks Arrow only if PyArrow is installed, and not for a column that mixes text and numbers.
    indexes = [frame.index.get_level_values(name) for name in frame.index.names if name and name not in frame.columns]
    return pl.DataFrame([_from_pandas(column) for column in (*indexes, *(column for _, column in frame.items()))])


def _from_pandas(column: Any) -> pl.Series:
    """A column or index. Cells of mixed types become text, as they would in a CSV file."""
    name = str(column.name)
    if getattr(column.dtype, "tz", None):
        return pl.Series(name, column.to_numpy("datetime64[us]")).dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
        return pl.Series(name, column.to_numpy(f"{column.dtype.kind}8[us]"))
    cells = column.astype(object).to_numpy(copy=True, na_value=None).tolist()
    kinds = set(map(type, cells)) - {NoneType}
    if len(kinds) == 1 and kinds <= {str, bytes, float}:
        return pl.Series(name, cells)
    if kinds and kinds <= {dict, list, tuple, np.ndarray}:
        nested = msgspec.json.encode([{name: cell} for cell in cells], enc_hook=_plain)
        return pl.read_json(nested, infer_schema_length=None).to_series()
    return pl.Series(name, list(map(_as_text, cells)), pl.String)


def _plain(cell: Any) -> object:
    return cell.tolist() if isinstance(cell, np.ndarray | np.generic) else str(cell)


def _as_text(cell: object) -> str | None:
    try:
        return flag_text(cell.item() if isinstance(cell, np.number) else cell)
    except ValueError:
        return msgspec.json.encode(cell, enc_hook=_plain).decode() if isinstance(cell, dict | list) else str(cell)
