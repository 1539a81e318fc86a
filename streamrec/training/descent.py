"""Fitting the network by Adam, on the likelihood of the liked items under a softmax over each shortlist."""

import math

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.simd import as_rows, load, store, where_positive, zero, zero_rows
from streamrec.ranking.network import HIDDEN, Described, Inputs, Network, forward, user_term

_LISTS_PER_STEP = 32
_RATE, _DECAY = 0.015, 0.2
_LEAST_VARIED = 20  # values; an input that is constant but for fewer is left out


class Descent:
    """A network being fitted. It works on standardised inputs, and `network` converts its weights back."""

    def __init__(self, described: Described, liked: NDArray[np.bool_], inputs: Inputs, seed: int) -> None:
        """`liked` marks at least one candidate of every list. `described` is overwritten, since it is large."""
        (self._starts, items, users), self._liked = described, liked
        self._random, self._steps = np.random.default_rng(seed), 0
        self._items, item_names = _varied(items, inputs.item_names)
        self._users, user_names = _varied(users, inputs.user_names)
        self._inputs = Inputs(item_names, user_names, self._items[1:].max(axis=1))
        self._user_range = np.stack([self._users.min(axis=1), self._users.max(axis=1)])
        self._user_range[:, 0] = -np.inf, np.inf
        # Within a list, only the distance from the best score says anything.
        self._items[0] -= np.repeat(self._users[0], np.diff(self._starts))
        self._item_scaling, self._user_scaling = _standardise(self._items), _standardise(self._users)

        # One matrix holds all: item weights, user weights, the bias, the output, and then the linear weights.
        layer = len(self._items) + len(self._users)
        self._state = [zero_rows(layer + 2 + math.ceil(len(self._items) / HIDDEN), HIDDEN) for _ in range(4)]
        self._state[0][:layer] = self._random.normal(0, layer**-0.5, (layer, HIDDEN))
        self._state[0][layer + 1] = self._random.normal(0, 0.02, HIDDEN)

    def run(self, lists: NDArray[np.intp], passes: float, rate: float = 1.0) -> None:
        """Go through these lists in random order, at a share `rate` of the full learning rate that falls to 0."""
        order = np.concatenate([self._random.permutation(lists) for _ in range(math.ceil(passes))])
        order = order[: round(passes * len(lists))]
        units, mean_likes = zero_rows(np.diff(self._starts).max(), HIDDEN), self._liked.sum() / (len(self._starts) - 1)
        data = self._starts, self._items, self._users, self._liked, self._item_scaling[1, 0]
        flat, rows = [each.reshape(-1) for each in self._state], map(as_rows, (*self._state[:2], units))
        self._steps = _descend(order, *data, *flat, *rows, self._steps, _RATE * rate, _DECAY, 1 / mean_likes)

    def scores(self, first: int) -> NDArray[np.float32]:
        """The network's, for the candidates from list `first` on."""
        network = self._standardised()
        return network.scores(Described(self._starts[first:], self._items, self._users[:, first:]))[
            self._starts[first] :
        ]

    def network(self) -> Network:
        """The network as it stands, for inputs that are not standardised."""
        network, (item_mean, item_spread), (user_mean, user_spread) = (
            self._standardised(),
            self._item_scaling,
            self._user_scaling,
        )
        item_weights, user_weights = (
            network.item_weights / item_spread[:, None],
            network.user_weights / user_spread[:, None],
        )
        bias = network.bias - item_mean @ item_weights - user_mean @ user_weights
        user_weights[0] -= item_weights[0]
        return Network(
            self._inputs,
            network.linear / item_spread,
            item_weights,
            user_weights,
            bias,
            network.output,
            self._user_range,
        )

    def _standardised(self) -> Network:
        items, weights = len(self._items), self._state[0].copy()
        bias = items + len(self._users)
        linear = weights[bias + 2 :].reshape(-1)[:items]
        linear[0] += self._item_scaling[1, 0]  # the blend's own score, to which the rest is added
        any_value = np.array([[-np.inf], [np.inf]], np.float32)
        return Network(
            self._inputs, linear, weights[:items], weights[items:bias], weights[bias], weights[bias + 1], any_value
        )


def _varied(values: NDArray[np.float32], names: tuple[str, ...]) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """Row 0 and the rows that are not nearly constant, moved up in place, with the names of the latter."""
    kept: list[str] = []
    for name, row in zip(names, values[1:], strict=True):
        if np.count_nonzero(np.abs(row - row[0]) > 1e-3) >= _LEAST_VARIED:
            kept.append(name)
            values[len(kept)] = row
    return values[: 1 + len(kept)], tuple(kept)


