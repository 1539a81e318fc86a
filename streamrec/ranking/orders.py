"""A slot's items in the order of the trend, which is the same for all users. Short lists are filled from it."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import SECOND
from streamrec.ranking.model import Model
from streamrec.ranking.rules import NO_KEYS, Caps, Rules, by_key
from streamrec.signals.protocol import Proposals
from streamrec.signals.snapshot import Trend

_FEW = 300  # if no more qualify, all are scored
_SPARE = 20


class Orders:
    """Each order holds the distinct items that pass `where`, available or not, and is sorted only when needed."""

    def __init__(self, rules: Rules, model: Model | None, trend: Trend, now: int) -> None:
        self._rules, self._model, self._trend, self._now = rules, model, trend, now

    def scores(self, keys: NDArray[np.int32]) -> NDArray[np.float32]:
        """Those of a trending list: the fast trend, with boosts."""
        strength, boosts = self._trend.strength_of(keys, rows=1)[0], self._rules.boosts
        return strength if boosts is None else strength + by_key(boosts, keys)

    @property
    def leaders(self) -> NDArray[np.int32]:
        """The start of `everything`, which is far cheaper to find, and most often enough."""
        if self._rules.boosts is not None:
            return self.everything
        return self._trend_leaders

    @property
    def _trend_leaders(self) -> NDArray[np.int32]:
        return self._kept("leaders", lambda: self._qualifying(self._trend.leaders))

    @property
    def learnt(self) -> NDArray[np.int32]:
        """As much of `everything` as the trend and the model know."""
        if self._rules.boosts is not None:
            return self.everything
        return self._kept("learnt", lambda: self._qualifying(self._shared("learnt", self._all_learnt)))

    @property
    def everything(self) -> NDArray[np.int32]:
        """What the trend knows, then the model, and then the catalogue, newest first."""

        def compute() -> NDArray[np.int32]:
            keys = self._qualifying(self._shared("everything", self._all_known))
            return keys if self._rules.boosts is None else keys[np.argsort(-self.scores(keys), kind="stable")]

        return self._kept("everything", compute)

    @property
    def places(self) -> NDArray[np.int32]:
        """By item key, its place in `everything`, or that order's length."""

        def compute() -> NDArray[np.int32]:
            order = self.everything
            places = np.full(order.max(initial=0) + 2, len(order), np.int32)
            places[order] = np.arange(len(order))
            return places

        return self._kept("places", compute)

    @cached_property
    def reserves(self) -> list[tuple[NDArray[np.bool_], NDArray[np.int32]]]:
        """For each reserve, `Rules.reserved`, and those items in order."""
        reserves = self._rules.slot.reserve
        second = self._now // SECOND if self._rules.slot.oldest_new_item else 0

        def compute() -> list[tuple[NDArray[np.bool_], NDArray[np.int32]]]:
            masks = [self._rules.reserved(reserve, second * SECOND) for reserve in reserves]
            return [(mask, self.everything[by_key(mask, self.everything)]) for mask in masks]

        return self._kept("reserves", compute, _moment(second)) if reserves else []

    def proposals(self, users: int, scarce: bool = True) -> Iterator[Proposals]:
        """Items that the rules make worth scoring, though no signal may propose them.

        `scarce` is False where enough candidates are known to pass `where`, which saves a pass over all items.
        """
        rules, k = self._rules, self._rules.slot.list_length
        if scarce and rules.qualifies is not None and len(self._trend_leaders) <= _FEW:
            few = len(self.everything) <= _FEW
            yield Proposals.for_all(self.everything[: _FEW * 10], users, _FEW if few else k + _SPARE)
        if (boosts := rules.boosts) is not None:
            favoured = self._kept("favoured", lambda: self.everything[by_key(boosts, self.everything) > 0])
            yield Proposals.for_all(favoured[: _FEW * 10], users, k + _SPARE)
        for reserve, (_, order) in zip(rules.slot.reserve, self.reserves, strict=True):
            yield Proposals.for_all(order[: _FEW * 10], users, reserve.count + 2 * _SPARE)
        if len(rules.pins):
            yield Proposals.for_all(rules.pins[:, 0], users, len(rules.pins))

    def within_caps(self, order: NDArray[np.int32], blocked: NDArray[np.bool_], depth: int) -> NDArray[np.int32]:
        """Without items that no list can reach: those after `depth` others with the same capped values and reserves.

        Where the caps cannot fill a list, this saves looking at every item for every user.
        """
        if not len(self._rules.caps.limits):
            return order
        reserved = [mask for mask, _ in self.reserves]
        groups = self._kept(
            ("groups", len(order)), lambda: _groups(order, self._rules.caps, reserved), order, *reserved
        )
        free = groups[~np.append(blocked, False).take(order[groups["place"]], mode="clip")]
        starts = np.flatnonzero(np.diff(free["group"], prepend=-1))
        rank = np.arange(len(free)) - np.repeat(starts, np.diff(starts, append=len(free)))
        return order[np.sort(free["place"][rank < depth])]

    def _all_learnt(self) -> NDArray[np.int32]:
        return _joined(self._trend.order, NO_KEYS if self._model is None else self._model.by_norm)

    def _all_known(self) -> NDArray[np.int32]:
        catalog = self._rules.catalog
        newest = np.sort(catalog.arrivals, order="since")["item"][::-1]
        return _joined(self._shared("learnt", self._all_learnt), newest, catalog.described[::-1])

    def _shared[Result](self, name: str, compute: Callable[[], Result]) -> Result:
        """For what no rule changes, so that a request with a new `where` has only to filter it."""
        return self._rules.catalog.compiled.get(name, [self._model, self._trend], compute)

    def _qualifying(self, keys: NDArray[np.int32]) -> NDArray[np.int32]:
        return keys if self._rules.qualifies is None else keys[by_key(self._rules.qualifies, keys)]

    def _kept[Result](self, name: object, compute: Callable[[], Result], *sources: object) -> Result:
        return self._rules.memo.get(name, [self._model, self._trend, *sources], compute)


@lru_cache(4)
def _moment(second: int) -> NDArray:
    """An object that stands for this second, so that a cached value gives way to the next second's."""
    return np.array(second)


def _joined(*orders: NDArray[np.int32]) -> NDArray[np.int32]:
    """One after another, with each item only where it first comes. None repeats an item within itself."""
    seen, parts = np.zeros(max(order.max(initial=0) for order in orders) + 1, np.bool_), []
    for order in orders:
        parts.append(order[~seen[order]])
        seen[order] = True
    return np.concatenate(parts, dtype=np.int32)


def _groups(order: NDArray[np.int32], caps: Caps, reserved: list[NDArray[np.bool_]]) -> NDArray[np.void]:
    """The places in `order`, sorted by a number that stands for an item's capped values and reserves."""
    random = np.random.default_rng(0).integers(2**63, size=len(caps.limits) + len(reserved), dtype=np.uint64)
    values = Ragged(np.append(caps.starts, caps.starts[-1]), caps.values).take(order.clip(max=len(caps.starts) - 1))
    signature = np.diff(np.append(np.uint64(0), np.cumsum(random[values.entries]))[values.starts])
    for mask, number in zip(reserved, random[len(caps.limits) :], strict=True):
        signature += by_key(mask, order) * number
    places = np.argsort(signature, kind="stable")
    numbers = np.cumsum(np.diff(signature[places], prepend=np.uint64(0)) != 0)
    return np.rec.fromarrays([places, numbers], dtype=[("place", "i4"), ("group", "i4")]).view(np.ndarray)
