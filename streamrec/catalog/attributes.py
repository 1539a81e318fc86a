"""One attribute of all items, as a column that tests and caps can read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.events.fields.paths import normal_name
from streamrec.events.terms import AttributeValue
from streamrec.settings.slots import AttributeTest, Value

_ROWS = pl.Schema({"key": pl.Int32(), "text": pl.String(), "number": pl.Float64()})


@dataclass(frozen=True, eq=False)
class Attribute:
    """A row for each value of each item, by rising key. Every value has a `text`, and a number has a `number` too."""

    rows: pl.DataFrame

    @classmethod
    def of_texts(cls, rows: pl.DataFrame) -> Attribute:
        """From distinct rows of `key` and `text`, without those that have no text."""
        return cls(rows.filter(pl.col("text") != "").sort("key").with_columns(number=pl.lit(None, pl.Float64)))

    @cached_property
    def keys(self) -> NDArray[np.int32]:
        return self.rows["key"].to_numpy()

    @cached_property
    def codes(self) -> NDArray[np.int32]:
        """For each row, a number from 0 that stands for its value."""
        return self.rows["text"].rank("dense").to_numpy().astype(np.int32) - 1

    @cached_property
    def _by_value(self) -> pl.DataFrame:
        """A row for each distinct value, whose `key` lists its items."""
        return self.rows.group_by("text", "number").agg("key").rechunk()

    @cached_property
    def has_numbers(self) -> bool:
        return self.rows["number"].count() > 0

    def values_of(self, keys: NDArray[np.int32]) -> tuple[str, ...]:
        """The distinct values that these items have."""
        spans = zip(np.searchsorted(self.keys, keys), np.searchsorted(self.keys, keys, "right"), strict=True)
        return tuple(sorted({text for start, stop in spans for text in self.rows["text"][start:stop]}))

    def passing(self, test: AttributeTest, size: int) -> NDArray[np.bool_]:
        """(size,): by item key, whether the item passes. Here `same` only asks that it has the attribute."""

        def marking(keys: NDArray[np.int32]) -> NDArray[np.bool_]:
            found = np.zeros(size, np.bool_)
            found[keys] = True
            return found

        def items_with(condition: pl.Expr) -> NDArray[np.bool_]:
            return marking(self._by_value.filter(condition)["key"].explode().drop_nulls().to_numpy())

        passes = ~items_with(_among(test.not_)) if test.not_ else np.ones(size, np.bool_)
        if test.any is not None:
            passes &= items_with(_among(test.any))
        for value in dict.fromkeys(test.all or ()):
            if passes.any():
                passes &= items_with(_among([value]))
        if test.min is not None or test.max is not None:
            low, high = -np.inf if test.min is None else test.min, np.inf if test.max is None else test.max
            passes &= items_with(pl.col("number").is_between(low, high))
        if test.same is not None or test.all == ():
            passes &= marking(self.keys)
        return passes

    def replaced(self, keys: pl.Series, new: Attribute) -> Attribute:
        """With the rows of `new` in place of those of these items. The same object if nothing changes."""
        theirs = self.rows["key"].is_in(keys.implode())
        if self.rows.filter(theirs).equals(new.rows):
            return self
        return Attribute(self.rows.filter(~theirs).merge_sorted(new.rows, "key").rechunk())


NO_ATTRIBUTE = Attribute(pl.DataFrame(schema=_ROWS))


def columns_of(items: Iterable[tuple[int, Mapping[str, AttributeValue]]]) -> dict[str, Attribute]:
    """By `normal_name`, from each item's key and attributes."""
    by_spelling = defaultdict[str, list[tuple]](list)
    for key, attributes in items:
        for name, value in attributes.items():
            if isinstance(value, list):
                by_spelling[name] += [(key, text, None) for text in value]
            else:
                by_spelling[name].append((key, text_of(value), None if isinstance(value, str | bool) else float(value)))
    rows = defaultdict[str, list[tuple]](list)
    for name, found in by_spelling.items():
        rows[normal_name(name)] += found
    frames = {name: pl.DataFrame(found, _ROWS, orient="row") for name, found in rows.items()}
    return {name: Attribute(frame.unique(["key", "text"]).sort("key", "text")) for name, frame in frames.items()}


def text_of(value: Value) -> str:
    """`5`, `5.0` and `"5"` are one value, and so are `true` and `"true"`."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _among(values: Iterable[Value]) -> pl.Expr:
    texts = pl.Series(list(map(text_of, values)), dtype=pl.String)
    numbers = texts.cast(pl.Float64, strict=False).drop_nulls()  # as from a query string, where 9.50 is text
    return pl.col("text").is_in(texts.implode()) | pl.col("number").is_in(numbers.implode()).fill_null(False)
