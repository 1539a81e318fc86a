"""The learned scorer: a network with one hidden layer, which corrects the blend's scores of a shortlist."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.simd import as_rows, dot, load, store, where_positive, zero_rows
from streamrec.errors import StreamrecError
from streamrec.signals.protocol import Batch, Candidates, Input, Signal
from streamrec.signals.registry import SIGNALS

HIDDEN = 32
_ONE = 127 << 23  # the bits of float32 1


class Described(NamedTuple):
    """What the network reads of some shortlists. Every input but the first of each kind is `_compress`ed."""

    starts: NDArray[np.int64]  # user u's candidates are those from starts[u] to starts[u + 1]
    items: NDArray[np.float32]  # (1 + item inputs, candidates). Row 0 is the blend's score
    users: NDArray[np.float32]  # (1 + user inputs, users). Row 0 is the best of those scores


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some of the signals' inputs, by name, in the order in which a network reads them."""

    item_names: tuple[str, ...]
    user_names: tuple[str, ...]
    ceilings: NDArray[np.float32] | None = None  # for each item input, the most that the network was fitted on

    @classmethod
    def offered(cls, signals: Sequence[Signal], batch: Batch) -> Self:
        """All that these signals give rows for, with the model of a `batch` of no users."""
        none = Candidates(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
        items = (_names([s], "item_inputs")[: len(s.describe_items(batch, none))] for s in signals)
        users = (_names([s], "user_inputs")[: len(s.describe_users(batch))] for s in signals)
        return cls(tuple(chain(*items)), tuple(chain(*users)))

    def describe(self, batch: Batch, shortlist: Candidates, scores: NDArray[np.float32]) -> Described:
        """`scores` are the blend's. Only signals with an input here are computed."""
        items = np.empty((1 + len(self.item_names), len(scores)), np.float32)
        users = np.empty((1 + len(self.user_names), len(batch.histories)), np.float32)
        items[0], users[0] = scores, _best(shortlist.starts, scores)
        for signal, *rows in self._sources[0]:
            _compress(np.ascontiguousarray(signal.describe_items(batch, shortlist), np.float32), *rows, items)
        for signal, *rows in self._sources[1]:
            _compress(np.ascontiguousarray(signal.describe_users(batch), np.float32), *rows, users)
        if self.ceilings is not None:
            np.minimum(items[1:], self.ceilings[:, None], out=items[1:])
        return Described(shortlist.starts, items, users)

    @cached_property
    def _sources(self) -> list[list[tuple[Signal, NDArray[np.int64], NDArray[np.float32]]]]:
        """For items and for users: each signal, with the row here (or 0) and the 1/ε of each of its inputs."""
        sources = []
        for kind, wanted in ("item_inputs", self.item_names), ("user_inputs", self.user_names):
            if unknown := sorted(set(wanted) - set(_names(SIGNALS, kind))):
                raise StreamrecError(f"it ranks by the input {unknown[0]}, which this streamrec does not have")
            row_of = {name: row for row, name in enumerate(wanted, 1)}
            rows = {signal: np.array([row_of.get(name, 0) for name in _names([signal], kind)]) for signal in SIGNALS}
            sources.append([(s, rows[s], _sharpness(getattr(s, kind))) for s in SIGNALS if rows[s].any()])
        return sources


@dataclass(frozen=True, eq=False)
class Network:
    """score = linear·x + output·(relu(u + xW) − relu(u)), for an item's inputs x and u = bias + the user's inputs·V.

    An item of which nothing is known therefore scores 0.
    """

    inputs: Inputs
    linear: NDArray[np.float32]  # (1 + item inputs,)
    item_weights: NDArray[np.float32]  # W: (1 + item inputs, HIDDEN)
    user_weights: NDArray[np.float32]  # V: (1 + user inputs, HIDDEN)
    bias: NDArray[np.float32]  # (HIDDEN,)
    output: NDArray[np.float32]  # (HIDDEN,)
    user_range: NDArray[np.float32]  # (2, 1 + user inputs): a value outside what it was fitted on counts as the nearest

    def scores(self, described: Described) -> NDArray[np.float32]:
        """One for each candidate."""
        starts, items, _ = described
        scores, units = np.empty(items.shape[1], np.float32), zero_rows(np.diff(starts).max(initial=0), HIDDEN)
        rows = map(as_rows, (self._user_terms(described), self.item_weights, self.output[None], units))
        _score_all(starts, items, self.linear, *rows, scores)
        return scores

    def slopes(self, described: Described) -> NDArray[np.float64]:
        """(1 + item inputs, candidates) for one user: the score's mean slope in each input, on the way from 0 to it.

        Times the inputs, these are integrated gradients (Sundararajan et al. 2017), which sum to the score.
        A unit's input moves along a straight line, so its mean slope is its rise over its run.
        """
        items, start = described.items.astype(np.float64), self._user_terms(described)[0].astype(np.float64)
        run = items.T @ self.item_weights
        rise = np.maximum(start + run, 0) - np.maximum(start, 0)
        slopes = np.divide(rise, run, out=np.zeros_like(run) + (start > 0), where=np.abs(run) > 1e-9)
        return self.linear[:, None] + self.item_weights @ (slopes * self.output).T

    def arrays(self) -> dict[str, Any]:
        """The stored form."""
        names = {kind: np.array(getattr(self.inputs, kind), str) for kind in ("item_names", "user_names")}
        if self.inputs.ceilings is not None:
            names["ceilings"] = self.inputs.ceilings
        return names | {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self:
        """The inverse of `arrays`. Raises StreamrecError if they do not fit each other, or name an unknown input."""
        inputs = Inputs(
            tuple(arrays["item_names"].tolist()), tuple(arrays["user_names"].tolist()), arrays.get("ceilings")
        )
        items, users, _ = 1 + len(inputs.item_names), 1 + len(inputs.user_names), inputs._sources
        shapes = (items,), (items, HIDDEN), (users, HIDDEN), (HIDDEN,), (HIDDEN,), (2, users)
        values = [np.array(arrays[field.name], np.float32, order="C") for field in fields(cls)[1:]]
        fits = tuple(value.shape for value in values) == shapes
        fits &= inputs.ceilings is None or inputs.ceilings.shape == (items - 1,)
        if not fits or any(np.isnan(value).any() for value in values):
            raise StreamrecError("the model's network does not fit its inputs")
        return cls(inputs, *values)

    def _user_terms(self, described: Described) -> NDArray[np.float32]:
        terms = zero_rows(described.users.shape[1], HIDDEN)
        rows = map(as_rows, (self.bias[None], self.user_weights, terms))
        _all_user_terms(described.users.clip(*self.user_range[:, :, None]), *rows)
        return terms


def _names(signals: Sequence[Signal], kind: str) -> list[str]:
    return [f"{signal.name}.{each.name}" for signal in signals for each in getattr(signal, kind)]


def _sharpness(inputs: Sequence[Input]) -> NDArray[np.float32]:
    return np.array([1 / each.softness for each in inputs], np.float32)


@kernel
def _best(starts: NDArray, scores: NDArray) -> NDArray:
    best = np.zeros(len(starts) - 1, np.float32)
    for user in range(len(best)):
        if starts[user] < starts[user + 1]:
            best[user] = scores[starts[user] : starts[user + 1]].max()
    return best


@kernel
def _compress(values: NDArray, rows: NDArray, sharpness: NDArray, out: NDArray) -> None:
    """log2(1 + value/ε), straight between powers of two: a float's own bits, and far cheaper than the logarithm."""
    for source in range(len(rows)):
        if rows[source]:
            row, sharp, known = out[rows[source]], sharpness[source], source < len(values)
            for at in range(np.uint64(len(row))):
                row[at] = np.float32(1) + max(values[source, at], np.float32(0)) * sharp if known else np.float32(1)
            bits = row.view(np.int32)
            for at in range(np.uint64(len(row))):
                row[at] = np.float32(np.int32(bits[at] - np.int32(_ONE))) * np.float32(2.0**-23)


@kernel
def user_term(users: NDArray, user: int, bias: NDArray, weights: NDArray) -> Any:
    """The row u of `Network`."""
    term = load(bias, 0)
    for row in range(len(weights)):
        term = term + users[row, user] * load(weights, row)
    return term


@kernel
def _all_user_terms(users: NDArray, bias: NDArray, weights: NDArray, terms: NDArray) -> None:
    for user in range(len(terms)):
        store(terms, user, user_term(users, user, bias, weights))


@kernel
def forward(
    items: NDArray,
    first: int,
    term: Any,
    linear: NDArray,
    weights: NDArray,
    output: Any,
    units: NDArray,
    scores: NDArray,
) -> None:
    """Fill in `scores` and the hidden `units` for one user's candidates, which begin at column `first` of `items`."""
    count = len(scores)
    scores[:] = -dot(where_positive(term, term), output)
    for row in range(len(linear)):
        for at in range(np.uint64(count)):
            scores[at] += linear[row] * items[row, np.uint64(first) + at]
    # Two at a time keep the multipliers busy, and fit the registers. Past the end, the last is worked out again.
    for at in range(0, count, 2):
        other, a, b = min(at + 1, count - 1), term, term
        for row in range(np.uint64(len(weights))):
            weight = load(weights, row)
            a, b = a + items[row, np.uint64(first + at)] * weight, b + items[row, np.uint64(first + other)] * weight
        store(units, at, where_positive(a, a))
        store(units, other, where_positive(b, b))
    for at in range(count):
        scores[at] += dot(load(units, at), output)


@kernel
def _score_all(
    starts: NDArray,
    items: NDArray,
    linear: NDArray,
    terms: NDArray,
    weights: NDArray,
    output: NDArray,
    units: NDArray,
    scores: NDArray,
) -> None:
    for user in range(len(starts) - 1):
        own = scores[starts[user] : starts[user + 1]]
        forward(items, starts[user], load(terms, user), linear, weights, load(output, 0), units, own)
