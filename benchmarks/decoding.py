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

BATCH, FILE_ROWS = 10_000, 600_000
SETTINGS = Settings().events


def listens(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    return pl.select(
        user_id="u" + pl.lit(rng.integers(0, 50_000, rows)).cast(pl.String),
        item_id="t" + pl.lit(rng.integers(0, 20_000, rows)).cast(pl.String),
        type=pl.lit("listen"),
        timestamp=pl.from_epoch(1_700_000_000 + pl.int_range(rows)).dt.replace_time_zone("UTC"),
        played_ms=pl.lit(rng.integers(0, 300_000, rows)),
    )


def best_microseconds(work: Callable[[], object], repeat: int) -> float:
    return min(timeit.repeat(work, gc.enable, repeat=repeat, number=1)) * 1e6


def read_all(path: Path) -> None:
    assert sum(len(chunk.rows) for chunk in read_events(path, Source(), SETTINGS)) == FILE_ROWS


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
    table = listens(FILE_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        for name, write in {"Parquet": table.write_parquet, "CSV": table.write_csv, "JSON": table.write_ndjson}.items():
            write(path := Path(folder, name))
            figures[f"µs a {name} row"] = best_microseconds(partial(read_all, path), 3) / FILE_ROWS
    finish("decoding", ", ".join(f"{figure:.2f} {name}" for name, figure in figures.items()), [])


if __name__ == "__main__":
    main()
