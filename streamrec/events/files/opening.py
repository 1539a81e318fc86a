"""Opens a file, compressed or not, and detects its format."""

import bz2
import codecs
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl
import xxhash

from streamrec.errors import StreamrecError
from streamrec.events.fields.verdicts import printable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x28\xb5\x2f\xfd": zstd}
_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


class Content(NamedTuple):
    stream: IO[bytes]  # decompressed
    raw: IO[bytes]
    size: int

    def fraction(self) -> float:
        return min(self.raw.tell() / max(self.size, 1), 1.0)


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    """Raises StreamrecError in place of the errors of a missing or damaged file."""
    try:
        yield
    except (*_DAMAGE, pl.exceptions.ComputeError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise StreamrecError(f"cannot read {path}: {printable(cause, 200)}") from None


@contextmanager
def opened(path: Path) -> Iterator[Content]:
    with read_errors(path), ExitStack() as stack:
        if path.exists() and not path.is_file():
            raise StreamrecError(f"cannot read {path}: it is a folder or a pipe, not a file")
        stream: IO[bytes]
        stream = raw = stack.enter_context(path.open("rb"))
        magic = raw.read(8)
        raw.seek(0)
        if magic.startswith(b"PK\x03\x04"):
            stream = stack.enter_context(_only_member(zipfile.ZipFile(raw), path))
        for prefix, compression in _COMPRESSIONS.items():
            if magic.startswith(prefix):
                stream = stack.enter_context(compression.open(raw))
        yield Content(stream, raw, path.stat().st_size)


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise StreamrecError(f"{path} is a workbook; save its sheet as CSV")
    if len(names) != 1:
        raise StreamrecError(f"{path} holds {len(names)} files; unpack it, and name one")
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise StreamrecError(f"{path} is encrypted, or packed in an unusual way; unpack it first") from None


def format_of(path: Path) -> str:
    """One of `parquet`, `json` and `csv`, by content."""
    with opened(path) as content:
        head = content.stream.read(1 << 16)
    if head.startswith(b"PAR1"):
        return "parquet"
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if head.startswith(b"[") and head[1:].lstrip().startswith(b"{"):
        raise StreamrecError(f"{path} is one JSON array; write one object on each line, as `jq -c '.[]'` does")
    return "json" if head.startswith(b"{") or {".jsonl", ".ndjson"} & set(path.suffixes) else "csv"


def fingerprint(path: Path) -> str:
    """A hash of the content, whatever the file's name or compression."""
    digest = xxhash.xxh3_128()
    with opened(path) as content:
        while block := content.stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
