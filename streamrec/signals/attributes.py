"""The signal `attributes`: how much of what the user likes shares an item's artist, category or title words."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.catalog.attributes import Attribute
from streamrec.catalog.catalog import Catalog
from streamrec.history.entry import LIKE
from streamrec.history.histories import Histories
from streamrec.history.observations import latest_likes
from streamrec.signals.protocol import Batch, Candidates, Column, Input, Proposals, Signal

TITLE = "title"  # stands for the words of titles, since no attribute has this name
MOST_ATTRIBUTES = 4
_MOST_VALUES = 32  # of one item
_PROPOSED, _PER_VALUE = 60, 100  # about how many items each attribute proposes; the most that are kept for a value
_LEAST_GAIN = 0.02  # nats
_LATELY = 0.7  # the share of a user's taste that their latest likes stand for
_INPUTS = (
    Input("last", 0.1),
    Input("lately", 0.02),
    Input("ever", 0.005),
    Input("lately_lift", 1),
    Input("ever_lift", 1),
)
_INPUT_COUNT = len(_INPUTS)
_LAST, _LATEST, _EVER, _LIKES = range(4)  # the columns of `_taste`


class Values(NamedTuple):
    """The values of the chosen attributes. Item i has `values[starts[i]:starts[i + 1]]`."""

    starts: NDArray[np.int64]
    values: NDArray[np.int32]
    attribute: NDArray[np.int32]  # for each value, its attribute's position


class Leaders(NamedTuple):
    """Value v's most liked items are `items[starts[v]:stops[v]]`."""

    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    items: NDArray[np.int32]
    shares: NDArray[np.float32]  # for each of `items`, of its value's likes
    mass: NDArray[np.float32]  # for each value, its share of all likes


class Attributes(Signal):
    name, columns = "attributes", (Column("attributes", softness=0.01),)
    item_inputs = tuple(each._replace(name=f"{at}.{each.name}") for at in range(MOST_ATTRIBUTES) for each in _INPUTS)
    user_inputs = tuple(Input(f"{at}.focus", 0.2) for at in range(MOST_ATTRIBUTES))

    def candidates(self, batch: Batch) -> Proposals | None:
        if (tables := _tables(batch)) is None:
            return None
        starts, items, votes = _propose(*batch.histories.arrays, batch.closeness, *tables)
        return Proposals(starts[:-1], starts[1:], items, len(items), votes)

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return np.minimum(candidates.votes, 1)[None]

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        out = np.zeros((len(batch.attributes) * len(_INPUTS), len(shortlist.items)), np.float32)
        if tables := _tables(batch):
            _of_items(*batch.histories.arrays, batch.closeness, *tables, shortlist.starts, shortlist.items, out)
        return out

    def describe_users(self, batch: Batch) -> NDArray[np.float32]:
        """How much of what they liked lately shares the values of their latest like."""
        return self.describe_items(batch, batch.last_liked)[1 :: len(_INPUTS)]

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        entries, terms = batch.histories.row(0), Signal.explain(self, batch, items)
        if tables := _tables(batch):
            (starts, values, _), rarity = tables[0], -np.log(tables[1].mass.clip(1e-9, 0.99))
            theirs = [values[slice(*starts.take([key, key + 1], mode="clip"))].tolist() for key in entries["item"]]
            for row, key in zip(terms, items, strict=True):
                own = set(values[slice(*starts.take([key, key + 1], mode="clip"))].tolist())
                row[:] = [sum(rarity[value] for value in own.intersection(other)) for other in theirs]
        closeness = batch.closeness[batch.histories.starts[0] :][: len(entries)]
        return terms * (entries["opinion"] == LIKE) * (closeness + 0.02)


def telling_attributes(histories: Histories, catalog: Catalog) -> tuple[str, ...]:
    """The names of the few attributes whose values a user's latest likes share most, beyond chance."""
    if not catalog.size:
        return ()
    latest = latest_likes(histories)[-50_000:]
    pairs = np.concatenate([latest[:, [at, at + 3]] for at in range(5)])
    pairs = pairs[((pairs >= 0) & (pairs < catalog.size)).all(axis=1)]
    gains = {}
    for name in [*(name for name, column in catalog.columns.items() if not column.has_numbers), TITLE]:
        matrix = catalog.values_matrix([_column(catalog, name)])[0]
        ours, theirs = matrix[pairs[:, 0]], matrix[pairs[:, 1]]
        shared, shuffled = (
            (np.count_nonzero(ours.multiply(other).sum(axis=1)) + 1) / (len(pairs) + 2)
            for other in (theirs, theirs[np.random.default_rng(0).permutation(len(pairs))])
        )
        gains[name] = shared * np.log(shared / shuffled) - shared + shuffled if shared > shuffled else 0
    best = sorted(gains, key=lambda name: -gains[name])[:MOST_ATTRIBUTES]
    return tuple(sorted(name for name in best if gains[name] > _LEAST_GAIN))


def _column(catalog: Catalog, name: str) -> Attribute:
    return catalog.title_words if name == TITLE else catalog.attribute(name)


