"""Turning a factor matrix into the eigenbasis of its Gram matrix."""

import numpy as np
from numpy.typing import NDArray

from streamrec.model.jit import in_chunks

_BLOCK = 4096  # fixed, so that rounding does not depend on the number of cores


def gram_of(matrix: NDArray[np.float32]) -> NDArray[np.float64]:
    total = np.zeros((matrix.shape[1], matrix.shape[1]))
    for start in range(0, len(matrix), _BLOCK):
        block = matrix[start : start + _BLOCK].astype(np.float64)
        total += block.T @ block
    return total


def eigenbasis(gram: NDArray[np.float64], factors: int) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Eigenvalues, greatest first, and the rotation. Columns past `factors` are padding, and stay zero."""
    values, vectors = np.linalg.eigh(gram[:factors, :factors])
    spectrum, rotation = np.zeros(len(gram), np.float32), np.zeros_like(gram)
    spectrum[:factors], rotation[:factors, :factors] = np.maximum(values[::-1], 0), vectors[:, ::-1]
    return spectrum, rotation


def transform(matrix: NDArray[np.float32], by: NDArray) -> None:
    """`matrix @= by` in the precision of `by`, with no copy of the whole."""

    def work(start: int, stop: int) -> None:
        matrix[start:stop] = matrix[start:stop] @ by

    in_chunks(work, len(matrix), _BLOCK)
