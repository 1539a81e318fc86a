"""Reads what Polars does not show of a Parquet file's footer: how large its columns are, and which hold UUIDs."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocolAccelerated
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

_BYTES_A_VALUE = 8
_DELTA_BYTE_ARRAY = 7  # the encoding in which a value repeats the start of the one before


class RowGroup(NamedTuple):
    rows: int
    unpacked: Counter[str]  # bytes, by top-level column


class Footer(NamedTuple):
    row_groups: list[RowGroup]
    uuid_columns: set[str]  # top-level columns that are UUIDs, or have some inside
    unsized_columns: set[str]  # those that may unpack to far more than the footer says, each value a copy


def _struct(**fields: tuple[int, int, Any]) -> list[Any]:
    """A Thrift type with only these fields, each given by its number in parquet.thrift, its type and its details."""
    numbered = {number: (number, kind, name, details, None) for name, (number, kind, details) in fields.items()}
    spec = tuple(map(numbered.get, range(max(numbered, default=0) + 1)))
    return [type("Struct", (TBase,), dict.fromkeys(fields) | {"thrift_spec": spec}), spec]


_STATISTICS = _struct(text_bytes=(1, TType.I64, None))
_COLUMN = _struct(
    encodings=(2, TType.LIST, (TType.I32, None, False)),
    path=(3, TType.LIST, (TType.STRING, "UTF8", False)),
    values=(5, TType.I64, None),
    uncompressed=(6, TType.I64, None),
    statistics=(16, TType.STRUCT, _STATISTICS),
)
_CHUNK = _struct(column=(3, TType.STRUCT, _COLUMN))
_ROW_GROUP = _struct(chunks=(1, TType.LIST, (TType.STRUCT, _CHUNK, False)), rows=(3, TType.I64, None))
_LOGICAL_TYPE = _struct(uuid=(14, TType.STRUCT, _struct()))
_NODE = _struct(physical_type=(1, TType.I32, None), logical_type=(10, TType.STRUCT, _LOGICAL_TYPE))
_FILE = _struct(
    schema=(2, TType.LIST, (TType.STRUCT, _NODE, False)), row_groups=(4, TType.LIST, (TType.STRUCT, _ROW_GROUP, False))
)


def read_footer(path: Path) -> Footer:
    """Raises OSError if the footer is damaged."""
    with path.open("rb") as file:
        file.seek(-8, 2)
        size = int.from_bytes(file.read(4), "little")
        file.seek(-8 - size, 2)
        encoded = file.read(size)
    try:
        metadata = _FILE[0]()
        metadata.read(TCompactProtocolAccelerated(TMemoryBuffer(encoded)))
        footer = Footer([], set(), set())
        leaves = [node for node in metadata.schema[1:] if node.physical_type is not None]
        for group in metadata.row_groups:
            footer.row_groups.append(RowGroup(group.rows, unpacked := Counter[str]()))
            for leaf, column in zip(leaves, (chunk.column for chunk in group.chunks), strict=True):
                text_bytes = (column.statistics and column.statistics.text_bytes) or 0
                unpacked[column.path[0]] += max(column.uncompressed, text_bytes, _BYTES_A_VALUE * column.values)
                if _DELTA_BYTE_ARRAY in column.encodings:  # PyArrow leaves the repeats out of text_bytes too
                    footer.unsized_columns.add(column.path[0])
                if leaf.logical_type and leaf.logical_type.uuid is not None:
                    footer.uuid_columns.add(column.path[0])
    except TException, EOFError, ValueError, TypeError, AttributeError, IndexError, OverflowError:
        raise OSError("its Parquet footer is damaged") from None
    return footer
