"""Reads Avro records as nested dicts. Needs the `registry` extra."""

import io
import json
from collections.abc import Callable
from typing import Any

from fastavro import parse_schema, schemaless_reader


def reader_of(schema: str, references: dict[str, str]) -> Callable[[io.BytesIO, list[int]], object]:
    named: dict[str, Any] = {}
    for reference in references.values():
        parse_schema(json.loads(reference), named)
    parsed = parse_schema(json.loads(schema), named)

    def read(payload: io.BytesIO, _: list[int]) -> object:
        record = schemaless_reader(payload, parsed)
        if payload.read(1):
            raise ValueError("bytes are left over")
        return record

    return read
