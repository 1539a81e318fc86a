"""Reads JSON Lines, with the parser that reads topics."""

import codecs
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from streamrec.events.fields.documents import UNREADABLE, DocumentParser
from streamrec.events.fields.verdicts import RowStatus
from streamrec.events.files import base
from streamrec.events.files.base import RawChunk, line_blocks
from streamrec.events.files.opening import opened


class JsonFile:
    has_fixed_columns = False

    def __init__(self, path: Path, max_bytes: int, required: Sequence[str]) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._required = required
        self._samples: dict[str, list[object]] = defaultdict(list)
        _, texts, _ = next(self._blocks(), (None, [], None))
        for text in texts[: base.SAMPLE_ROWS]:
            with suppress(*UNREADABLE):
                for name, cell in msgspec.json.decode(text, type=dict).items():
                    self._samples[name].append(cell)
        self.names = list(self._samples)

    def has(self, path: str) -> bool:
        """Whether any line has a value there. Reads the whole file if none has."""
        if path in self._samples:
            return True
        columns = (raw.table.columns.get(path, ()) for raw in self.chunks([path]))
        return any(cell is not None and cell is not msgspec.UNSET for cells in columns for cell in cells)

    def sample(self, name: str) -> list[object]:
        return self._samples[name]

    def chunks(self, paths: Sequence[str]) -> Iterator[RawChunk]:
        parser = DocumentParser(paths, self._max_bytes, self._required)
        for lines, texts, fraction in self._blocks():
            yield RawChunk(parser.parse(texts, RowStatus(len(texts))), lines, partial(_texts_of, texts), fraction)

    def _blocks(self) -> Iterator[tuple[np.ndarray, list[bytes], float]]:
        first = 1
        with opened(self._path) as content:
            for block in line_blocks(content.stream, b"\n", self._max_bytes):
                block[0] = block[0].removeprefix(codecs.BOM_UTF8)
                texts = list(map(bytes.strip, block))
                filled = np.flatnonzero(np.fromiter(map(bool, texts), bool, len(texts)))
                if len(filled):
                    yield first + filled, list(filter(None, texts)), content.fraction()
                first += len(block)


def _texts_of(texts: list[bytes], rows: list[int]) -> list[str]:
    return [texts[row].decode(errors="backslashreplace") for row in rows]
