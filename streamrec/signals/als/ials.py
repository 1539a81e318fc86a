"""Implicit alternating least squares (Hu, Koren and Volinsky 2008)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks
from streamrec.arrays.simd import zero_rows
from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.progress import Progress, no_progress
from streamrec.signals.als.basis import balancing, eigenbasis, gram_of, serial_blas, transform
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.foldin import EXACT, Basis, solve
from streamrec.signals.als.interactions import Interactions, positions_of, rated_keys
from streamrec.signals.als.params import AlsParams

_STEPS = 3  # of conjugate gradient, for each row in each sweep
_RELAXATION = 1.6  # any value below 2 still lowers the loss; this one about halves the sweeps needed
_ROW_COST = 16  # in entries


class HalfSweep(NamedTuple):
    """Half a sweep: one side's rows are improved while the other side stays fixed."""

    basis: Basis
    to_basis: NDArray[np.float32]  # multiplies the fixed side first
    carry: NDArray[np.float32]  # multiplies the other side, so that the scores stay as they are
    steps: int
    relaxation: float


def train(histories: Histories, params: AlsParams, progress: Progress = no_progress, exact: bool = False) -> Factors:
    """Fit item factors. `exact` is the textbook method: full solves, with no shortcuts.

    Raises StreamrecError if no user has liked or disliked an item.
    """
    keys = rated_keys(histories)
    items = initial_items(keys, params)
    by_user = Interactions.of(histories, positions_of(keys), params).without_empty_rows()
    by_item = by_user.transposed(len(keys))
    users = zero_rows(by_user.rows, params.factors)
    with serial_blas():
        gram, half = gram_of(items), None
        for sweep in range(params.sweeps):
            for rows, fixed, solved in (by_user, items, users), (by_item, users, items):
                half = next_half_sweep(params, sweep, gram, len(fixed), half, exact)
                transform(fixed, half.to_basis)
                gram = run_half_sweep(half, rows, fixed, solved)
            progress("fitting", (sweep + 1) / params.sweeps)
    return Factors.of(params, keys, items[:, : params.factors])


def initial_items(keys: NDArray[np.int32], als_params: AlsParams, warm: Factors | None = None) -> NDArray[np.float32]:
    """Seeded random factors, (items, padded d), or `warm`'s where it has them. Raises StreamrecError for no items."""
    if not len(keys):
        raise StreamrecError("there is nothing to train on: no user has liked or disliked an item")
    items, d = zero_rows(len(keys), als_params.factors), als_params.factors
    items[:, :d] = np.random.default_rng(als_params.seed).standard_normal((len(keys), d), "f4")
    items *= 0.1 / d**0.5
    if warm is not None and warm.als_params.factors == d:
        rows = warm.rows_of(keys)
        items[rows >= 0, :d] = warm.items[rows[rows >= 0]]
    return items


def next_half_sweep(
    params: AlsParams, sweep: int, gram: NDArray[np.float64], size: int, previous: HalfSweep | None, exact: bool = False
) -> HalfSweep:
    """Plan a half-sweep against a fixed side with this Gram matrix and `size` rows."""
    d, change = params.factors, np.eye(len(gram))
    # Plain sweeps are slow to even out the two sides' norms. With frequency scaling, even is not the optimum.
    if previous and not exact and not params.frequency_scaling:
        change[:d, :d] = balancing(gram[:d, :d], previous.basis.spectrum[:d].astype(np.float64))
    spectrum, rotation = eigenbasis(change.T @ gram @ change, d)
    change = change @ rotation
    steps = _STEPS if previous and not exact else EXACT
    relaxation = _RELAXATION if 0 < sweep < params.sweeps - 1 else 1.0
    to_basis, carry = change.astype(np.float32), np.linalg.inv(change).T.astype(np.float32)
    return HalfSweep(Basis(params, spectrum, size), to_basis, carry, steps, relaxation)


def run_half_sweep(
    half: HalfSweep, rows: Interactions, fixed: NDArray[np.float32], solved: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Improve `solved` in place against `fixed`, which is already in the plan's basis. Return its Gram matrix."""
    # Tasks depend on the data alone, so the sum below is the same on any number of cores.
    task_size = 16 * max(half.carry.size, 2048)  # in entries; large enough that the Gram matrices stay small
    edges = even_edges(rows.starts, (rows.starts[-1] + _ROW_COST * rows.rows) // task_size + 1)
    grams = np.zeros((len(edges) - 1, *half.carry.shape), np.float32)

    def work(first: int, last: int) -> None:
        for task in range(first, last):
            start, stop = edges[task : task + 2]
            block = solved[start:stop]
            block[:] = block @ half.carry
            solve(rows.between(start, stop), fixed, half.basis, block, half.steps, half.relaxation)
            grams[task] = block.T @ block

    in_chunks(work, len(grams), 1)
    return grams.sum(axis=0, dtype=np.float64)


def even_edges(starts: NDArray[np.int64], parts: int) -> NDArray[np.int64]:
    """Where to cut compressed rows into `parts` that take about as long as each other."""
    cost = starts + _ROW_COST * np.arange(len(starts))
    return np.searchsorted(cost, cost[-1] * np.arange(parts + 1) // parts)
