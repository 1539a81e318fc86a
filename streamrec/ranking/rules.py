"""A slot's rules, compiled against the catalogue into arrays by item key."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog.catalog import NO_CATALOG, Catalog
from streamrec.catalog.memo import Memo
from streamrec.history.entry import SECOND, type_codes
from streamrec.settings.slots import AttributeTest, Reserve, Slot

NO_KEYS = np.empty(0, np.int32)
_MEMO_SIZE = 200


class Caps(NamedTuple):
    """Item a has the capped values `values[starts[a]:starts[a + 1]]`. A list holds at most `limits[v]` of value v."""

    starts: NDArray[np.int64]
    values: NDArray[np.int32]
    limits: NDArray[np.int32]


class Rules:
    """Arrays by item key end with one element that stands for every later key. Threads may share one."""

    def __init__(
        self,
        slot: Slot,
        catalog: Catalog = NO_CATALOG,
        event_types: Sequence[str] = (),
        in_view: NDArray[np.int32] = NO_KEYS,
    ) -> None:
        """`event_types` are as the log numbers them. `in_view` holds the items that `same` compares with."""
        self.slot, self.catalog, self._event_types, self._in_view = slot, catalog, event_types, in_view
        self.memo = Memo(_MEMO_SIZE)  # for what also depends on a model or a trend

    @cached_property
    def qualifies(self) -> NDArray[np.bool_] | None:
        """Whether each item passes `where`. None if there is no test."""
        return self._passing(self.slot.tests) if self.slot.tests else None

    @cached_property
    def boosts(self) -> NDArray[np.float32] | None:
        """What is added to each item's score. None if there is no boost."""
        parts = [self._passing(boost.where.items()) * np.float32(math.log(boost.by)) for boost in self.slot.boost]
        return np.sum(parts, axis=0, dtype=np.float32) if parts else None

    @cached_property
    def caps(self) -> Caps:
        columns, most = [self.catalog.attribute(name) for name in self.slot.max_per], tuple(self.slot.max_per.values())

        def compile_caps() -> Caps:
            matrix, column_of_value = self.catalog.values_matrix(columns)
            limits = np.array(most, np.int32)[column_of_value]
            return Caps(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), limits)

        if not columns:
            return Caps(np.zeros(1, np.int64), NO_KEYS, NO_KEYS)
        return self.catalog.memo.get(("caps", *self.slot.max_per.items()), columns, compile_caps)

    @cached_property
    def pins(self) -> NDArray[np.int32]:
        """(pins, 2): the key and the place, from 0, of each that is known and within the list, by place."""
        keys, length = self.catalog.pinned, self.slot.list_length
        found = [(keys[p.item_id], p.position - 1) for p in self.slot.pin if p.item_id in keys and p.position <= length]
        return np.array(found, np.int32).reshape(-1, 2)

    @cached_property
    def consumed_types(self) -> int:
        """A bit for the code of each type in `consumed_by`."""
        codes = dict(zip(self._event_types, type_codes(self._event_types).tolist(), strict=True))
        return sum({1 << codes[kind] for kind in self.slot.consumed_by or () if kind in codes})

    @property
    def longest_list(self) -> int:
        """`list_length`, or less where the items that pass `where` have too few values of a capped attribute."""
        if (qualifies := self.qualifies) is None or qualifies[-1]:
            return self.slot.list_length

        def room(name: str, most: int) -> int:
            column = self.catalog.attribute(name)
            rows = np.flatnonzero(qualifies[column.keys])
            uncapped = np.count_nonzero(qualifies) - np.count_nonzero(np.diff(column.keys[rows], prepend=-1))
            return int(uncapped + most * np.count_nonzero(np.bincount(column.codes[rows])))

        rooms = self.memo.get("rooms", [], lambda: [room(*cap) for cap in self.slot.max_per.items()])
        return min([self.slot.list_length, *rooms])

    def reserved(self, reserve: Reserve, now: int) -> NDArray[np.bool_]:
        """Whether each item may take one of the reserve's places, at this time in µs."""
        matches = self._passing(reserve.where.items())
        if reserve.newer_than_seconds is None:
            return matches
        arrivals = self.catalog.arrivals
        new = arrivals["item"][arrivals["since"] > now - reserve.newer_than_seconds * SECOND]
        reserved = np.zeros(int(new.max(initial=-1)) + 2, np.bool_)
        reserved[new] = by_key(matches, new)
        return reserved

    def resized(self, slot: Slot) -> Rules:
        """For a slot that differs only in `list_length`. They share all that does not depend on it."""
        rules = Rules(slot, self.catalog, self._event_types, self._in_view)
        rules.memo, rules.qualifies, rules.boosts = self.memo, self.qualifies, self.boosts
        return rules

    def for_slot(self, slot: Slot) -> Rules:
        """Those of another slot, or of a variant, with the same catalogue and items in view."""
        return compiled(slot, self.catalog, self._event_types, self._in_view)

    def uncapped(self, item: int) -> Rules:
        """The same rules, except that no cap counts this item, which must be described."""
        rules, (starts, values, limits) = Rules(self.slot, self.catalog, self._event_types, self._in_view), self.caps
        own, later = slice(*starts[item : item + 2]), np.arange(len(starts)) > item
        rules.caps = Caps(starts - later * (own.stop - own.start), np.delete(values, own), limits)
        return rules

    def failed_tests(self, item: int, where: Mapping[str, AttributeTest]) -> list[str]:
        """The attributes whose test in `where` the item fails."""
        return [name for name, test in where.items() if not by_key(self._passing([(name, test)]), np.array([item]))[0]]

    def _passing(self, tests: Iterable[tuple[str, AttributeTest]]) -> NDArray[np.bool_]:
        return self.catalog.passing((name, part) for name, test in tests for part in self._absolute(name, test))

    def _absolute(self, name: str, test: AttributeTest) -> list[AttributeTest]:
        """With `same` turned into values. Where no item is in view, it tests nothing."""
        if test.same is None:
            return [test]
        rest = test.model_copy(update={"same": None})
        if not len(self._in_view):
            return [rest]
        values = self.catalog.attribute(name).values_of(self._in_view)
        return [rest, AttributeTest.model_construct(same=True, **{"any" if test.same else "not_": values})]  # type: ignore[arg-type]


def compiled(slot: Slot, catalog: Catalog, event_types: Sequence[str], in_view: NDArray[np.int32] = NO_KEYS) -> Rules:
    """As `Rules`, but reused for as long as the catalogue is the same."""
    compared = [name for name, test in slot.all_tests() if test.same is not None and len(in_view)]
    values = tuple(catalog.attribute(name).values_of(in_view) for name in compared)
    name = slot.model_dump_json(exclude={"list_length"}), tuple(event_types), values
    rules = catalog.compiled.get(name, [], lambda: Rules(slot, catalog, event_types, in_view))
    return rules if rules.slot.list_length == slot.list_length else rules.resized(slot)


def by_key(values: NDArray, keys: NDArray[np.int32]) -> NDArray:
    """Look keys up in one of the arrays of `Rules`."""
    return values.take(keys, mode="clip")
