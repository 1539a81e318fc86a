"""The result of every reader: valid rows as columns, and the causes for which others were rejected or dropped."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from streamrec.events.terms import Rejection

EVENT_COLUMNS = pl.Schema(
    {
        "user_id": pl.String(),
        "item_id": pl.String(),
        "type": pl.String(),  # lower case
        "time": pl.Int64(),  # µs; null in a file before its first time, and in such rows when they are sent
        "identity": pl.Int64(),
        "value": pl.Float64(),
        "skipped": pl.Boolean(),
    }
)
EVENT_KEY = ["user_id", "identity", "item_id"]  # rows that agree in these are one event
ALIAS_COLUMNS = pl.Schema({"user_id": pl.String(), "previous_id": pl.String(), "time": pl.Int64()})
IMPRESSION_COLUMNS = pl.Schema(
    {
        "user_id": pl.String(),
        "item_id": pl.String(),
        "slot": pl.String(),
        "variant": pl.String(),  # null unless the record names one
        "time": pl.Int64(),
        "identity": pl.Int64(),  # covers the slot, so that EVENT_KEY tells impressions apart too
    }
)
NO_ALIASES, NO_IMPRESSIONS = pl.DataFrame(schema=ALIAS_COLUMNS), pl.DataFrame(schema=IMPRESSION_COLUMNS)
# A null leaves what is stored as it is.
ITEM_COLUMNS = pl.Schema(
    {
        "item_id": pl.String(),
        "title": pl.String(),
        "available": pl.Boolean(),
        "available_from": pl.Int64(),  # µs; ALWAYS_FROM clears it
        "available_until": pl.Int64(),  # µs; ALWAYS_UNTIL clears it
        "attributes": pl.String(),  # a JSON object, in which a null clears that attribute
    }
)


@dataclass
class Decoded:
    """`rows` has EVENT_COLUMNS or ITEM_COLUMNS. `dropped` counts, by cause, rows that are not errors."""

    rows: pl.DataFrame
    rejected: list[Rejection]
    dropped: Counter[str]
    # On a topic: about how many records have a field that looks like a `type` or `available` that they lack, by advice.
    unread_fields: Counter[str] = field(default_factory=Counter, kw_only=True)
    # The types of those dropped as NO_WEIGHT. Such events that are otherwise valid are in `rows`, not here.
    dropped_types: Counter[str] = field(default_factory=Counter, kw_only=True)
    # Valid records that are not events of the log, in the order given. `time` is as in EVENT_COLUMNS.
    aliases: pl.DataFrame = field(default_factory=lambda: NO_ALIASES, kw_only=True)
    impressions: pl.DataFrame = field(default_factory=lambda: NO_IMPRESSIONS, kw_only=True)

    @property
    def valid(self) -> int:
        return len(self.rows) + len(self.aliases) + len(self.impressions)

    def extend(self, later: Decoded) -> None:
        self.rows = stacked(self.rows, later.rows)
        self.aliases = stacked(self.aliases, later.aliases)
        self.impressions = stacked(self.impressions, later.impressions)
        self.rejected += later.rejected
        self.dropped += later.dropped
        self.dropped_types += later.dropped_types
        self.unread_fields += later.unread_fields


@dataclass
class DecodedItems(Decoded):
    origins: list[int]  # for each of `rows`, a position among the records given


@dataclass
class FileChunk(Decoded):
    fraction: float  # of the file, read so far
    rejected_text: list[str]  # the row behind each of `rejected`
    placeholders: int  # how many of the dropped rows had an id that is in `missing`
    warnings: list[str] = field(default_factory=list, kw_only=True)  # about the file as a whole


@dataclass
class RecordChunk(FileChunk):
    records: list[tuple[bytes, bytes]]  # the key and the JSON value of each valid record


def stacked(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    if not len(second):
        return first
    return first.vstack(second) if len(first) else second


def count_values(texts: pl.Series) -> Counter[str]:
    return Counter(dict(texts.alias("text").value_counts().rows()))
