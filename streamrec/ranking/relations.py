"""`similar` and `together`: the candidates and scores of each, from a model and a catalogue."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog.attributes import Attribute
from streamrec.catalog.catalog import Catalog
from streamrec.ranking.model import Model
from streamrec.ranking.related import Neighbours
from streamrec.ranking.rules import NO_KEYS
from streamrec.signals.related.groups import Groups
from streamrec.signals.related.overlap import Overlap
from streamrec.signals.related.pairs import Pairs

type Relation = Callable[[int, Model | None, Catalog], Neighbours]
"""Given an item's key."""

_OVERLAP_SHARE = 0.5
_LEAST_EXPECTED = 0.01  # so that an item in no basket yet can go by its group
_GROUP_WEIGHT = 5.0  # baskets, at the lift of their groups, that are added to two items' own
_COSINE_WEIGHT = 0.5


def similar(item: int, model: Model | None, catalog: Catalog) -> Neighbours:
    """Scored by a weighted mean of the overlap and the cosine of factors, or by the one that the item has."""
    overlap, near = _overlap(catalog.text_columns, model, catalog), model.cosines.nearest(item) if model else NO_KEYS
    if not overlap.knows(item) and catalog.titles.values_of(np.array([item], np.int32)):
        overlap = _overlap([catalog.title_words], model, catalog, "words")
    share = 1.0 if not len(near) else _OVERLAP_SHARE * bool(overlap.knows(item))

    def scores(others: NDArray[np.int32]) -> NDArray[np.floating]:
        return share * overlap.between(item, others) + (1 - share) * _cosines(item, others, model)

    return Neighbours([*overlap.sharing(item), near], scores)


def together(item: int, model: Model | None, catalog: Catalog) -> Neighbours:
    """Scored by how far the baskets that two items share exceed those expected. The cosine orders what is left."""
    if model is None:
        return Neighbours([], np.zeros_like)
    near, pairs = model.cosines.nearest(item), model.pairs
    if pairs is None:
        return Neighbours([near], lambda others: _cosines(item, others, model))
    groups = _groups(pairs, model, catalog)

    def scores(others: NDArray[np.int32]) -> NDArray[np.floating]:
        expected, prior = pairs.expected(item, others), groups.lifts(item, others) if groups else 1.0
        lift = (pairs.observed(item, others) + _GROUP_WEIGHT) / (expected + _GROUP_WEIGHT / prior)
        excess = (lift - 1) * (expected + _LEAST_EXPECTED) ** 0.25  # of equal lifts, the better supported comes first
        if groups:  # or a pasta's list would be all sauces
            excess = np.minimum(excess, excess / np.sqrt(1 + groups.places(others, excess)))
        return np.arcsinh(excess) + _COSINE_WEIGHT * _cosines(item, others, model)

    return Neighbours([pairs.partners_of(item)[0], *(groups.partners_of(item) if groups else []), near], scores)


def prepare(model: Model | None, catalog: Catalog) -> None:
    """Derive all that both need from this model and catalogue, so that no request has to."""
    item = int(model.by_norm[0]) if model else 0
    for relation in similar, together:
        relation(item, model, catalog).scores(np.array([item], np.int32))
    if not _overlap(catalog.text_columns, model, catalog).knows(catalog.titles.keys).all():
        _overlap([catalog.title_words], model, catalog, "words")


def _cosines(item: int, others: NDArray[np.int32], model: Model | None) -> NDArray[np.float32]:
    return model.cosines.between(item, others) if model else np.zeros(len(others), np.float32)


def _overlap(columns: list[Attribute], model: Model | None, catalog: Catalog, name: str = "overlap") -> Overlap:
    def compute() -> Overlap:
        return Overlap.of(catalog.values_matrix(columns)[0], model.by_norm if model else NO_KEYS)

    return catalog.memo.get(name, [model, *columns], compute)


def _groups(pairs: Pairs, model: Model, catalog: Catalog) -> Groups | None:
    return catalog.memo.get("groups", [model, *catalog.text_columns], lambda: Groups.best(pairs, catalog.text_columns))
