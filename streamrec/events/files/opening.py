"""Opens a file, compressed or not, and detects its format."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl
import xxhash

from streamrec.errors import StreamrecError
from streamrec.events.fields.verdicts import printable

_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x28\xb5\x2f\xfd": zstd}
_DAMAGE = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)

# Real logs shrink to a tenth or so, and far less than this.
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 500, 256 << 20


class Content(NamedTuple):
    stream: IO[bytes]  # decompressed
    raw: IO[bytes]
    size: int

    def fraction(self) -> float:
        return min(self.raw.tell() / max(self.size, 1), 1.0)


def require_plausible_size(path: Path, unpacked: int, packed: int) -> None:
    """Refuses a small file that unpacks to a huge one, before it can fill the memory or the disk."""
    if unpacked > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed):
        raise StreamrecError(
            f"{path} unpacks to more than {ALWAYS_ALLOWED_BYTES >> 20} MB and {MAX_EXPANSION} times its size, "
            "which is too large; look for a huge repeated value, or save it without compression"
        )


class _Unpacked(io.RawIOBase):
    """A decompressed stream that counts its bytes, and stops at an implausible number."""

    def __init__(self, stream: IO[bytes], path: Path, size: int) -> None:
        self._stream, self._path, self._size, self._count = stream, path, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(len(buffer))
        buffer[: len(block)] = block
        self._count += len(block)
        require_plausible_size(self._path, self._count, self._size)
        return len(block)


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
            raise StreamrecError(f"cannot read {path}: it is a pipe or a link to a folder; save it as a file")
        stream: IO[bytes]
        stream = raw = stack.enter_context(path.open("rb"))
        magic = raw.read(8)
        raw.seek(0)
        if magic.startswith(b"PK\x03\x04"):
            stream = stack.enter_context(_only_member(zipfile.ZipFile(raw), path))
        for prefix, compression in _COMPRESSIONS.items():
            if magic.startswith(prefix):
                stream = stack.enter_context(compression.open(raw))
        size = path.stat().st_size
        yield Content(raw if stream is raw else io.BufferedReader(_Unpacked(stream, path, size), 1 << 16), raw, size)


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise StreamrecError(f"{path} is a workbook; save its sheet as CSV")
    if len(names) != 1:
        raise StreamrecError(f"{path} holds {len(names)} files; unpack it, and name one or their folder")
    require_plausible_size(path, archive.getinfo(names[0]).file_size, path.stat().st_size)
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise StreamrecError(f"{path} is encrypted, or packed in an unusual way; unpack it first") from None


def format_of(path: Path, headerless: bool = False) -> str:
    """One of `parquet`, `json array`, `json lines`, `csv` and `empty`, by content."""
    with opened(path) as content:
        head = content.stream.read(1 << 16)
    if head.startswith(b"PAR1"):
        return "parquet"
    text = head.removeprefix(codecs.BOM_UTF8).strip()
    if len(head) < 1 << 16 and re.fullmatch(rb"(?:\[\s*\])?", text):
        return "empty"
    if re.match(rb"\[\s*[{\]]", text) or (text.startswith(b"[") and ".json" in path.suffixes):
        return "json array"
    # Without a header, a row may start with an id in braces.
    is_object = re.match(rb'\{\s*"' if headerless else rb"\{", text)
    return "json lines" if is_object or {".jsonl", ".ndjson"} & set(path.suffixes) else "csv"


def content_hash(path: Path) -> str:
    """A hash of one file's content, whatever its name or compression."""
    digest = xxhash.xxh3_128()
    with opened(path) as content:
        while block := content.stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
