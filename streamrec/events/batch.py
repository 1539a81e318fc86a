"""What every reader hands on: valid rows as columns, and an account of the others."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

EVENT_COLUMNS = pl.Schema(
    {
        "user_id": pl.String(),
        "item_id": pl.String(),
        "type": pl.String(),  # lower case
        "time": pl.Int64(),  # µs; null only in a file, before its first time
        "identity": pl.Int64(),
        "value": pl.Float64(),
        "skipped": pl.Boolean(),
    }
)
# A null leaves the stored title or availability as it is.
ITEM_COLUMNS = pl.Schema({"item_id": pl.String(), "title": pl.String(), "available": pl.Boolean()})

# Every cause in `Decoded.dropped`.
NO_USER = "no user"
IGNORED = "ignored by the source"
NO_WEIGHT = "type without a weight"


class Rejection(NamedTuple):
    index: int  # type: ignore[assignment]  # a position among the records given, or a file's line
    reason: str


@dataclass
class Decoded:
    rows: pl.DataFrame
    rejected: list[Rejection]
    dropped: Counter[str]


@dataclass
class FileChunk(Decoded):
    fraction: float  # of the file, read so far
    rejected_text: list[str]  # the row behind each of `rejected`


@dataclass
class RecordChunk(FileChunk):
    records: list[tuple[bytes, bytes]]  # the key and the JSON value of each of `rows`
