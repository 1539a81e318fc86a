"""Changes of basis, which leave every score as it is."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from streamrec.arrays.jit import in_chunks

_BLOCK = 4096  # fixed, so that rounding does not depend on the number of cores


_libraries = cache(ThreadpoolController)  # finding them takes milliseconds


def serial_blas() -> AbstractContextManager:
    """BLAS's own threads fight the kernels' for cores, and make rounding depend on how many there are."""
    return _libraries().limit(limits=1, user_api="blas")


def gram_of(matrix: NDArray[np.float32]) -> NDArray[np.float64]:
    """MᵀM in float64: (d, d) for a matrix of (rows, d)."""
    total = np.zeros((matrix.shape[1], matrix.shape[1]))
    for start in range(0, len(matrix), _BLOCK):
        block = matrix[start : start + _BLOCK].astype(np.float64)
        total += block.T @ block
    return total


def eigenbasis(gram: NDArray[np.float64], factors: int) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Eigenvalues, greatest first, and the rotation. Columns past `factors` are padding, and are left alone."""
    values, vectors = np.linalg.eigh(gram[:factors, :factors])
    spectrum, rotation = np.zeros(len(gram), np.float32), np.eye(len(gram))
    # Smaller eigenvalues are lost in float32's rounding, and one guessed too low makes training diverge at a tiny λ.
    spectrum[:factors] = np.maximum(values[::-1], 2e-6 * values[-1])
    rotation[:factors, :factors] = vectors[:, ::-1]
    return spectrum, rotation


def balancing(gram: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    """The T for which Y·T and X·T⁻ᵀ, which give the same scores as Y and X, have the least squared norm in all.

    `gram` is YᵀY, and `other` the diagonal of a diagonal XᵀX. The floors keep T tame where either lacks full rank.
    """
    root = np.sqrt(other + 1e-5 * other.sum() + 1e-30)
    floored = gram + (1e-5 * gram.trace() + 1e-30) * np.eye(len(gram))
    values, vectors = np.linalg.eigh(root[:, None] * floored * root)
    return root[:, None] * vectors / values**0.25


def transform(matrix: NDArray[np.float32], by: NDArray) -> None:
    """`matrix @= by` in the precision of `by`, with no copy of the whole."""

    def work(start: int, stop: int) -> None:
        matrix[start:stop] = matrix[start:stop] @ by

    in_chunks(work, len(matrix), _BLOCK)
