"""Named arrays as bytes, with nothing pickled."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from compression.zstd import ZstdError
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

import numpy as np

from streamrec.errors import StreamrecError
from streamrec.formats import require_format, with_format


def pack(arrays: Mapping[str, Any], compressed: bool = False) -> bytes:
    """The format number, then an `.npz` file. A value is an array, or a mapping of more such values."""
    buffer = io.BytesIO()
    method = zipfile.ZIP_ZSTANDARD if compressed else zipfile.ZIP_STORED
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive:
        for path, array in _by_path(arrays):
            with archive.open(f"{path}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return with_format(buffer.getbuffer())


def unpack(data: bytes, what: str, threads: int = 1) -> dict[str, Any]:
    """The inverse of `pack`, without empty mappings. Raises NewerFormatError, or StreamrecError if it is damaged."""
    require_format(data[0], what)
    arrays: dict[str, Any] = {}
    try:
        # An archive may follow other bytes. Cutting them off would copy it, and hold the GIL meanwhile.
        archive = np.lib.npyio.NpzFile(io.BytesIO(data))
        with ThreadPoolExecutor(threads) as pool:
            found = list(pool.map(archive.__getitem__, archive.files))
        for path, array in zip(archive.files, found, strict=True):
            *parents, name = path.split("/")
            reduce(lambda inner, parent: inner.setdefault(parent, {}), parents, arrays)[name] = array
    except (ValueError, EOFError, zipfile.BadZipFile, ZstdError) as error:
        raise StreamrecError(f"the stored {what} is damaged: {error}") from None
    return arrays


def _by_path(arrays: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in arrays.items():
        yield from _by_path(value, f"{prefix}{name}/") if isinstance(value, Mapping) else [(prefix + name, value)]
