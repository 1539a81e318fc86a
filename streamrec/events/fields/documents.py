"""Parses a batch of JSON documents into columns, decoding only the fields that the wanted paths start from."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw

from streamrec.events.fields.mapping import Table
from streamrec.events.fields.paths import descend, normal_name
from streamrec.events.fields.verdicts import RowStatus

# Group 1 is any escape but half of a surrogate pair.
_ESCAPE = re.compile(rb"(\\ud[89ab]..\\ud[c-f]..|\\[^u])|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_UNMATCHABLE = re.compile(r'["\\\0-\x1f]')  # msgspec cannot have these in the name of a Struct's field
_MOST_KEYS, _LONGEST_KEY, _MOST_LAYOUTS_A_BATCH = 160, 200, 30
_split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_cached_normal_name = lru_cache(4096)(normal_name)


class _Layout(NamedTuple):
    """The keys seen so far, and a quick decoder for documents that have no others."""

    keys: frozenset[str]
    decode: Callable[[bytes], Any]


class DocumentParser:
    """Names match in any case and spacing, and an exact one wins.

    A Struct decodes quickly, but only exact names. So it refuses unknown keys: a document that has one is decoded as
    a dict, and its keys join the Struct. No document's result depends on which way it went.
    """

    def __init__(self, paths: Sequence[str], max_bytes: int, required: Iterable[str] = ()) -> None:
        """A `required` path that is not there at all reads as UNSET, which tells it from null. Others may be either."""
        self._required = {path.split(".")[0] for path in required} | {path for path in paths if "." in path}
        self._paths, self._max_bytes = paths, max_bytes
        self._roots = {path.split(".")[0] for path in paths} | set(paths)  # a flattened key has dots in it
        self._by_normal_name: dict[str, list[str]] = {}
        for root in self._roots:
            self._by_normal_name.setdefault(normal_name(root), []).append(root)
        self._layout = self._layout_of(frozenset())

    def parse(self, texts: Sequence[bytes], status: RowStatus) -> Table:
        if max(map(len, texts), default=0) > self._max_bytes:
            texts = [text if self._fits(text, row, status) else b"{}" for row, text in enumerate(texts)]
        documents: list[Any] = []
        layout, remaining, layouts = self._layout, iter(texts), 0
        keys = set(layout.keys)
        while len(documents) < len(texts):
            try:
                documents.extend(map(layout.decode, remaining))  # keeps what came before a failure
            except UNREADABLE:
                fields = self._fields(texts[len(documents)], len(documents), status)
                documents.append(self._document(fields, keys))
                if layouts < _MOST_LAYOUTS_A_BATCH and (wider := self._widened(layout, fields)):
                    self._layout, layout, layouts = wider, wider, layouts + 1
                    keys |= wider.keys
        return self._table(documents, keys, status)

    def convert(self, values: Sequence[bytes], deserialize: Callable[[int], object], status: RowStatus) -> Table:
        """For other encodings: `deserialize(row)` gives nested dicts, or raises ValueError for a bad record."""
        documents, keys = [SimpleNamespace()] * len(values), set[str]()
        for row, value in enumerate(values):
            if status.valid[row] and self._fits(value, row, status):
                try:
                    fields = msgspec.convert(deserialize(row), dict[str, Any])
                    documents[row] = self._document(fields, keys)
                    if len(keys) < _MOST_KEYS:
                        keys.update(name for name in fields if not self._roots_of(name))
                except (ValueError, msgspec.ValidationError) as error:
                    status.reject_row(row, str(error))
        return self._table(documents, keys, status)

    def _roots_of(self, key: str) -> list[str]:
        """The first steps of paths that this key can stand for."""
        if key in self._roots:
            return [key]
        return self._by_normal_name.get(_cached_normal_name(key), []) if len(key) <= _LONGEST_KEY else []

    def _spellings(self, keys: Iterable[str]) -> list[tuple[bool, str, str]]:
        """Whether a key is inexact, the key, and a root that it stands for; the preferred ones first."""
        return sorted((key != root, key, root) for key in keys for root in self._roots_of(key))

    def _widened(self, layout: _Layout, fields: dict[str, Any]) -> _Layout | None:
        """A layout that has these keys too, or only these if that would be too many. None if there can be none."""
        new = fields.keys() - layout.keys
        if not new or len(fields) > _MOST_KEYS or any(len(k) > _LONGEST_KEY or _UNMATCHABLE.search(k) for k in new):
            return None
        return self._layout_of(layout.keys | new if len(layout.keys) + len(new) <= _MOST_KEYS else frozenset(fields))

    def _layout_of(self, keys: frozenset[str]) -> _Layout:
        # None is quicker to turn into a column, but would hide another spelling's value.
        optional = self._roots - self._required - {root for inexact, _, root in self._spellings(keys) if inexact}
        fields = [(_slot(key), Any if self._roots_of(key) else Raw, None if key in optional else UNSET) for key in keys]
        names = {_slot(key): key for key in keys}
        document = msgspec.defstruct("Document", fields, rename=names, forbid_unknown_fields=True, gc=False)
        return _Layout(keys, msgspec.json.Decoder(document).decode)

    def _document(self, fields: dict[str, Any], keys: set[str]) -> SimpleNamespace:
        """Like a Struct of the layout, with each value under its exact name. Adds those names to `keys`."""
        spelled = self._spellings(fields)
        keys.update(root for _, _, root in spelled)
        return SimpleNamespace(**{_slot(root): fields[key] for _, key, root in reversed(spelled)})

    def _table(self, documents: list[Any], keys: set[str], status: RowStatus) -> Table:
        roots: dict[str, list[Any]] = {}
        for _, key, root in self._spellings(keys):
            cells = _attribute(documents, _slot(key))
            roots[root] = _first_set(roots.get(root), cells)
        columns: dict[str, Any] = {}
        for path in self._paths:
            root, *steps = path.split(".")
            if root in roots:
                columns[path] = _first_set(roots.get(path) if steps else None, descend(roots[root], steps))
            elif path in roots:
                columns[path] = roots[path]
        return Table(columns, status, other_names=sorted(key for key in keys if not self._roots_of(key)))

    def _fits(self, text: bytes, row: int, status: RowStatus) -> bool:
        if len(text) > self._max_bytes:
            status.reject_row(row, too_large(self._max_bytes))
        return len(text) <= self._max_bytes

    def _fields(self, text: bytes, row: int, status: RowStatus) -> dict[str, Any]:
        """A document's keys, with the values of the wanted ones decoded. Rejects the row if it has none."""
        if text.startswith(b"\0") and text[5:6] == b"{":  # JSON behind Schema Registry's five bytes
            text = text[5:]
        try:
            return self._split(text)
        except UNREADABLE as error:
            reason = _reason(text, error)
        # Half an emoji, cut off in a field that nobody reads, does no harm. As NUL it is still refused in an id.
        if b"\\u" in text:
            with suppress(*UNREADABLE):
                return self._split(_ESCAPE.sub(lambda escape: escape[1] or rb"\u0000", text))
        status.reject_row(row, reason)
        return {}

    def _split(self, text: bytes) -> dict[str, Any]:
        return {
            key: msgspec.json.decode(raw) if self._roots_of(key) else None for key, raw in _split_object(text).items()
        }


def _first_set(better: list[Any] | None, cells: list[Any]) -> list[Any]:
    return [b if a is UNSET else a for a, b in zip(better, cells, strict=True)] if better else cells


def _slot(key: str) -> str:
    return f"key_{key.encode().hex()}"


def _attribute(documents: list[Any], name: str) -> list[Any]:
    try:
        return list(map(attrgetter(name), documents))
    except AttributeError:  # decoded before that key was known, or as a dict
        return [getattr(document, name, UNSET) for document in documents]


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
