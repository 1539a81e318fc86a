"""Reads Avro records as nested dicts. Needs the `registry` extra."""

import io
import json
from collections.abc import Callable
from typing import Any, cast

from fastavro import parse_schema, schemaless_reader

RECORD_NAME_PATH = "schema:"


def reader_of(schema: str, references: dict[str, str]) -> Callable[[io.BytesIO, list[int]], object]:
    """Where the schema is a union, each record also gets the name of its type, under RECORD_NAME_PATH."""
    named: dict[str, Any] = {}
    for reference in references.values():
        parse_schema(json.loads(reference), named)
    written = json.loads(schema)
    is_union = isinstance(written, list)
    # fastavro resolves references only within a record. A record of one field is encoded just as that field is.
    branches = [
        parse_schema({"type": "record", "name": f"streamrec_{n}", "fields": [{"name": "value", "type": branch}]}, named)
        for n, branch in enumerate(written if is_union else [written])
    ]

    def read(payload: io.BytesIO, _: list[int]) -> object:
        index: Any = schemaless_reader(payload, "long") if is_union else 0
        if index < 0:
            raise ValueError("the union has no such branch")
        record = cast(dict[str, Any], schemaless_reader(payload, branches[index]))["value"]
        if payload.read(1):
            raise ValueError("bytes are left over")
        if is_union and isinstance(record, dict):
            name = written[index] if isinstance(written[index], str) else written[index].get("name", "")
            record[RECORD_NAME_PATH] = name.rpartition(".")[2]
        return record

    return read
