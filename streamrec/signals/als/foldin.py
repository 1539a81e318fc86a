"""The least-squares solve for one row against a fixed matrix, which training and fold-in share.

A row x solves (D + Σ a·yyᵀ)x = Σ b·y over its entries, with a = w(c − 1) and b = w·c·p. The fixed matrix Y comes in the
eigenbasis of YᵀY, so D = YᵀY + λI is a diagonal: conjugate gradient has no d² term, and D preconditions it for free.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.arrays.simd import as_rows, dot, load, prefetch, store, zero
from streamrec.signals.als.interactions import Interactions
from streamrec.signals.als.params import AlsParams

EXACT = 0  # as a number of steps: until the error is provably small
_TOLERANCE = 2e-4  # bounds the relative error of an exact solve
_MOST_STEPS = 200
_STIFF = 1e6  # float32 cannot resolve a row with a confidence above this
_NEGLIGIBLE = 1e-24  # a squared norm; smaller ones lead to subnormal numbers, which are slow and imprecise
_UNDERFLOW = np.float32(1e-32)  # a sum of squares below this has lost terms
_AHEAD = 12  # entries between asking for a row and using it


class Basis(NamedTuple):
    """What a solve needs to know of the whole fixed matrix."""

    als_params: AlsParams
    spectrum: NDArray[np.float32]  # the diagonal of YᵀY, padded like a row
    size: int  # its rows


def solve(
    rows: Interactions,
    fixed: NDArray[np.float32],
    basis: Basis,
    solved: NDArray[np.float32],
    steps: int = EXACT,
    relaxation: float = 1.0,
) -> None:
    """Improve `solved` in place: exactly, or by `steps` steps whose sum is stretched by `relaxation`."""
    ridges = basis.als_params.ridge(rows.starts[1:] - rows.starts[:-1], basis.size).astype(np.float64, copy=False)
    problem = *(read_only(part) for part in rows), ridges
    fixed, spectrum, failed = read_only(fixed), read_only(basis.spectrum), np.zeros(rows.rows, np.bool_)
    diagonal = as_rows(spectrum[None]), float(spectrum[: basis.als_params.factors].min())
    if _iterate(*problem, as_rows(fixed), *diagonal, steps, relaxation, as_rows(solved), failed):
        _givens(*problem, fixed, spectrum, solved, failed)


@kernel
def _coefficients(boosts: NDArray, weights: NDArray, at: int) -> tuple[np.floating, np.floating]:
    """One entry's a and b."""
    weight = weights[at] if len(weights) else np.float32(1)
    a = weight * abs(boosts[at])
    return a, (a + weight if boosts[at] > 0 else np.float32(0))


@kernel
def _iterate(
    starts: NDArray,
    columns: NDArray,
    boosts: NDArray,
    weights: NDArray,
    ridges: NDArray,
    fixed: NDArray,
    spectrum: NDArray,
    least_eigenvalue: float,
    steps: int,
    relaxation: float,
    solved: NDArray,
    failed: NDArray,
) -> int:
    """Conjugate gradient. Mark in `failed`, and count, the rows that float32 could not settle."""
    longest = failures = 0
    for row in range(len(solved)):
        longest = max(longest, starts[row + 1] - starts[row])
    a, b = np.empty(longest, np.float32), np.empty(longest, np.float32)
    last = starts[-1] - 1
    for row in range(len(solved)):
        first, length = starts[row], starts[row + 1] - starts[row]
        most_a = most_b = np.float32(0)
        for i in range(length):
            a[i], b[i] = _coefficients(boosts, weights, first + i)
            most_a, most_b = max(most_a, a[i]), max(most_b, b[i])
        if most_b < _UNDERFLOW:
            store(solved, row, zero(solved))
            continue
        if most_a > _STIFF:
            failed[row] = True
            failures += 1
            continue

        # Recency can make every b tiny, so solve for x / most_b.
        shrink = np.float32(1) / most_b
        diagonal: Any = ridges[row] + load(spectrum, 0)
        inverse: Any = 1 / diagonal
        x: Any = shrink * load(solved, row)
        bound = np.float32(_TOLERANCE**2 * (least_eigenvalue + ridges[row]))
        budget, settled = steps or _MOST_STEPS, False
        # Rounding makes the running residual drift, so an exact solve ends only on a fresh one.
        for _ in range(4):
            residual: Any = zero(solved) - diagonal * x
            for i in range(length):
                prefetch(fixed, columns[min(first + i + _AHEAD, last)])
                y = load(fixed, columns[first + i])
                residual = residual + (shrink * b[i] - a[i] * dot(y, x)) * y
            direction = inverse * residual
            size = dot(residual, direction)
            # The matrix is at least D, so ‖error‖² ≤ size / min(D).
            settled = bound * dot(x, x) >= max(size, _UNDERFLOW)
            if settled or not size > _UNDERFLOW:
                break
            while budget:
                budget -= 1
                product = diagonal * direction
                for i in range(length):
                    if length > 256:  # longer rows have left the nearest cache
                        prefetch(fixed, columns[min(first + i + _AHEAD, last)])
                    y = load(fixed, columns[first + i])
                    product = product + (a[i] * dot(y, direction)) * y
                stride = size / dot(direction, product)
                x = x + stride * direction
                residual = residual - stride * product
                preconditioned = inverse * residual
                previous, size = size, dot(residual, preconditioned)
                if not size > np.float32(0.5) * bound * dot(x, x) + _UNDERFLOW:
                    break
                direction = preconditioned + (size / previous) * direction
            if steps:
                break

        if steps:
            x = relaxation * x + ((1 - relaxation) * shrink) * load(solved, row)
            settled = math.isfinite(dot(x, x))
            if dot(x, x) < _NEGLIGIBLE:
                x = zero(solved)
        if not settled:
            failed[row] = True
            failures += 1
        store(solved, row, most_b * x)
    return failures


@kernel
def _givens(
    starts: NDArray,
    columns: NDArray,
    boosts: NDArray,
    weights: NDArray,
    ridges: NDArray,
    fixed: NDArray,
    spectrum: NDArray,
    solved: NDArray,
    wanted: NDArray,
) -> None:
    """Solve the `wanted` rows by QR in float64, which holds however far apart the confidences are."""
    width = fixed.shape[1]
    triangle, equation = np.empty((width, width + 1)), np.empty(width + 1)  # the last column is the right-hand side
    for row in range(len(solved)):
        if not wanted[row]:
            continue
        triangle[:] = 0
        for j in range(width):
            triangle[j, j] = math.sqrt(spectrum[j] + ridges[row])
        for at in range(starts[row], starts[row + 1]):
            weight, boost = float(weights[at]) if len(weights) else 1.0, np.float64(boosts[at])
            root = math.sqrt(weight * abs(boost))
            if root == 0 or not fixed[columns[at]].any():
                continue
            for j in range(width):
                equation[j] = root * fixed[columns[at], j]
            equation[width] = root * (1 + 1 / boost) if boost > 0 else 0
            for j in range(width):
                radius = math.sqrt(triangle[j, j] ** 2 + equation[j] ** 2)
                cos, sin = triangle[j, j] / radius, equation[j] / radius
                upper, lower = triangle[j, j:], equation[j:]
                for i in range(len(upper)):
                    upper[i], lower[i] = cos * upper[i] + sin * lower[i], cos * lower[i] - sin * upper[i]
        for j in range(width - 1, -1, -1):
            total = triangle[j, width]
            for i in range(j + 1, width):
                total -= triangle[j, i] * equation[i]
            solved[row, j] = equation[j] = total / triangle[j, j]