def _standardise(inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """In place. Returns (2, rows): each row's mean and spread."""
    scaling = np.empty((2, len(inputs)), np.float32)
    for at, row in enumerate(inputs):
        scaling[0, at] = row.mean()
        row -= scaling[0, at]
        # An input that is nearly always 0 would otherwise take huge values.
        scaling[1, at] = max(np.sqrt(row @ row / len(row)), row.max() / 8, -row.min() / 8, 0.05)
        row /= scaling[1, at]
    return scaling


@kernel
def _descend(
    order: NDArray,
    starts: NDArray,
    items: NDArray,
    users: NDArray,
    liked: NDArray,
    blend_spread: float,
    weights: NDArray,
    slopes: NDArray,
    momentum: NDArray,
    variance: NDArray,
    weight_rows: NDArray,
    slope_rows: NDArray,
    units: NDArray,
    steps: int,
    rate: float,
    decay: float,
    like_weight: float,
) -> int:
    """Returns the number of steps taken so far. The two `_rows` are views of `weights` and `slopes`."""
    count, bias = len(items), len(items) + len(users)
    linear = slice((bias + 2) * HIDDEN, (bias + 2) * HIDDEN + count)
    room = np.empty(len(units), np.float32)
    for done, user in enumerate(order, 1):
        first, stop, output = starts[user], starts[user + 1], load(weight_rows, bias + 1)
        term, surplus = user_term(users, user, weight_rows[bias:], weight_rows[count:bias]), room[: stop - first]
        forward(items, first, term, weights[linear], weight_rows[:count], output, units, surplus)
        _to_surplus(surplus, items[0, first:stop], blend_spread, liked[first:stop], like_weight)

        of_term = of_output = zero(units)
        for at in range(len(surplus)):
            of_output = of_output + surplus[at] * load(units, at)
            store(units, at, where_positive(load(units, at), surplus[at] * output))
            of_term = of_term + load(units, at)
        store(slope_rows, bias, load(slope_rows, bias) + of_term)
        store(slope_rows, bias + 1, load(slope_rows, bias + 1) + of_output)
        for row in range(len(users)):
            store(slope_rows, count + row, load(slope_rows, count + row) + users[row, user] * of_term)
        _add_item_slopes(items, first, surplus, units, slope_rows, slopes[linear])

        if done % _LISTS_PER_STEP == 0:
            steps += 1
            _step(weights, slopes, momentum, variance, steps, rate * (1 - done / len(order)), decay)
    return steps


@kernel
def _to_surplus(scores: NDArray, blend: NDArray, spread: float, liked: NDArray, like_weight: float) -> None:
    """Overwrite the network's corrections with the loss's slope in each: expected likes, less the real ones."""
    best, total, likes = np.float32(-np.inf), np.float32(0), 0
    for at in range(len(scores)):
        scores[at] += blend[at] * spread
        best, likes = max(best, scores[at]), likes + liked[at]
    for at in range(len(scores)):
        scores[at] = np.exp(max(scores[at] - best, np.float32(-30)))
        total += scores[at]
    for at in range(len(scores)):
        scores[at] = like_weight * (likes * scores[at] / total - liked[at])


@kernel
def _add_item_slopes(
    items: NDArray, first: int, surplus: NDArray, units: NDArray, rows: NDArray, linear: NDArray
) -> None:
    for row in range(0, len(items), 2):  # as in `forward`
        other = min(row + 1, len(items) - 1)
        a, b = load(rows, row), load(rows, other)
        for at in range(np.uint64(len(surplus))):
            slope, column = load(units, at), np.uint64(first) + at
            a, b = a + items[np.uint64(row), column] * slope, b + items[np.uint64(other), column] * slope
        store(rows, row, a)
        store(rows, other, b)
    for row in range(len(items)):
        total = np.float32(0)
        for at in range(np.uint64(len(surplus))):
            total += surplus[at] * items[row, np.uint64(first) + at]
        linear[row] += total


@kernel
def _step(
    weights: NDArray, slopes: NDArray, momentum: NDArray, variance: NDArray, step: int, rate: float, decay: float
) -> None:
    """AdamW (Loshchilov and Hutter 2019), which also clears `slopes`."""
    size, kept = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)), np.float32(1 - rate * decay)
    for at in range(np.uint64(len(weights))):
        slope, slopes[at] = slopes[at] + np.float32(1e-12), 0  # never 0, since denormal numbers are slow
        momentum[at] += np.float32(0.1) * (slope - momentum[at])
        variance[at] += np.float32(0.01) * (slope * slope - variance[at])
        weights[at] = weights[at] * kept - size * momentum[at] / (np.sqrt(variance[at]) + np.float32(1e-3))
