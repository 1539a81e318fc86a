"""A user's own topic or file, described by settings."""

import codecs
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    SecretStr,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from streamrec.settings.section import Section

EVENT_FIELDS = (
    *("user_id", "item_id", "type", "timestamp", "event_id", "value", "played_ms", "duration_ms"),
    *("previous_id", "slot", "variant"),
)
WINDOW_FIELDS = ("available_from", "available_until")
ITEM_FIELDS = ("item_id", "title", "available", *WINDOW_FIELDS, "attributes")
HEADER_PREFIX = "header:"
KEY_PATH = "key:"
EACH_PREFIX = "each:"


def _as_texts(given: object) -> object:
    """One value stands for a list of one, and numbers and booleans for their JSON spelling, with 7.0 as 7."""
    values = given if isinstance(given, list | tuple) else [given]
    values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return [str(value).lower() if isinstance(value, int | float) else value for value in values]


Path = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_as_texts)]
Patterns = Annotated[Texts, Field(min_length=1)]
Unit = Literal["s", "ms", "us", "ns"]
Constant = Literal["user_id", "item_id", "type", "value", "played_ms", "duration_ms", "slot", "variant", "available"]
_TEXT_CONSTANTS = ("type", "slot", "variant")


class Join(Section):
    """An id made of the values at several paths."""

    join: Annotated[Paths, Field(min_length=1)]
    separator: str = ":"


_PathOrJoin = Annotated[
    Annotated[Path, Tag("path")] | Annotated[Join, Tag("table")],
    Discriminator(lambda given: "table" if isinstance(given, dict | Join) else "path"),
]
IdPaths = Annotated[tuple[_PathOrJoin, ...], BeforeValidator(_as_texts)]


