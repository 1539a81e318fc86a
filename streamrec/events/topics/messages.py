"""The JSON messages on streamrec's topics. The schemas in docs/schemas are generated from these."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

import polars as pl
from msgspec import UNSET, Meta, Struct, UnsetType, json

from streamrec.events.fields.attributes import MAX_LIST_LENGTH, MAX_NAME_BYTES, MAX_TEXT_BYTES
from streamrec.events.fields.cells import MAX_ID_BYTES
from streamrec.events.fields.items import MAX_TITLE_BYTES
from streamrec.events.fields.stored import IDENTITY_PATTERN
from streamrec.events.fields.times import NO_TIME
from streamrec.events.fields.validate import DEFAULT_TYPE, MAX_COPY, MAX_MILLISECONDS, MAX_VALUE, ValidEvents
from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL
from streamrec.events.topics.decoder import Record

# With base64 and the other fields, this stays far below Kafka's default limit of 1 MB.
MAX_ORIGINAL_BYTES = 256 * 1024

Text = Annotated[str, Meta(max_length=MAX_ID_BYTES, pattern=r"^[^\u0000]*$")]
Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES, pattern=r"^[^\u0000]*$")]
Milliseconds = Annotated[float, Meta(ge=0, le=MAX_MILLISECONDS)]
WindowEnd = Annotated[
    str | float | None, Meta(description="ISO 8601, or epoch seconds, ms, µs or ns. A null clears it.")
]
AttributeName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_BYTES)]
AttributeText = Annotated[str, Meta(max_length=MAX_TEXT_BYTES, pattern=r"^[^\u0000]*$")]
Attribute = AttributeText | float | bool | Annotated[list[AttributeText], Meta(max_length=MAX_LIST_LENGTH)] | None


class Event(Struct, omit_defaults=True, gc=False):
    """Something that a user did with an item, an impression, or an alias.

    Lengths are limited in UTF-8 bytes. Unknown fields are ignored.
    """

    user_id: Annotated[Text | float | None, Meta(description="An event whose user is null or empty is dropped.")]
    item_id: Id | float | UnsetType = UNSET
    type: Annotated[Text | float | None, Meta(description="In any case. A type without a weight is dropped.")] = (
        DEFAULT_TYPE
    )
    timestamp: Annotated[
        str | float | None, Meta(description="ISO 8601, or epoch seconds, ms, µs or ns. Default: the record's time.")
    ] = None
    event_id: Annotated[Text | float | None, Meta(description="Counts once for each user and item.")] = None
    value: Annotated[float, Meta(ge=0, le=MAX_VALUE, description="Multiplies the type's weight.")] | None = 1.0
    played_ms: Milliseconds | None = None
    duration_ms: Milliseconds | None = None
    streamrec_copy: Annotated[
        int, Meta(ge=0, le=int(MAX_COPY), description="Numbers events that are otherwise identical, so that all count.")
    ] = 0
    previous_id: Annotated[Id | float | None, Meta(description="In an alias: the id of the device.")] = None
    slot: Annotated[Text | None, Meta(description="In an impression: where the item was shown.")] = None
    variant: Annotated[Text | float | None, Meta(description="In an impression: the experiment's variant.")] = None
    streamrec_identity: Annotated[
        Annotated[str, Meta(pattern=IDENTITY_PATTERN)] | None,
        Meta(description="From `export events`: the identity that the event had in the log."),
    ] = None
    streamrec_skipped: Annotated[bool | None, Meta(description="With an identity: whether it was a skip.")] = False

    @classmethod
    def of_rows(cls, events: ValidEvents) -> Iterator[Self]:
        """The messages that decode to these events, aliases and impressions."""
        users, items, types = (column.to_list() for column in events.texts)
        items = items if events.unlogged is None else [item or UNSET for item in items]
        instants = pl.Series(events.time).replace(NO_TIME, None).cast(pl.Datetime("us"))
        times = instants.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ").to_list()
        played, duration = (pl.Series(ms, nan_to_null=True).cast(pl.Int64) for ms in (events.played, events.duration))
        rest = [events.value.tolist(), played.to_list(), duration.to_list(), events.copies.tolist()]
        rest += [] if events.unlogged is None else [column.to_list() for column in events.unlogged]
        if events.stored:
            rest += [[None] * len(users)] * 3 if events.unlogged is None else []
            rest += events.stored.fields()
        return map(cls, users, items, types, times, events.names, *rest, strict=True)


class Item(Struct, omit_defaults=True, gc=False):
    """A change to an item. What is left out stays as it is, and so does a null or empty title or `available`."""

    item_id: Id | float
    title: Annotated[str, Meta(max_length=MAX_TITLE_BYTES)] | None = None
    available: Annotated[bool | float | None, Meta(description="A number is a count in stock.")] = None
    available_from: WindowEnd | UnsetType = UNSET
    available_until: WindowEnd | UnsetType = UNSET
    attributes: Annotated[dict[AttributeName, Attribute], Meta(description="A null clears that attribute.")] | None = (
        None
    )

    @classmethod
    def of_rows(cls, rows: pl.DataFrame) -> Iterator[Self]:
        """The messages that decode to these rows of ITEM_COLUMNS."""
        for item_id, title, available, opens, closes, attributes in rows.iter_rows():
            yield cls(
                item_id, title, available, _written(opens), _written(closes), attributes and json.decode(attributes)
            )


def _written(window_end: int | None) -> str | UnsetType | None:
    if window_end is None:
        return UNSET
    if window_end in (ALWAYS_FROM, ALWAYS_UNTIL):
        return None
    return (datetime(1970, 1, 1) + timedelta(microseconds=window_end)).isoformat() + "Z"


class ScoredItem(Struct, gc=False):
    """One place in a list. Scores are comparable within that list only."""

    item_id: str
    score: float


class RecommendationList(Struct):
    """One user's recommendations, best first."""

    user_id: str
    revision: Annotated[int, Meta(description="Rises with every record for this user. Keep the highest.")]
    event_count: Annotated[int, Meta(ge=0, description="How many of the user's logged events the list reflects.")]
    model_version: Annotated[int | None, Meta(description="Null until a first model exists.")]
    source: Literal["personal", "trending"]
    generated_at: Annotated[datetime, Meta(tz=True)]
    items: list[ScoredItem]
    slot: str = "default"
    experiment: Annotated[str, Meta(description="Only while the slot has one.")] | UnsetType = UNSET
    variant: Annotated[str, Meta(description="The user's, in that experiment.")] | UnsetType = UNSET


class DeadLetter(Struct):
    """A record that could not be read, and why."""

    reason: str
    topic: str
    partition: int
    offset: int
    original: Annotated[bytes, Meta(description="The record's value.")]
    truncated: Annotated[bool, Meta(description="Whether `original` was cut to fit.")]

    @classmethod
    def of(cls, record: Record, reason: str) -> Self:
        value = record.value() or b""
        cut = value[:MAX_ORIGINAL_BYTES]
        return cls(reason, record.topic(), record.partition(), record.offset(), cut, len(cut) < len(value))
