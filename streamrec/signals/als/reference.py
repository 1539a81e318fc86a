"""Plain float64 versions of the solver, against which tests and `verify` check it."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from streamrec.history.entry import STRENGTH_UNIT, model_strengths
from streamrec.signals.als.basis import serial_blas
from streamrec.signals.als.params import AlsParams

if TYPE_CHECKING:
    from streamrec.signals.als.factors import Factors

_WELL_CONDITIONED = 1e8


def terms(
    entries: NDArray[np.void], rows: NDArray[np.int32], als_params: AlsParams
) -> tuple[NDArray[np.bool_], NDArray[np.float64], NDArray[np.bool_]]:
    """Which entries count, given their `rows` in the model, and the c − 1 and p of those that do."""
    usable = (rows >= 0) & (entries["opinion"] != 0)
    strength = model_strengths(entries[usable]) / STRENGTH_UNIT
    amount = np.abs(strength) if als_params.confidence == "linear" else np.log1p(np.abs(strength))
    return usable, als_params.alpha * amount, strength > 0


def influence(seen: NDArray, a: NDArray, b: NDArray, gram: NDArray, ridge: float) -> NDArray[np.float64]:
    """Row j is bⱼ·A⁻¹yⱼ, with A = gram + ridge·I + Σ a·yyᵀ. The rows add up to the x of Ax = Σ b·y.

    seen: (n, d), the y. A itself is never formed, as one huge a would round the rest of it away.
    """
    root = np.linalg.cholesky(gram + ridge * np.eye(len(gram))).T
    stacked = np.vstack([np.sqrt(a)[:, None] * seen, root])
    order = np.argsort(-np.abs(stacked).max(axis=1))  # QR is accurate with the heavy equations first
    q, r = np.linalg.qr(stacked[order])
    targets = np.divide(b, np.sqrt(a), out=np.zeros(len(a)), where=a > 0)
    return np.linalg.solve(r, q[np.argsort(order)[: len(a)]].T * targets).T


def influence_reference(factors: Factors, entries: NDArray[np.void], weights: NDArray | None = None) -> NDArray:
    """Each entry's part of the user's factor: (entries, d)."""
    usable, seen, a, b, ridge = _problem(factors, entries, weights)
    parts = np.zeros((len(entries), factors.als_params.factors))
    with serial_blas():
        parts[usable] = influence(seen, a, b, factors.gram, ridge)
    return parts


def fold_in_reference(factors: Factors, entries: NDArray[np.void], weights: NDArray | None = None) -> NDArray:
    """One user's factor, by a direct solve in float64."""
    _, seen, a, b, ridge = _problem(factors, entries, weights)
    matrix = factors.gram + ridge * np.eye(len(factors.gram)) + seen.T * a @ seen
    if matrix.trace() < _WELL_CONDITIONED * ridge:
        return np.linalg.solve(matrix, b @ seen)
    return influence_reference(factors, entries, weights).sum(axis=0)


def _problem(
    factors: Factors, entries: NDArray[np.void], weights: NDArray | None
) -> tuple[NDArray[np.bool_], NDArray, NDArray, NDArray, float]:
    """Which entries count; their y, a and b; and the ridge."""
    rows = factors.rows_of(entries["item"])
    usable, boost, liked = terms(entries, rows, factors.als_params)
    w = 1.0 if weights is None else weights[usable].astype(np.float64)
    ridge = factors.als_params.ridge(len(boost), len(factors.keys))
    return usable, factors.items[rows[usable]], w * boost, w * (1 + boost) * liked, ridge
