"""Moving whole numpy columns to and from Postgres in its binary formats, with no Python work per row."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.store.database import Transaction, cursor

TID = np.dtype("S6")
_TYPE_NAMES = {np.dtype(bool): "bool", np.dtype("i4"): "int4", np.dtype("i8"): "int8", TID: "tid"}


class Array:
    """A query parameter. Cast it in the SQL, as in `%b::int8[]`. `connections` registers its dumper."""

    def __init__(self, column: NDArray[Any] | Ragged | list[str]) -> None:
        if isinstance(column, np.ndarray):
            kind, rows, body = _TYPE_NAMES[column.dtype], len(column), _framed_records({"value": column})
        else:
            kind = "bytea" if isinstance(column, Ragged) else "text"
            if not isinstance(column, Ragged):
                encoded = [text.encode() for text in column]
                column = Ragged.from_lengths(list(map(len, encoded)), np.frombuffer(bytearray().join(encoded), "u1"))
            rows, body = len(column), _frame(column.starts * column.entries.itemsize, column.entries.view(np.uint8))
        header = struct.pack(">5i", 1, 0, psycopg.postgres.types[kind].oid, rows, 1)
        self.wire = b"".join([header, body.data])


def fetch_columns(
    tx: Transaction, query: str, parameters: Sequence[object], kinds: Mapping[str, Any]
) -> dict[str, Any]:
    """Run `query`, whose columns hold no nulls. A kind is `str`, a dtype, or `[dtype]` for a `Ragged` column."""
    aggregates = []
    for name, kind in kinds.items():
        if isinstance(kind, list):
            aggregates += [f"array_send(array_agg(length({name})))", f"string_agg({name}, '')"]
        else:
            aggregates.append(f"array_agg({name})" if kind is str else f"array_send(array_agg({name}))")
    found = cursor(tx).execute(f"SELECT {', '.join(aggregates)} FROM ({query}) found", parameters).fetchall()
    fields = iter(found[0])
    columns: dict[str, Any] = {}
    for name, kind in kinds.items():
        if isinstance(kind, list):
            lengths = _parse(next(fields), np.dtype("i4")) // np.dtype(kind[0]).itemsize
            columns[name] = Ragged.from_lengths(lengths, np.frombuffer(bytearray(next(fields) or b""), kind[0]))
        else:
            columns[name] = next(fields) or [] if kind is str else _parse(next(fields), np.dtype(kind))
    return columns


def copy_in(tx: Transaction, table: str, columns: Mapping[str, NDArray[Any]]) -> None:
    """Append rows. Each dtype must be its column's exactly: binary COPY never casts."""
    rows = _framed_records(columns, field_count=True)
    with cursor(tx).copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)") as copy:
        copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
        copy.write(rows.data)
        copy.write(b"\xff\xff")


def _layout(dtypes: Mapping[str, np.dtype[Any]]) -> list[tuple[str, Any]]:
    return [
        field for name, kind in dtypes.items() for field in [(f"{name} size", ">i4"), (name, kind.newbyteorder(">"))]
    ]


def _framed_records(columns: Mapping[str, NDArray[Any]], field_count: bool = False) -> NDArray[np.uint8]:
    layout = _layout({name: column.dtype for name, column in columns.items()})
    records = np.empty(len(next(iter(columns.values()))), [("field count", ">i2")] * field_count + layout)
    if field_count:
        records["field count"] = len(columns)
    for name, column in columns.items():
        records[f"{name} size"], records[name] = column.itemsize, column
    return records.view(np.uint8)


def _parse(wire: bytes | None, dtype: np.dtype[Any]) -> NDArray[Any]:
    if wire is None:
        return np.empty(0, dtype)
    return np.frombuffer(wire, _layout({"value": dtype}), offset=20)["value"].astype(dtype)


@kernel
def _frame(starts: NDArray[np.int64], data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Put each row's size before it."""
    framed = np.empty(starts[-1] - starts[0] + 4 * (len(starts) - 1), np.uint8)
    filled = 0
    for row in range(len(starts) - 1):
        size = starts[row + 1] - starts[row]
        for byte in range(4):
            framed[filled + byte] = size >> (24 - 8 * byte) & 0xFF
        source, target = data[starts[row] :], framed[filled + 4 :]
        for byte in range(size):
            target[byte] = source[byte]
        filled += 4 + size
    return framed
