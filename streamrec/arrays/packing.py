"""Named arrays as bytes, with nothing pickled."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec.errors import StreamrecError
from streamrec.formats import with_format, without_format


def pack(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return with_format(buffer.getbuffer())


def unpack(data: bytes, what: str) -> dict[str, NDArray]:
    try:
        return dict(np.lib.npyio.NpzFile(io.BytesIO(without_format(data, what))))
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise StreamrecError(f"the stored {what} is damaged: {error}") from None