class Source(Section):
    topic: str | None = None
    """The Kafka topic that workers read through this source. Leave it out for a source that only describes files."""

    kind: Literal["events", "items"] = "events"
    """What its records are. Items take `item_id`, and the paths from `title` to `attributes`."""

    format: Literal["json", "avro", "protobuf"] = "json"
    """How the topic's records are encoded. Avro and Protobuf need `registry.url`. A file's content tells its format."""

    each: Path | None = None
    """A list that gives one event or item for each element. Paths that begin with `each:` read from the element."""

    user_id: IdPaths | None = None
    """Where the user is: a column, a dotted path, `header:NAME` or `key:`. Of a list, the first with a value counts."""

    item_id: IdPaths | None = None
    """Where the item is. Any id may also be `{ join = [PATH, PATH], separator = ":" }`."""

    type: Paths | None = None
    """Where the event's type is: by default in `type`, or else `event_type`. `[]` makes every event a click."""

    timestamp: Paths | None = None
    """Where the event's time is. `[]` says that there is none."""

    event_id: IdPaths | None = None
    """Where the event's own id is."""

    value: Paths | None = None
    """Where the number that multiplies the type's weight is."""

    played_ms: Paths | None = None
    """Where the time listened is, in `played_unit`."""

    duration_ms: Paths | None = None
    """Where the track's length is, in `duration_unit`."""

    previous_id: IdPaths | None = None
    """Where an alias has the id of the device."""

    slot: Paths | None = None
    """Where an impression has the slot in which its item was shown."""

    variant: Paths | None = None
    """Where an impression has the experiment's variant."""

    title: Paths | None = None
    """Where an item's title is."""

    available: Paths | None = None
    """Where an item's availability is: true or false, or a count in stock. `[]` says that there is none."""

    available_from: Paths | None = None
    """Where the time from which an item may be offered is."""

    available_until: Paths | None = None
    """Where the time from which an item is no longer offered is."""

    attributes: dict[Path, Annotated[Paths, Field(min_length=1)]] | None = None
    """Each attribute's name and path. By default the object `attributes` is read, and a file's other columns."""

    lists: dict[Path, Path] = Field(default_factory=dict)
    """Attributes whose text is a list, each with what separates its elements."""

    constants: dict[Constant, str | int | float] = Field(default_factory=dict)
    """A field's value in every record, or, if the field has paths too, in those where they find nothing."""

    missing: Texts | None = None
    """Ids that stand for no user or no item, in place of `events.missing`. `[]` says that there are none."""

    fill_down: Paths = ()
    """Columns of a file in which an empty cell repeats the one above."""

    types: dict[str, str] = Field(default_factory=dict)
    """Your names for types, in any case, and the type that each stands for."""

    only: dict[str, Patterns] = Field(default_factory=dict)
    """Keep only the records in which each of these paths matches a pattern. `*` is any text, `""` is no value."""

    ignore: dict[str, Patterns] = Field(default_factory=dict)
    """Drop the records in which any of these paths matches a pattern."""

    ignore_tombstones: bool = False
    """Drop records that have no value. Otherwise they are dead letters, or for items withdraw what their key names."""

    time_unit: Unit | None = None
    """The unit of numeric times. By default their size tells."""

    played_unit: Unit = "ms"
    """The unit of `played_ms`."""

    duration_unit: Unit = "ms"
    """The unit of `duration_ms`."""

    timezone: str = "UTC"
    """The zone of times that name none, such as `Europe/London`."""

    local_epoch: bool = False
    """Numeric times are wall-clock times in `timezone`, as Debezium sends a column that has no zone."""

    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read 01/02/2026 or 01-02-26. By default a file's other dates tell."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark, which settles 1,234 and 1.234. By default the column's other numbers tell."""

    encoding: str = "utf-8"
    """The text encoding of a CSV or TSV file, such as `cp1252` or `utf-16`."""

    columns: Annotated[Paths, Field(min_length=1)] | None = None
    """The names of the columns of a CSV or TSV file that has no header."""

    delimiter: str | None = None
    """The text between the cells of a row. `" "` is any run of spaces. By default a comma, semicolon, tab or pipe."""

    escape: str | None = None
    """The character before a quote inside a cell, in a file that does not double such quotes."""

    @property
    def fields(self) -> tuple[str, ...]:
        return ITEM_FIELDS if self.kind == "items" else EVENT_FIELDS

    def choices(self, field: str) -> tuple[str | Join, ...]:
        """Where to look for a field, in order: by default under its own name, unless it has a constant."""
        if field not in self.fields:
            return ()
        if field == "attributes" and self.attributes is not None:
            return tuple(path for paths in self.attributes.values() for path in paths)
        named: tuple[str | Join, ...] | None = getattr(self, field)
        if named is not None:
            return named
        return () if field in self.constants else ("type", "event_type") if field == "type" else (field,)

    def paths(self, *fields: str) -> tuple[str, ...]:
        """Every path that these fields read, including the parts of joins."""
        choices = (choice for field in fields for choice in self.choices(field))
        return tuple(path for choice in choices for path in (choice.join if isinstance(choice, Join) else [choice]))

    @field_validator("delimiter", "escape")
    @classmethod
    def _usable_in_a_line(cls, text: str | None, info: ValidationInfo) -> str | None:
        if info.field_name == "escape" and text is not None and len(text) != 1:
            raise ValueError("must be one character")
        if text is not None and (not text or set(text) & set('"\r\n')):
            raise ValueError("cannot be empty, or hold a quote or a line end")
        return text

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name not in available_timezones() - {"Factory", "localtime"}:
            raise ValueError(f"{name} is not a time zone such as Europe/London")
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name} is not a text encoding such as cp1252") from None
        return codecs.lookup(name).name

    @model_validator(mode="after")
    def _complete(self) -> Self:
        foreign = {*EVENT_FIELDS, "types"} if self.kind == "items" else {*ITEM_FIELDS, "lists"}
        if given := sorted((foreign - {"item_id"}) & {*self.model_dump(exclude_defaults=True), *self.constants}):
            raise ValueError(f'{given[0]} needs kind = "{"events" if self.kind == "items" else "items"}"')
        if self.attributes is not None and (unknown := self.lists.keys() - self.attributes.keys()):
            raise ValueError(f"lists names {min(unknown)}, which is not in attributes")
        ids = [field for field in ("user_id", "item_id") if field in self.fields]
        if not all(self.paths(field) or field in self.constants for field in ids):
            raise ValueError(f"{' and '.join(ids)} {'each need' if ids[1:] else 'needs'} a path or a constant")
        for field, constant in self.constants.items():
            if constant == "" and field.endswith("_id"):
                raise ValueError(f"constants.{field} cannot be empty")
            if not field.endswith("_id") and isinstance(constant, str) != (field in _TEXT_CONSTANTS):
                raise ValueError(f"constants.{field} must be {'text' if field in _TEXT_CONSTANTS else 'a number'}")
        for path in (*self.paths(*self.fields), *self.only, *self.ignore):
            if path.startswith(EACH_PREFIX) and not self.each:
                raise ValueError(f"the path {path} needs the setting each, which names the list")
        if any(path.startswith(EACH_PREFIX) for path in (self.each or "", *self.fill_down)):
            raise ValueError(f"each and fill_down cannot take a path that begins with {EACH_PREFIX}")
        if self.escape and self.escape in (self.delimiter or ",;\t|"):
            raise ValueError("escape cannot be part of the delimiter")
        return self


ITEM_SOURCE = Source(kind="items")  # streamrec's own form of items


class RegistrySettings(Section):
    url: SecretStr | None = None
    """Schema Registry, for Avro and Protobuf sources."""

    properties: dict[str, SecretStr] = Field(default_factory=dict)
    """Properties of its client, with quoted names such as `"basic.auth.user.info"` and `"ssl.ca.location"`."""
