"""Parses a batch of JSON documents into columns, decoding only the fields that the wanted paths start from."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import UNSET

from streamrec.events.fields.mapping import Table
from streamrec.events.fields.verdicts import RowStatus

# Group 1 is any escape but half of a surrogate pair.
_ESCAPE = re.compile(rb"(\\ud[89ab]..\\ud[c-f]..|\\[^u])|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def _element(cell: object, step: str) -> object:
    if isinstance(cell, list) and step.isdecimal() and int(step) < len(cell):
        return cell[int(step)]
    return None if cell is None else UNSET


class DocumentParser:
    def __init__(self, paths: Sequence[str], max_bytes: int, required: Iterable[str] = ()) -> None:
        """A `required` path that is not there at all reads as UNSET, which tells it from null."""
        roots = dict.fromkeys(path.split(".")[0] for path in paths)
        unset = {path.split(".")[0] for path in required}
        # msgspec cannot match these characters in a name.
        self._slots = {root: f"slot{n}" for n, root in enumerate(roots) if not re.search(r'["\\\0-\x1f]', root)}
        fields = [(slot, Any, UNSET if root in unset else None) for root, slot in self._slots.items()]
        self._type = msgspec.defstruct("Document", fields, rename={s: r for r, s in self._slots.items()}, gc=False)
        self._blank = self._type(*[None] * len(fields))
        self._decode = msgspec.json.Decoder(self._type).decode
        self._paths, self._max_bytes = paths, max_bytes

    def parse(self, texts: Sequence[bytes], status: RowStatus) -> Table:
        if max(map(len, texts), default=0) > self._max_bytes:
            texts = [text if self._fits(text, row, status) else b"{}" for row, text in enumerate(texts)]
        documents: list[Any] = []
        remaining = iter(texts)
        while len(documents) < len(texts):
            try:
                documents.extend(map(self._decode, remaining))  # keeps what came before a failure
            except UNREADABLE as error:
                documents.append(self._retry(texts[len(documents)], error, len(documents), status))
        return self._table(documents, status)

    def convert(self, values: Sequence[bytes], deserialize: Callable[[int], object], status: RowStatus) -> Table:
        """For other encodings: `deserialize(row)` gives nested dicts, or raises ValueError for a bad record."""
        documents = [self._blank] * len(values)
        for row, value in enumerate(values):
            if status.valid[row] and self._fits(value, row, status):
                try:
                    documents[row] = msgspec.convert(deserialize(row), self._type)
                except (ValueError, msgspec.ValidationError) as error:
                    status.reject_row(row, str(error))
        return self._table(documents, status)

    def _table(self, documents: list[Any], status: RowStatus) -> Table:
        table = Table({}, status)
        for path in self._paths:
            root, *steps = path.split(".")
            if root in self._slots:
                cells = list(map(attrgetter(self._slots[root]), documents))
                for step in steps:
                    cells = [cell.get(step, UNSET) if type(cell) is dict else _element(cell, step) for cell in cells]
                table.columns[path] = cells
        return table

    def _fits(self, text: bytes, row: int, status: RowStatus) -> bool:
        if len(text) > self._max_bytes:
            status.reject_row(row, too_large(self._max_bytes))
        return len(text) <= self._max_bytes

    def _retry(self, text: bytes, error: Exception, row: int, status: RowStatus) -> object:
        if text.startswith(b"\0") and text[5:6] == b"{":  # JSON behind Schema Registry's five bytes
            text = text[5:]
            with suppress(*UNREADABLE):
                return self._decode(text)
        # Half an emoji, cut off in a field that nobody reads, does no harm. As NUL it is still refused in an id.
        if b"\\u" in text:
            with suppress(*UNREADABLE):
                return self._decode(_ESCAPE.sub(lambda escape: escape[1] or rb"\u0000", text))
        status.reject_row(row, _reason(text, error))
        return self._blank


def too_large(max_bytes: int) -> str:
    return f"the record is larger than events.max_bytes, {max_bytes:,} bytes"


def _reason(text: bytes, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    if isinstance(error, UnicodeDecodeError):
        return "the record is not valid UTF-8"
    if text.startswith(b"\0"):
        return 'the record is not JSON; if it came through Schema Registry, set format = "avro" or "protobuf"'
    if str(error).startswith("Expected `object`"):
        return "the record is not a JSON object"
    return f"invalid JSON: {str(error).removeprefix('JSON is malformed: ')}"
