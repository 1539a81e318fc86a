"""The signal `likeness`: the cosine between an item's factor and those of the items that the user has liked."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.simd import as_rows, dot, load, zero
from streamrec.history.entry import LIKE
from streamrec.history.observations import LOOKBACK
from streamrec.signals.protocol import Batch, Candidates, Input, Signal

_NEAR = 5  # of the latest likes


class Likeness(Signal):
    name, needs = "likeness", "fold_in"
    item_inputs = Input("last", 0.5), Input("nearest", 0.5), Input("latest", 0.5), Input("all", 0.5)
    user_inputs = (Input("focus", 0.5),)  # how alike the latest likes are

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        model = batch.factors.row_of_key, as_rows(batch.factors.directions)
        return _of_items(*batch.histories.arrays, batch.latest, *model, shortlist.starts, shortlist.items)

    def describe_users(self, batch: Batch) -> NDArray[np.float32]:
        return _focus(batch.latest, batch.factors.row_of_key, as_rows(batch.factors.directions))[None]

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        entries, factors = batch.histories.row(0), batch.factors
        ours, theirs = (factors.directions[factors.rows_of(keys)] for keys in (items, entries["item"]))
        weights = (entries["opinion"] == LIKE) * (batch.closeness[batch.histories.starts[0] :][: len(entries)] + 0.02)
        return np.maximum(ours @ theirs.T, 0).astype(np.float64) * weights


@kernel
def _row(row_of_key: NDArray, directions: NDArray, item: int) -> int:
    """The last row, of zeros, stands for any item that the model lacks."""
    return row_of_key[item] if 0 <= item < len(row_of_key) and row_of_key[item] >= 0 else len(directions) - 1


@kernel
def _of_items(
    history_starts: NDArray,
    entries: NDArray,
    latest: NDArray,
    row_of_key: NDArray,
    directions: NDArray,
    starts: NDArray,
    items: NDArray,
) -> NDArray:
    out, near = np.zeros((4, len(items)), np.float32), np.empty(_NEAR, directions.dtype)
    for user in range(len(latest)):
        lately = ever = zero(directions)
        for step in range(LOOKBACK):
            row = _row(row_of_key, directions, latest[user, step])
            lately = lately + 0.75**step * load(directions, row)
            if step < _NEAR:
                near[step] = directions[row]
        for entry in entries[history_starts[user] : history_starts[user + 1]]:
            ever = ever + entry["opinion"] * load(directions, _row(row_of_key, directions, entry["item"]))
        lately, ever = 1 / np.sqrt(dot(lately, lately) + 1e-9) * lately, 1 / np.sqrt(dot(ever, ever) + 1e-9) * ever
        for at in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            own, nearest = load(directions, _row(row_of_key, directions, items[at])), np.float32(0)
            for step in range(1, _NEAR):
                nearest = max(nearest, dot(own, load(near, step)))
            out[0, at], out[1, at], out[2, at], out[3, at] = (
                dot(own, load(near, 0)),
                nearest,
                dot(own, lately),
                dot(own, ever),
            )
    return out


@kernel
def _focus(latest: NDArray, row_of_key: NDArray, directions: NDArray) -> NDArray:
    focus = np.zeros(len(latest), np.float32)
    for user in range(len(latest)):
        last = load(directions, _row(row_of_key, directions, latest[user, 0]))
        for step in range(1, 4):
            focus[user] += 0.5**step * dot(last, load(directions, _row(row_of_key, directions, latest[user, step])))
    return focus
