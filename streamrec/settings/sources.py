"""A user's own topic or file, described by settings."""

import codecs
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from streamrec.settings.section import Section

FIELDS = ("user_id", "item_id", "type", "timestamp", "event_id", "value", "played_ms", "duration_ms")
HEADER_PREFIX = "header:"
KEY_PATH = "key:"


def _as_texts(given: object) -> object:
    """One value stands for a list of one, and numbers and booleans for their JSON spelling."""
    values = given if isinstance(given, list | tuple) else [given]
    return [str(value).lower() if isinstance(value, int | float) else value for value in values]


Paths = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_as_texts)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(_as_texts), Field(min_length=1)]
Unit = Literal["s", "ms", "us", "ns"]


class Source(Section):
    topic: str | None = None
    """The Kafka topic that workers read through this source. Leave it out for a source that only describes files."""

    format: Literal["json", "avro", "protobuf"] = "json"
    """How the topic's records are encoded. Avro and Protobuf need `registry.url`. A file's content tells its format."""

    user_id: Paths | None = None
    """Where the user is: a column, a dotted path, `header:NAME` or `key:`. Of a list, the first with a value counts."""

    item_id: Paths | None = None
    """Where the item is."""

    type: Paths | None = None
    """Where the event's type is."""

    timestamp: Paths | None = None
    """Where the event's time is. `[]` says that there is none."""

    event_id: Paths | None = None
    """Where the event's own id is."""

    value: Paths | None = None
    """Where the number that multiplies the type's weight is."""

    played_ms: Paths | None = None
    """Where the time listened is, in `played_unit`."""

    duration_ms: Paths | None = None
    """Where the track's length is, in `duration_unit`."""

    constants: dict[Literal["type", "value", "played_ms", "duration_ms"], str | float] = Field(default_factory=dict)
    """A field's value in every event, or, if the field has paths too, in those where they find nothing."""

    types: dict[str, str] = Field(default_factory=dict)
    """Your names for types, in any case, and the type that each stands for."""

    only: dict[str, Patterns] = Field(default_factory=dict)
    """Keep only the records in which each of these paths matches a pattern. `*` is any text, `""` is no value."""

    ignore: dict[str, Patterns] = Field(default_factory=dict)
    """Drop the records in which any of these paths matches a pattern."""

    ignore_tombstones: bool = False
    """Drop records that have no value, such as those that follow a delete in change data capture."""

    time_unit: Unit | None = None
    """The unit of numeric times. By default their size tells."""

    played_unit: Unit = "ms"
    """The unit of `played_ms`."""

    duration_unit: Unit = "ms"
    """The unit of `duration_ms`."""

    timezone: str = "UTC"
    """The zone of times that name none, such as `Europe/London`."""

    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read 01/02/2026 or 01-02-26. By default a file's other dates tell."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark, which settles 1,234 and 1.234. By default the column's other numbers tell."""

    encoding: str = "utf-8"
    """The text encoding of a CSV or TSV file, such as `cp1252` or `utf-16`."""

    def paths(self, field: str) -> tuple[str, ...]:
        """Where to look for one of FIELDS: by default under its own name, unless a constant stands in for it."""
        named: tuple[str, ...] | None = getattr(self, field)
        if named is not None:
            return named
        return () if field in self.constants else (field,)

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
        if not self.paths("user_id") or not self.paths("item_id"):
            raise ValueError("user_id and item_id each need a path")
        for field, constant in self.constants.items():
            if isinstance(constant, str) != (field == "type"):
                raise ValueError(f"constants.{field} must be {'text' if field == 'type' else 'a number'}")
        return self


class RegistrySettings(Section):
    url: SecretStr | None = None
    """Schema Registry, for Avro and Protobuf sources."""

    properties: dict[str, SecretStr] = Field(default_factory=dict)
    """Properties of its client, with quoted names such as `"basic.auth.user.info"` and `"ssl.ca.location"`."""
