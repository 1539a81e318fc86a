"""The 64-bit hashes by which duplicate events are recognised. They are stored, so they must never change."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest


def of_names(names: list[str]) -> NDArray[np.int64]:
    """The identity of events that have an `event_id`, or a place that stands in for one."""
    return _hashes(map(str.encode, names))


def of_fields(texts: pl.DataFrame, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """The identity of events by their content: a row of `texts`, which hold no NUL, and a row of `numbers`."""
    joined = texts.select_seq(pl.concat_str(pl.all(), separator="\0").cast(pl.Binary)).to_series().to_list()
    return _of_rows(_hashes(joined), numbers)


def of_copies(identities: NDArray[np.int64], copies: NDArray[np.int64]) -> NDArray[np.int64]:
    """Distinct identities for the identical rows of one file, by copy number. Copy 0 keeps its identity."""
    later = np.flatnonzero(copies)
    if len(later):
        identities = identities.copy()
        identities[later] = _of_rows(identities[later], copies[later])
    return identities


def in_slots(identities: NDArray[np.int64], slots: pl.Series) -> NDArray[np.int64]:
    """The identities of impressions, from those that they would have as events."""
    names = slots.unique().to_list()
    return _of_rows(identities, slots.replace_strict(names, of_names(names)).to_numpy())


def _of_rows(*columns: NDArray[np.int64]) -> NDArray[np.int64]:
    packed = np.ascontiguousarray(np.column_stack(columns), "<i8")
    return _hashes(packed.view(f"V{8 * packed.shape[1]}").ravel().tolist())


def _hashes(values: Iterable[bytes]) -> NDArray[np.int64]:
    return np.fromiter(map(xxh3_64_intdigest, values), np.uint64).view(np.int64)
