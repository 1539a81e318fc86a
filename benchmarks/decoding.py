"""The cost of turning topic records and files into valid rows, on generated listens. Needs no data or servers."""

import gc
import tempfile
import time
import timeit
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
from confluent_kafka import Message

from benchmarks import finish
from streamrec.events.files.reader import read_events
from streamrec.events.topics.decoder import EventDecoder
from streamrec.settings import Settings
from streamrec.settings.sources import Source

BATCH, FILE_ROWS, PARTS, LIST_LENGTH = 10_000, 600_000, 1000, 5
SETTINGS = Settings().events
PLAIN = Source()
EACH = Source(each="plays", item_id="each:item_id", timestamp="each:timestamp", played_ms="each:played_ms")


def listens(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    return pl.select(
        user_id="u" + pl.lit(rng.integers(0, 50_000, rows)).cast(pl.String),
        item_id="t" + pl.lit(rng.integers(0, 20_000, rows)).cast(pl.String),
        type=pl.lit("listen"),
        timestamp=pl.from_epoch(1_700_000_000 + pl.int_range(rows)).dt.replace_time_zone("UTC"),
        played_ms=pl.lit(rng.integers(0, 300_000, rows)),
    )


def sessions(rows: int) -> pl.DataFrame:
    """The same listens, LIST_LENGTH to a record."""
    groups = listens(rows).group_by(session=pl.int_range(pl.len()) // LIST_LENGTH, maintain_order=True)
    return groups.agg(pl.first("user_id", "type"), plays=pl.struct("item_id", "timestamp", "played_ms")).drop("session")


def best_microseconds(work: Callable[[], object], repeat: int) -> float:
    return min(timeit.repeat(work, gc.enable, repeat=repeat, number=1)) * 1e6


def read_all(path: Path, source: Source = PLAIN) -> None:
    assert sum(len(chunk.rows) for chunk in read_events(path, source, SETTINGS)) == FILE_ROWS


def main() -> None:
    events = (row | {"event_id": uuid.UUID(int=n)} for n, row in enumerate(listens(BATCH).iter_rows(named=True)))
    records = [Message(value=msgspec.json.encode(event)) for event in events]
    decode = partial(EventDecoder(Source(), SETTINGS).decode, topic_id="topic", now=time.time_ns() // 1000)
    assert len(decode(records).rows) == BATCH
    with_bad = [Message(value=b'{"user_id": [], "timestamp": "never"}'), Message(value=b"{"), *records[2:]]
    figures = {
        "µs an event": best_microseconds(partial(decode, records), 30) / BATCH,
        "with bad records": best_microseconds(partial(decode, with_bad), 30) / BATCH,
        "µs a batch of 10": best_microseconds(partial(decode, records[:10]), 300),
    }
    lists = [Message(value=msgspec.json.encode(row)) for row in sessions(BATCH).iter_rows(named=True)]
    decode_each = partial(EventDecoder(EACH, SETTINGS).decode, lists, "topic", time.time_ns() // 1000)
    assert len(decode_each().rows) == BATCH
    figures["µs an element of each"] = best_microseconds(decode_each, 30) / BATCH
    table, nested = listens(FILE_ROWS), sessions(FILE_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        for name, write in {"Parquet": table.write_parquet, "CSV": table.write_csv, "JSON": table.write_ndjson}.items():
            write(path := Path(folder, name))
            figures[f"µs a {name} row"] = best_microseconds(partial(read_all, path), 3) / FILE_ROWS
        for name, write in {"Parquet": nested.write_parquet, "JSON": nested.write_ndjson}.items():
            write(path := Path(folder, f"nested {name}"))
            figures[f"µs a {name} element"] = best_microseconds(partial(read_all, path, EACH), 3) / FILE_ROWS
        table.write_json(path := Path(folder, "array"))
        figures["µs a JSON array's row"] = best_microseconds(partial(read_all, path), 3) / FILE_ROWS
        for name, write in {"Parquet": pl.DataFrame.write_parquet, "CSV": pl.DataFrame.write_csv}.items():
            (parts := Path(folder, f"{name} parts")).mkdir()
            for number, part in enumerate(table.iter_slices(FILE_ROWS // PARTS)):
                write(part, parts / f"part-{number}")
            figures[f"s for {PARTS:,} {name} parts"] = best_microseconds(partial(read_all, parts), 1) / 1e6
    finish("decoding", ", ".join(f"{figure:.2f} {name}" for name, figure in figures.items()), [])


if __name__ == "__main__":
    main()
