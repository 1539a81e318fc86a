"""Similarity between the rows of a sparse matrix, one row at a time, so that no n × n table is ever held."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.arrays.jit import in_chunks, kernel
from streamrec.evaluation.families.data import arrays

Similarity = Literal["cosine", "jaccard", "pearson"]


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A sparse matrix, indexed for finding the rows most similar to a given row."""

    rows: csr_array
    columns: csr_array  # the transpose
    offsets: NDArray[np.float64]  # Pearson's Σa/√columns, else zero
    squares: NDArray[np.float64]  # Σa² − offset²
    jaccard: bool

    @classmethod
    def of(cls, matrix: csr_array, similarity: Similarity) -> Self:
        rows = matrix.copy()
        if similarity == "jaccard":
            rows.data[:] = 1
        exact = rows.astype(np.float64)
        offsets = exact.sum(axis=1) / np.sqrt(rows.shape[1]) * (similarity == "pearson")
        return cls(rows, rows.T.tocsr(), offsets, exact.power(2).sum(axis=1) - offsets**2, similarity == "jaccard")

    def nearest(self, rows: NDArray, count: int) -> csr_array:
        """Return (len(rows), all rows): each row's `count` largest positive similarities to rows that overlap it."""
        inputs, rows = self._kernel_inputs(), np.asarray(rows, np.int64)
        found, weights = np.zeros((len(rows), count), np.int32), np.zeros((len(rows), count), np.float32)
        in_chunks(lambda a, b: _nearest(inputs, rows[a:b], found[a:b], weights[a:b]), len(rows), 128)
        starts = np.arange(len(rows) + 1) * count
        matrix = csr_array((weights.ravel(), found.ravel(), starts), shape=(len(rows), self.rows.shape[0]))
        matrix.eliminate_zeros()  # the unused slots
        return matrix

    def average(self, rows: NDArray, columns: NDArray, by_column: csr_array, count: int) -> NDArray[np.float64]:
        """For each (row, column) pair, average that column over the `count` nearest rows that have a value in it.

        `by_column` is (columns, all rows). Values are weighted by similarity. A pair with no such neighbour gives zero.
        """
        order = np.argsort(rows, kind="stable")
        rows, columns = rows[order].astype(np.int64), columns[order].astype(np.int64)
        inputs, values, means = self._kernel_inputs(), arrays(by_column), np.zeros(len(rows))
        in_chunks(lambda a, b: _average(inputs, values, rows[a:b], columns[a:b], count, means[a:b]), len(rows), 2048)
        return means[np.argsort(order)]

    def _kernel_inputs(self) -> tuple:
        return arrays(self.rows), arrays(self.columns), self.offsets, self.squares, self.jaccard


@kernel
def _similarities(inputs: tuple, row: int, similarity: NDArray, visited: NDArray, others: NDArray) -> int:
    """Fill in `similarity` for the rows that overlap `row`, list them in `others`, and count them."""
    (starts, columns, values), (column_starts, column_rows, column_values), offsets, squares, jaccard = inputs
    overlapping = 0
    for entry in range(starts[row], starts[row + 1]):
        for other_entry in range(column_starts[columns[entry]], column_starts[columns[entry] + 1]):
            other = column_rows[other_entry]
            others[overlapping] = other
            overlapping += not visited[other]
            visited[other] = True
            similarity[other] += values[entry] * column_values[other_entry]
    for other in others[:overlapping]:
        visited[other] = False
        product = similarity[other] - offsets[row] * offsets[other]
        scale = squares[row] + squares[other] - product if jaccard else np.sqrt(squares[row] * squares[other])
        similarity[other] = product / scale if other != row and scale > 1e-6 else 0
    return overlapping


@kernel
def replace_smallest(weight: float, key: int, weights: NDArray, keys: NDArray) -> None:
    """Replace the smallest entry of a min-heap."""
    place = 0
    while 2 * place + 1 < len(weights):
        child = 2 * place + 1
        if child + 1 < len(weights) and weights[child + 1] < weights[child]:
            child += 1
        if weights[child] >= weight:
            break
        weights[place], keys[place] = weights[child], keys[child]
        place = child
    weights[place], keys[place] = weight, key


@kernel
def _scratch(size: int) -> tuple[NDArray, NDArray, NDArray]:
    return np.zeros(size, np.float32), np.zeros(size, np.bool_), np.empty(size + 1, np.int32)


@kernel
def _nearest(inputs: tuple, rows: NDArray, found: NDArray, weights: NDArray) -> None:
    similarity, visited, others = _scratch(len(inputs[2]))
    for place, row in enumerate(rows):
        best, keys = weights[place], found[place]
        for other in others[: _similarities(inputs, row, similarity, visited, others)]:
            if similarity[other] > best[0]:
                replace_smallest(similarity[other], other, best, keys)
            similarity[other] = 0


@kernel
def _average(inputs: tuple, by_column: tuple, rows: NDArray, columns: NDArray, count: int, means: NDArray) -> None:
    starts, raters, values = by_column
    similarity, visited, others = _scratch(len(inputs[2]))
    weights, entries = np.empty(count, np.float32), np.zeros(count, np.int64)
    overlapping = 0
    for cell, row in enumerate(rows):
        if cell == 0 or row != rows[cell - 1]:
            similarity[others[:overlapping]] = 0
            overlapping = _similarities(inputs, row, similarity, visited, others)
        weights[:] = 0
        for entry in range(starts[columns[cell]], starts[columns[cell] + 1]):
            if similarity[raters[entry]] > weights[0]:
                replace_smallest(similarity[raters[entry]], entry, weights, entries)
        if weights.sum() > 0:
            means[cell] = (weights * values[entries]).sum() / weights.sum()
