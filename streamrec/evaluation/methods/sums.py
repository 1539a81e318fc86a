"""Summing weighted spans of items, and keeping each row's greatest sums. Every counting baseline comes down to this."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks, kernel, read_only
from streamrec.arrays.ragged import Ragged
from streamrec.evaluation.families.neighbours import replace_smallest

_ROWS_PER_TASK = 500
_LEAST_TERM = np.float32(1e-30)  # so that a sum of 0 marks an item that no span holds


class Spans(NamedTuple):
    """Row r has the spans from `starts[r]` to `starts[r + 1]`.

    Span s adds `weights[s] * values[at]` to the item `items[at]`, for each `at` from `firsts[s]` to before `stops[s]`.
    """

    starts: NDArray[np.int64]
    firsts: NDArray[np.int64]
    stops: NDArray[np.int64]
    weights: NDArray[np.float32]
    items: NDArray[np.int32]
    values: NDArray[np.float32]


def greatest_sums(
    spans: Spans, scale: NDArray[np.float32], most: int, excluded: Ragged, only: Ragged | None = None
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Item keys and their sums times `scale`, (rows, `most`) each, in no order and padded with -1 and 0.

    `scale` is by item key, and 0 leaves an item out. `excluded` and `only` have a row of item keys for each row.
    """
    rows = len(spans.starts) - 1
    items, sums = np.full((rows, most), -1, np.int32), np.zeros((rows, most), np.float32)
    given = *(read_only(np.asarray(each)) for each in (*spans, scale)), *excluded.arrays, *(only or excluded).arrays
    in_chunks(lambda start, stop: _sum(*given, only is not None, start, stop, items, sums), rows, _ROWS_PER_TASK)
    return items, sums


@kernel
def _sum(
    starts: NDArray,
    firsts: NDArray,
    stops: NDArray,
    weights: NDArray,
    items: NDArray,
    values: NDArray,
    scale: NDArray,
    excluded_starts: NDArray,
    excluded: NDArray,
    only_starts: NDArray,
    only: NDArray,
    restricted: bool,
    start: int,
    stop: int,
    best_items: NDArray,
    best_sums: NDArray,
) -> None:
    sums, touched = np.zeros(len(scale), np.float32), np.empty(len(scale) + 1, np.uint32)
    for row in range(start, stop):
        count = np.uint64(0)
        for span in range(starts[row], starts[row + 1]):
            weight = weights[span]
            for at in range(np.uint64(firsts[span]), np.uint64(stops[span])):
                item = np.uint32(items[at])
                touched[count] = item
                count += np.uint64(sums[item] == 0)
                sums[item] += max(weight * values[at], _LEAST_TERM)
        for at in range(excluded_starts[row], excluded_starts[row + 1]):
            sums[excluded[at]] = 0

        heap, keys = best_sums[row], best_items[row]
        if restricted:
            for key in only[only_starts[row] : only_starts[row + 1]]:
                if sums[key] * scale[key] > heap[0]:
                    replace_smallest(sums[key] * scale[key], key, heap, keys)
            sums[touched[:count]] = 0
            continue
        least = np.float32(0)
        for item in touched[:count]:
            total, sums[item] = sums[item] * scale[item], 0
            if total > least:
                replace_smallest(total, np.int32(item), heap, keys)
                least = heap[0]
