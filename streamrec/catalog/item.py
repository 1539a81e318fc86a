"""One item, and how a record changes it."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec
lazy import polars as pl

from streamrec.events.fields.paths import normal_name
from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL, AttributeValue, Rejection
lazy from streamrec.events.fields.attributes import checked_json
lazy from streamrec.events.fields.verdicts import quoted

MAX_NAMES = 1000  # each is a column in every process that ranks
_normal_name = lru_cache(4096)(normal_name)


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
        """With just what the record names. Raises ValueError if that leaves it with too many attributes.

        A null clears an attribute, and any spelling of a name replaces the stored one.
        """
        attributes = self.attributes
        if record.attributes:
            changes = msgspec.json.decode(record.attributes)
            replaced = set(map(_normal_name, changes)) if attributes else ()
            kept = {name: value for name, value in attributes.items() if _normal_name(name) not in replaced}
            attributes = kept | {name: value for name, value in changes.items() if value is not None}
            if kept:
                checked_json(attributes, "the item would have")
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


def apply_records(
    records: Iterable[ItemRecord], stored: Callable[[str], Item], names: Iterable[str]
) -> tuple[dict[str, Item], list[Rejection]]:
    """The items as these records leave them, and by position the records that would pass a limit and so do nothing.

    `names` holds the `normal_name` of every attribute in the catalogue.
    """
    changed, refused, known = dict[str, Item](), [], set(names)
    for position, record in enumerate(records):
        try:
            item = (changed.get(record.item_id) or stored(record.item_id)).changed_by(record)
            if record.attributes and (new := set(map(_normal_name, item.attributes)) - known):
                if len(known) + len(new) > MAX_NAMES:
                    limit = f"the catalogue would have more than {MAX_NAMES:,} attribute names"
                    raise ValueError(f"{limit}, with {quoted(min(new))}")
                known |= new
            changed[record.item_id] = item
        except ValueError as error:
            refused.append(Rejection(position, str(error)))
    return changed, refused


def records_of(rows: pl.DataFrame) -> Iterator[ItemRecord]:
    return map(ItemRecord._make, rows.select(ItemRecord._fields).iter_rows())
