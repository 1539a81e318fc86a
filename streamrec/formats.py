"""The format number that begins every stored model, trend snapshot, history and queued observation."""

from streamrec.errors import StreamrecError

FORMAT = 2
"""Raise it when any of those layouts changes, and convert what is stored in `migrations/`."""


class NewerFormatError(StreamrecError):
    """A later release wrote this data. It is not damaged."""


def require_format(found: int, what: str) -> None:
    """Raise NewerFormatError for a later release's format, and StreamrecError for an earlier one."""
    if found > FORMAT:
        raise NewerFormatError(f"the stored {what} has format {found}, from a newer streamrec; upgrade streamrec")
    if found < FORMAT:
        raise StreamrecError(f"the stored {what} has format {found}, not {FORMAT}; run `streamrec migrate`")


def with_format(payload: bytes | memoryview) -> bytes:
    """The payload, after one byte that holds the format number."""
    return bytes([FORMAT]) + payload


def without_format(blob: bytes, what: str) -> memoryview:
    """The payload of a blob made by `with_format`. Raises as `require_format` does."""
    require_format(blob[0], what)
    return memoryview(blob)[1:]
