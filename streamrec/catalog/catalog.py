"""The catalogue in memory, by item key. Availability is kept apart, since it changes far more often."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.catalog.attributes import NO_ATTRIBUTE, Attribute, columns_of
from streamrec.catalog.memo import Memo
from streamrec.events.fields.paths import normal_name
from streamrec.events.terms import AttributeValue
from streamrec.settings.slots import AttributeTest

ARRIVAL = np.dtype([("item", "<i4"), ("since", "<i8")])  # µs: its `available_from`, or else when it was first known
_MEMO_SIZE = 128
_WORD, _MOST_WORDS = r"\p{Han}|[\w--\p{Han}]+", 32  # Chinese and Japanese put no spaces between words


@dataclass(frozen=True, eq=False)
class Catalog:
    """Immutable. An item is described once a record has named it; others are known only from events."""

    described: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))  # their keys, rising
    columns: Mapping[str, Attribute] = field(default_factory=dict)  # by `normal_name`
    titles: Attribute = NO_ATTRIBUTE
    arrivals: NDArray[np.void] = field(default_factory=lambda: np.empty(0, ARRIVAL))  # at least all that count as new
    pinned: Mapping[str, int] = field(default_factory=dict)  # by id, the keys of at least the items that slots pin
    memo: Memo = field(default_factory=lambda: Memo(_MEMO_SIZE))  # passed on to later versions

    @property
    def size(self) -> int:
        """One more than the highest key that may have an attribute."""
        return int(self.described[-1]) + 1 if len(self.described) else 0

    def attribute(self, name: str) -> Attribute:
        """By its name in any case and spacing. One that no item has is empty."""
        return self.columns.get(normal_name(name), NO_ATTRIBUTE)

    def with_items(self, items: Sequence[tuple[int, Mapping[str, AttributeValue]]]) -> Catalog:
        """Given each one's key and all its attributes. Columns that do not change stay the same objects."""
        if not items:
            return self
        keys, new = pl.Series([key for key, _ in items], dtype=pl.Int32), columns_of(items)
        columns = {
            name: self.columns.get(name, NO_ATTRIBUTE).replaced(keys, new.get(name, NO_ATTRIBUTE))
            for name in sorted({*self.columns, *new})
        }
        described = np.flatnonzero(np.bincount(np.concatenate([self.described, keys.to_numpy()]))).astype(np.int32)
        return replace(self, described=described, columns={name: c for name, c in columns.items() if len(c.rows)})

    def with_titles(self, titles: Sequence[tuple[int, str | None]]) -> Catalog:
        """Given each one's key and title, for described items."""
        rows = pl.DataFrame(titles, {"key": pl.Int32(), "text": pl.String()}, orient="row")
        return replace(self, titles=self.titles.replaced(rows["key"], Attribute.of_texts(rows)))

    @property
    def title_words(self) -> Attribute:
        """The first words of each title, in lower case."""
        words = pl.col("text").str.to_lowercase().str.extract_all(_WORD).list.head(_MOST_WORDS).list.unique()
        return self.memo.get(
            "title words",
            [self.titles],
            lambda: Attribute.of_texts(self.titles.rows.select("key", words).explode("text")),
        )

    def passing(self, tests: Iterable[tuple[str, AttributeTest]]) -> NDArray[np.bool_]:
        """(size + 1,): by item key, whether the item passes all the tests. The last stands for every later key."""
        passes = np.ones(self.size + 1, np.bool_)
        for name, test in tests:
            passes &= self._passing(self.attribute(name), name, test)
        return passes

    def _passing(self, column: Attribute, name: str, test: AttributeTest) -> NDArray[np.bool_]:
        return self.memo.get((name, test, self.size), [column], lambda: column.passing(test, self.size + 1))

    @cached_property
    def compiled(self) -> Memo:
        """For what is derived from this version alone."""
        return Memo(_MEMO_SIZE // 2)

    @cached_property
    def text_columns(self) -> list[Attribute]:
        """The attributes that say what kind of thing an item is, which a price or a count in stock does not."""
        return [column for column in self.columns.values() if not column.has_numbers]

    def values_matrix(self, columns: Sequence[Attribute]) -> tuple[csr_array, NDArray[np.intp]]:
        """(size, values): 1 where an item has a value of these columns; and for each value, its column's position."""
        counts = [int(column.codes.max(initial=-1)) + 1 for column in columns]
        offsets, none = np.cumsum([0, *counts]), np.empty(0, np.int32)
        keys = np.concatenate([none, *(column.keys for column in columns)])
        codes = np.concatenate([none, *(c.codes + offset for c, offset in zip(columns, offsets, strict=False))])
        matrix = csr_array((np.ones(len(keys), np.float32), (keys, codes)), shape=(self.size, offsets[-1]))
        return matrix, np.repeat(np.arange(len(columns)), counts)


NO_CATALOG = Catalog()
