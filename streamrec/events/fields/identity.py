"""What makes two events the same event. Identities are stored, so none of this may ever change."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest


def of_names(names: list[str]) -> NDArray[np.int64]:
    """The identity of events that have an `event_id`, or a place that stands in for one."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, names)), np.uint64, len(names)).view(np.int64)


def of_fields(texts: pl.DataFrame, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """The identity of events by their content: a row of `texts`, which hold no NUL, and a row of `numbers`."""
    joined = texts.select_seq(pl.concat_str(pl.all(), separator="\0").cast(pl.Binary)).to_series().to_list()
    packed = np.empty((len(numbers), 1 + numbers.shape[1]), "<i8")
    packed[:, 0] = np.fromiter(map(xxh3_64_intdigest, joined), np.uint64, len(joined)).view(np.int64)
    packed[:, 1:] = numbers
    return _of_rows(packed)


def of_copies(identities: NDArray[np.int64], copies: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sets apart the identical rows of one file. Copy 0 keeps the identity that the event has anywhere else."""
    later = np.flatnonzero(copies)
    if len(later):
        identities = identities.copy()
        identities[later] = _of_rows(np.column_stack([identities[later], copies[later]]).astype("<i8"))
    return identities


def _of_rows(packed: NDArray[np.int64]) -> NDArray[np.int64]:
    rows = packed.view(f"V{8 * packed.shape[1]}").ravel().tolist()
    return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(rows)).view(np.int64)
