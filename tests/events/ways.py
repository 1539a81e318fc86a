"""The same rows on a topic and in each file format."""

import json

import polars as pl
import pytest

from streamrec.events.files.reader import read_events
from streamrec.events.files.tally import Tally
from streamrec.settings.sources import Source
from tests.events.records import SETTINGS

FILES = ["jsonl", "json", "parquet", "csv"]


def save(path, rows):
    match path.suffix:
        case ".jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        case ".json":
            path.write_text(json.dumps(rows, indent=1))
        case ".parquet":
            pl.DataFrame(rows, infer_schema_length=None).write_parquet(path)
        case ".csv":
            flat = [{k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()} for row in rows]
            pl.DataFrame(flat, infer_schema_length=None).write_csv(path)
    return path


everywhere = pytest.mark.parametrize("way", [*FILES, "topic", "topic of dicts"])
in_files = pytest.mark.parametrize("way", FILES)


def require_usable(path, **source):
    tally = Tally(None)
    for chunk in tally.follow(read_events(path, Source(**source), SETTINGS)):
        tally.weighted(chunk.rows, ["click"])
    tally.require_mostly_usable()


def pairs(decoded):
    return decoded.rows.select("user_id", "item_id").rows()
