"""One item, and how a record changes it."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import polars as pl

from streamrec.events.batch import ALWAYS_FROM, ALWAYS_UNTIL
from streamrec.events.fields.attributes import AttributeValue as AttributeValue


class Item(NamedTuple):
    title: str | None = None
    available: bool = True
    available_from: int = ALWAYS_FROM  # µs since the epoch
    available_until: int = ALWAYS_UNTIL
    attributes: dict[str, AttributeValue] = {}  # noqa: RUF012 (never changed in place)

    def is_offered(self, now: int) -> bool:
        """Whether it is available, and its window holds this time in µs."""
        return self.available and self.available_from <= now < self.available_until

    def next_change(self, now: int) -> int | None:
        """The first time after `now` at which its window opens or closes."""
        return min(
            (edge for edge in (self.available_from, self.available_until) if now < edge < ALWAYS_UNTIL), default=None
        )

    def changed_by(self, record: ItemRecord) -> Item:
        """With just what the record names. A null attribute is cleared."""
        attributes = self.attributes
        if record.attributes:
            merged = attributes | msgspec.json.decode(record.attributes)
            attributes = {name: value for name, value in merged.items() if value is not None}
        named = (old if new is None else new for old, new in zip(self[:4], record[1:5], strict=True))
        return Item(*named, attributes)  # type: ignore[arg-type, call-arg]


class ItemRecord(NamedTuple):
    """A row of ITEM_COLUMNS."""

    item_id: str
    title: str | None
    available: bool | None
    available_from: int | None
    available_until: int | None
    attributes: str | None


def records_of(rows: pl.DataFrame) -> Iterator[ItemRecord]:
    return map(ItemRecord._make, rows.select(ItemRecord._fields).iter_rows())
