"""The iALS objective in float64, by which trainers are compared."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamrec.history.histories import Histories
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.reference import terms


def loss(factors: Factors, histories: Histories, users: NDArray | None = None) -> float:
    """Σ c(p − x·y)² over all pairs, plus regularisation. Users are folded in unless their factors are given."""
    als_params, items = factors.als_params, factors.items
    users = factors.fold_in(histories) if users is None else users
    total, raters, active = 0.0, np.zeros(len(items)), 0
    # Blocks of whole users, so that memory stays bounded.
    edges = np.unique(
        np.append(np.searchsorted(histories.starts, np.arange(0, histories.starts[-1], 50_000)), len(histories))
    )
    for start, stop in pairwise(edges):
        entries = histories.entries[histories.starts[start] : histories.starts[stop]]
        rows = factors.rows_of(entries["item"])
        usable, boost, liked = terms(entries, rows, als_params)
        owner = np.repeat(np.arange(stop - start), np.diff(histories.starts[start : stop + 1]))[usable]
        x, lengths = users[start:stop].astype(np.float64), np.bincount(owner, minlength=stop - start)
        scores = np.einsum("ij,ij->i", x[owner], items[rows[usable]])
        total += np.sum(x @ factors.gram * x) + np.sum((1 + boost) * (liked - scores) ** 2 - scores**2)
        total += als_params.ridge(lengths, len(items)) @ np.sum(x**2, axis=1)
        raters += np.bincount(rows[usable], minlength=len(items))
        active += int(np.count_nonzero(lengths))
    return float(total + als_params.ridge(raters, active) @ np.einsum("ij,ij->i", items, items, dtype=np.float64))
