"""Splits a JSON array into the texts of its elements, in bounded memory."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from streamrec.errors import StreamrecError
from streamrec.events.files import base

MAX_ELEMENT_BYTES = 8 << 20
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_STRUCTURAL = np.isin(np.arange(256), list(b'[]{},"'))


def element_blocks(stream: IO[bytes], path: Path, longest: int, rows: int) -> Iterator[list[bytes]]:
    """The elements, `rows` at a time. They are not parsed, so one that is invalid costs only itself."""
    elements: list[bytes] = []
    rest, depth, size = stream.read(3).removeprefix(codecs.BOM_UTF8), 0, 0
    while True:
        block = stream.read(1 << 20)
        text = rest + block
        ends, depth = _separators(text, depth)
        starts = [0, *(end + 1 for end in ends)]
        elements += filter(bytes.strip, (text[start:end] for start, end in zip(starts, ends, strict=False)))
        rest, size = text[starts[-1] :], size + len(block)
        if len(rest) > max(MAX_ELEMENT_BYTES, longest):
            raise StreamrecError(f"{path} has an element far larger than events.max_bytes, or an unclosed quote")
        if not block and (depth or rest.strip()):
            raise StreamrecError(f"{path} is a JSON array that is cut off, or has an unmatched quote or bracket")
        while len(elements) >= rows or (elements and (size >= base.CHUNK_BYTES or not block)):
            yield elements[:rows]
            elements, size = elements[rows:], 0
        if not block:
            return


def _separators(text: bytes, depth: int) -> tuple[list[int], int]:
    """Where the outermost brackets and their commas are, and the depth after the last of them."""
    letters = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    places = np.flatnonzero(_STRUCTURAL[letters])
    places = places[np.cumsum(letters[places] == ord('"')) % 2 == 0]  # outside strings
    marks = letters[places]
    after = depth + np.cumsum(_STEPS[marks])
    outermost = (after == 1) & ((marks == ord(",")) | (marks == ord("["))) | (after == 0) & (marks == ord("]"))
    return places[outermost].tolist(), int(after[outermost][-1]) if outermost.any() else depth
