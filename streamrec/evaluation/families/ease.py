"""EASE (Steck 2019): ridge regression of each item on all the others, in closed form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse import csr_array

from streamrec.evaluation.families.data import Interactions
from streamrec.evaluation.families.gram import gram


@dataclass(frozen=True, eq=False)
class DenseWeights:
    """Dense item-to-item weights among the `kept` items. Every other item scores zero."""

    likes: csr_array
    kept: NDArray[np.int64]
    weights: NDArray[np.float32]  # (from kept item, to kept item)

    def scores(self, users: NDArray) -> NDArray[np.float32]:
        scores = np.zeros((len(users), self.likes.shape[1]), np.float32)
        scores[:, self.kept] = self.likes[users][:, self.kept] @ self.weights
        return scores


def fit(data: Interactions, regularization: float) -> DenseWeights:
    """Solve for the weights in place: with P = (AᵀA + λI)⁻¹, Bᵢⱼ = −Pᵢⱼ/Pⱼⱼ and the diagonal is zero.

    Raises LinAlgError if AᵀA + λI is not positive definite.
    """
    kept, table = gram(data)
    np.fill_diagonal(table, table.diagonal() + regularization)
    cholesky, failed = lapack.spotrf(table.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the regularised Gram matrix is not positive definite")
    table = lapack.spotri(cholesky, overwrite_c=True)[0].T
    for row in range(len(kept)):  # LAPACK fills one triangle
        table[row, row + 1 :] = table[row + 1 :, row]
    table /= -table.diagonal()
    np.fill_diagonal(table, 0)
    return DenseWeights(data.likes, kept, table)
