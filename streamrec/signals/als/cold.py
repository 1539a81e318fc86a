"""Factors for items that the model lacks, from the items that share their attributes."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.arrays.simd import padded
from streamrec.catalog.catalog import Catalog
from streamrec.signals.als.factors import Factors

MOST_ITEMS = 50_000  # the newest


def cold_factors(factors: Factors, catalog: Catalog) -> Factors | None:
    """In the basis of `factors`. None if no item that it lacks shares a value with one that it has."""
    if not (columns := catalog.text_columns):
        return None
    return catalog.memo.get("cold", [factors, *columns], lambda: _estimate(factors, catalog.values_matrix(columns)[0]))


def _estimate(factors: Factors, values: csr_array) -> Factors | None:
    """A value stands for the mean factor of its items, and an item for the mean of its values, weighted by rarity."""
    inside = factors.keys < values.shape[0]
    known = values[factors.keys[inside]]
    counts: NDArray = known.sum(axis=0)
    rarity = (np.log((known.shape[0] + 1) / np.maximum(counts, 1)) * (counts > 0)).astype(np.float32)
    placed = np.flatnonzero(values @ rarity > 0).astype(np.int32)
    keys = placed[factors.rows_of(placed) < 0][-MOST_ITEMS:]
    if not len(keys):
        return None
    theirs = values[keys]
    used = np.unique(theirs.indices)
    means = known[:, used].T @ factors.items[inside] * (rarity / np.maximum(counts, 1))[used, None]
    items = theirs[:, used] @ means / (theirs @ rarity)[:, None]
    return Factors(factors.als_params, keys, padded(items.astype(np.float32))).served_by(None, {})
