"""Implicit alternating least squares (Hu, Koren and Volinsky 2008)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from streamrec.errors import StreamrecError
from streamrec.model.basis import eigenbasis, gram_of, transform
from streamrec.model.factors import Factors
from streamrec.model.foldin import EXACT, solve
from streamrec.model.hyper import Hyper
from streamrec.model.interactions import Interactions, positions_of, rated_keys
from streamrec.model.jit import in_chunks
from streamrec.model.simd import zero_rows
from streamrec.model.vectors import Vectors

__all__ = ["Hyper", "Progress", "train"]

Progress = Callable[[str, float], None]
STEPS = 3  # of conjugate gradient, for each row in each sweep
_ENTRIES_PER_TASK = 65_536
_ROW_COST = 16  # in entries


def train(
    vectors: Vectors, hyper: Hyper, progress: Progress | None = None, warm: Factors | None = None, exact: bool = False
) -> Factors:
    """Fit item factors. `warm` gives the starting point, and `exact` solves every row fully in every sweep."""
    keys = rated_keys(vectors)
    items = initial_items(keys, hyper, warm)
    by_user = Interactions.of(vectors, positions_of(keys), hyper).without_empty_rows()
    by_item = by_user.transposed(len(keys))
    users = zero_rows(by_user.rows, hyper.factors)
    steps = EXACT if exact else STEPS
    with threadpool_limits(1, "blas"):
        gram = gram_of(items)
        for sweep in range(hyper.sweeps):
            for rows, fixed, solved in (by_user, items, users), (by_item, users, items):
                spectrum, rotation = eigenbasis(gram, hyper.factors)
                transform(fixed, rotation.astype(np.float32))
                gram = half_step(rows, fixed, spectrum, rotation, hyper, len(fixed), steps, solved)
            if progress:
                progress("fitting", (sweep + 1) / hyper.sweeps)
        return Factors.of(hyper, keys, items[:, : hyper.factors])


def initial_items(keys: NDArray[np.int32], hyper: Hyper, warm: Factors | None = None) -> NDArray[np.float32]:
    if not len(keys):
        raise StreamrecError("there is nothing to train on: no user has liked or disliked an item")
    items = zero_rows(len(keys), hyper.factors)
    items[:, : hyper.factors] = np.random.default_rng(hyper.seed).standard_normal((len(keys), hyper.factors), "f4")
    items *= 0.1 / hyper.factors**0.5
    if warm is not None and warm.hyper.factors == hyper.factors:
        rows = warm.rows_of(keys)
        items[rows >= 0, : hyper.factors] = warm.items[rows[rows >= 0]]
    return items


def half_step(
    rows: Interactions,
    fixed: NDArray[np.float32],
    spectrum: NDArray[np.float32],
    carry: NDArray,
    hyper: Hyper,
    columns: int,
    steps: int,
    solved: NDArray[np.float32],
) -> NDArray[np.float64]:
    """Bring `solved` into the basis of `fixed` by `carry`, improve it in place, and return its Gram matrix."""
    # Tasks depend on the data alone, so the sum below is the same on any number of cores.
    cost = rows.starts + _ROW_COST * np.arange(len(rows.starts))
    edges = np.unique(np.append(np.searchsorted(cost, np.arange(0, cost[-1], _ENTRIES_PER_TASK)), rows.rows))
    grams = np.zeros((len(edges) - 1, *carry.shape), np.float32)
    carry = carry.astype(np.float32)

    def work(first: int, last: int) -> None:
        for task in range(first, last):
            block = solved[edges[task] : edges[task + 1]]
            block[:] = block @ carry
            solve(rows, edges[task], edges[task + 1], fixed, spectrum, hyper, columns, steps, solved)
            grams[task] = block.T @ block

    in_chunks(work, len(grams), 1)
    return grams.sum(axis=0, dtype=np.float64)