def _tables(batch: Batch) -> tuple[Values, Leaders] | None:
    catalog, trend, columns = batch.catalog, batch.trend, [_column(batch.catalog, name) for name in batch.attributes]
    if not any(len(column.keys) for column in columns):
        return None

    def values() -> Values:
        matrix, attribute = catalog.values_matrix(columns)
        return Values(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), attribute.astype(np.int32))

    def leaders() -> Leaders:
        likes = np.exp2(np.maximum(trend.log_counts[1:], -30)).sum(axis=0)
        order = np.flatnonzero(likes > 0.5)
        return Leaders(*_lead(order[np.argsort(-likes[order], kind="stable")], likes, found))

    found = catalog.memo.get("values", columns, values)
    return found, catalog.memo.get("leaders", [trend, *columns], leaders)


@kernel
def _span(starts: NDArray, item: int) -> tuple[int, int]:
    """Where an item's values begin and end."""
    begin = starts[min(item, len(starts) - 1)]
    return begin, min(starts[min(item + 1, len(starts) - 1)], begin + _MOST_VALUES)


@kernel
def _lead(order: NDArray, likes: NDArray, table: Values) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray]:
    value_starts, values, attribute = table
    mass, sizes = np.zeros(len(attribute), np.float32), np.zeros(len(attribute), np.int64)
    for item in order:
        for place in range(*_span(value_starts, item)):
            value = values[place]
            mass[value], sizes[value] = mass[value] + likes[item], min(sizes[value] + 1, _PER_VALUE)
    starts = np.cumsum(sizes) - sizes
    stops, items, shares = starts.copy(), np.empty(sizes.sum(), np.int32), np.empty(sizes.sum(), np.float32)
    for item in order:
        for place in range(*_span(value_starts, item)):
            value = values[place]
            if stops[value] - starts[value] < _PER_VALUE:
                items[stops[value]], shares[stops[value]] = item, likes[item] / mass[value]
                stops[value] += 1
    return starts, stops, items, shares, (mass + np.float32(1)) / np.float32(likes.sum() + 1)


@kernel
def _taste(own: NDArray, closeness: NDArray, table: Values, sums: NDArray, met: NDArray) -> int:
    """Fill `sums`, (values, 4), and list the values met, whose number is returned.

    A value's row has its share of the last basket, of the latest likes and of all likes, and its number of likes.
    """
    value_starts, values, _ = table
    last = lately = ever = 1e-9
    for at, entry in enumerate(own):
        if entry["opinion"] == LIKE:
            last, lately, ever = last + (closeness[at] == 1), lately + closeness[at], ever + 1
    count = 0
    for at, entry in enumerate(own):
        if entry["opinion"] == LIKE:
            in_last, in_latest = np.float32((closeness[at] == 1) / last), np.float32(closeness[at] / lately)
            for place in range(*_span(value_starts, entry["item"])):
                value = values[place]
                met[count] = value
                count += sums[value, _LIKES] == 0
                sums[value, _LAST] += in_last
                sums[value, _LATEST] += in_latest
                sums[value, _EVER] += np.float32(1 / ever)
                sums[value, _LIKES] += 1
    return count


@kernel
def _propose(
    starts: NDArray, entries: NDArray, closeness: NDArray, table: Values, leaders: Leaders
) -> tuple[NDArray, NDArray, NDArray]:
    """A value proposes items in proportion to its share of the user's taste. A vote is that share times the item's."""
    sums, met = np.zeros((len(table.attribute), 4), np.float32), np.empty(len(table.attribute) + 1, np.int32)
    ends, filled = np.zeros(len(starts), np.int64), 0
    items, votes = np.empty(4096, np.int32), np.empty(4096, np.float32)
    for user in range(len(starts) - 1):
        own = slice(starts[user], starts[user + 1])
        for value in met[: _taste(entries[own], closeness[own], table, sums, met)]:
            share = _LATELY * sums[value, _LATEST] + (1 - _LATELY) * sums[value, _EVER]
            wanted = round(share * _PROPOSED)
            if wanted > 0:
                if filled + _PER_VALUE > len(items):
                    items, votes = np.concatenate((items, items)), np.concatenate((votes, votes))
                first = leaders.starts[value]  # those that the user has had may lead
                for at in range(
                    first, min(leaders.stops[value], first + wanted + min(int(sums[value, _LIKES]), wanted))
                ):
                    items[filled], votes[filled] = leaders.items[at], share * leaders.shares[at]
                    filled += 1
            sums[value, _LAST] = sums[value, _LATEST] = sums[value, _EVER] = sums[value, _LIKES] = 0
        ends[user + 1] = filled
    return ends, items[:filled], votes[:filled]


@kernel
def _of_items(
    history_starts: NDArray,
    entries: NDArray,
    closeness: NDArray,
    table: Values,
    leaders: Leaders,
    starts: NDArray,
    items: NDArray,
    out: NDArray,
) -> None:
    sums, met = np.zeros((len(table.attribute), 4), np.float32), np.empty(len(table.attribute) + 1, np.int32)
    value_starts, values, attribute = table
    for user in range(len(starts) - 1):
        own = slice(history_starts[user], history_starts[user + 1])
        count = _taste(entries[own], closeness[own], table, sums, met)
        for at in range(starts[user], starts[user + 1]):
            for place in range(*_span(value_starts, items[at])):
                value = values[place]
                if sums[value, _LIKES]:
                    row = _INPUT_COUNT * attribute[value]
                    for column in range(3):
                        out[row + column, at] += sums[value, column]
                    out[row + 3, at] += sums[value, _LATEST] / leaders.mass[value]
                    out[row + 4, at] += sums[value, _EVER] / leaders.mass[value]
        for value in met[:count]:
            sums[value, _LAST] = sums[value, _LATEST] = sums[value, _EVER] = sums[value, _LIKES] = 0
