"""One result from every format, however the file is read."""

import bz2
import gzip
import json
import lzma
import zipfile
from collections import Counter
from compression import zstd
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from streamrec.errors import StreamrecError
from streamrec.events.files import base, copies
from streamrec.events.files.reader import (
    as_records,
    fingerprint,
    holds_items,
    items_as_records,
    read_events,
    read_items,
)
from streamrec.events.topics.decoder import SENT_HEADER
from streamrec.settings.sources import Source
from tests.events.records import NOON, SETTINGS, as_messages, decode, decode_items, event, read, record

WRITERS = {"csv": pl.DataFrame.write_csv, "jsonl": pl.DataFrame.write_ndjson, "parquet": pl.DataFrame.write_parquet}
AT = datetime(2025, 3, 14, 12)


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    def write(columns):
        path = tmp_path / f"events [1].{request.param}"
        WRITERS[request.param](pl.DataFrame(columns), path)
        return path

    return write


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 4)


@pytest.mark.parametrize(
    "columns",
    [
        {"user_id": ["7"], "timestamp": ["2025-03-14T13:00:00+01:00"], "value": ["0.1"]},
        {"user_id": [7], "timestamp": [NOON // 1000], "value": [0.1], "note": ["x"]},
        {"user_id": [7.0], "timestamp": [NOON / 1e6], "value": pl.Series([0.1], dtype=pl.Float32)},
        {"user_id": pl.Series(["7"], dtype=pl.Categorical), "timestamp": [AT], "value": [Decimal("0.10")]},
        {
            "user_id": pl.Series([7], dtype=pl.UInt8),
            "timestamp": pl.Series([AT.replace(tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"),
            "value": [0.1],
        },
    ],
)
def test_event_is_the_same_in_any_file_as_on_a_topic(write, columns):
    rows, rejected = read(write(columns | {"item_id": [2**62 + 1]}))
    assert rejected == {}
    assert rows.equals(decode(event(user_id=7, item_id=str(2**62 + 1), timestamp=NOON, value=0.1)).rows)


def test_dates_are_midnights_in_the_source_zone(write):
    path = write({"user_id": ["u"], "item_id": ["t"], "timestamp": [date(2025, 3, 15)]})
    assert read(path, timezone="Etc/GMT-12")[0]["time"].to_list() == [NOON]


def test_rejected_rows_carry_their_line_cause_and_text(write, small_chunks):
    path = write({"user_id": list("abcdef"), "item_id": ["t"] * 6, "value": [1, 1, 1, 1, 1, -77]})
    chunks = list(read_events(path, Source(), SETTINGS))
    [(line, reason)], [text] = chunks[1].rejected, chunks[1].rejected_text
    assert line == (7 if path.suffix == ".csv" else 6)
    assert reason.startswith("value")
    assert "-77" in text
    assert chunks[-1].fraction == 1


def test_identical_rows_all_count_across_chunks_and_only_the_first_matches_the_topic(write, small_chunks):
    rows, _ = read(write({"user_id": ["u1", "u2"] * 5, "item_id": ["t9"] * 10, "timestamp": [NOON] * 10}))
    assert rows["identity"].n_unique() == 10
    assert rows[0].equals(decode(event(timestamp=NOON)).rows)


def test_rows_with_one_event_id_are_one_event(write):
    rows, _ = read(write({"user_id": ["u"] * 2, "item_id": ["t"] * 2, "timestamp": [NOON] * 2, "event_id": ["e"] * 2}))
    assert rows["identity"].n_unique() == 1


def test_sending_a_file_gives_the_events_that_importing_it_does(write, small_chunks):
    columns = {
        "user_id": ["é", "é", None, "é", "b", "é", "c", "d"],
        "item_id": ["t"] * 8,
        "type": ["Listen"] * 8,
        "timestamp": [NOON + 1] * 6 + [None, NOON],
        "event_id": [None] * 4 + ["e", None, None, None],
        "value": [1 / 3] * 7 + [None],
        "played_ms": [12.3456] * 8,
    }
    path = write(columns)
    records = [pair for chunk in as_records(path, Source(played_unit="s"), SETTINGS) for pair in chunk.records]
    imported, _ = read(path, played_unit="s")
    assert decode(*(value for _, value in records)).rows.equals(imported)
    assert [key.decode() for key, _ in records] == imported["user_id"].to_list()
    assert imported["identity"].n_unique() == 7


def test_file_without_times_is_identified_by_place_also_when_sent(write):
    path = write({"user_id": ["u"] * 3, "item_id": ["t"] * 3})
    rows, _ = read(path)
    [chunk] = as_records(path, Source(), SETTINGS)
    assert rows["time"].null_count() == rows["identity"].n_unique() == 3
    assert decode(*(record(value, headers=[(SENT_HEADER, b"")]) for _, value in chunk.records)).rows.equals(rows)
    other, _ = read(write({"user_id": ["u"] * 4, "item_id": ["t"] * 4}))
    assert not set(other["identity"]) & set(rows["identity"])


def test_row_without_a_time_takes_its_neighbours(write, small_chunks):
    times = [None, NOON, NOON + 1, None, None, None]
    rows, _ = read(write({"user_id": ["u"] * 6, "item_id": ["t"] * 6, "timestamp": times}))
    assert rows["time"].to_list() == [NOON] * 2 + [NOON + 1] * 4


@pytest.mark.parametrize("column", [{"when": [AT]}, {"x": [NOON // 10**6]}, {"created_at": ["March 14, 2025"]}])
def test_unmapped_time_column_is_an_error(write, column):
    path = write({"user_id": ["u"], "item_id": ["t"], "play_time": [184], "order_id": [1_700_000_000]} | column)
    [name] = column
    with pytest.raises(StreamrecError, match=f'timestamp = "{name}"'):
        read(path)
    assert read(path, timestamp=name)[0]["time"].null_count() == 0
    assert read(path, timestamp=[])[0]["time"].null_count() == 1


def test_column_that_a_source_names_must_exist(write):
    path = write({"user_id": ["u"], "item_id": ["t"]})
    for field in ("user_id", "timestamp", "value"):
        with pytest.raises(StreamrecError, match="no column Typo, only user_id, item_id"):
            read(path, **{field: "Typo"})


def test_seconds_read_as_milliseconds_are_named(write):
    path = write({"user_id": ["u"], "item_id": ["t"], "timestamp": [NOON // 10**6]})
    [reason] = read(path, time_unit="ms")[1].values()
    assert "seconds read as milliseconds" in reason


def zipped(content, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("events", content)
        archive.writestr("__MACOSX/._events", "")
    return path.read_bytes()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress, zipped])
def test_compressed_file_is_the_same_file_and_a_cut_one_is_explained(write, compress):
    plain = write({"user_id": range(500), "item_id": range(500)})
    packed = plain.with_name("packed")
    content = zipped(plain.read_bytes(), packed) if compress is zipped else compress(plain.read_bytes())
    packed.write_bytes(content)
    assert read(packed)[0].equals(read(plain)[0])
    assert fingerprint(packed) == fingerprint(plain)
    packed.write_bytes(content[:-30])
    with pytest.raises(StreamrecError, match="cannot read"):
        read(packed)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"PAR1 and no more", "cannot read"),
        (b'[\n{"user_id": 1, "item_id": 2},', "cut off"),
        (b'{\n "user_id": 1\n}', "one object on each line"),
        (b"1::2::3\n", "columns if the file has no header, or delimiter"),
        (b"u1,t9\nu2,t8\n", "no column user_id"),
        ("user_id,item_id\n".encode("utf-16"), "UTF-8"),
        (b"user_id,item_id,user_id\n1,2,3\n", "two columns named user_id"),
        (b"user_id,item_id,User ID,type,TYPE\n1,2,3,a,b\n", None),
    ],
)
def test_unusable_file_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "events"
    if content is not None:
        path.write_bytes(content)
    if cause is None:  # an exact name settles which of several alike is meant
        assert read(path)[0].select("user_id", "type").rows() == [("1", "a")]
        return
    with pytest.raises(StreamrecError, match=cause) as error:
        read(path)
    assert str(error.value).isprintable()


def test_json_lines_keep_their_numbers_past_blank_broken_and_huge_lines(tmp_path):
    good = json.dumps(event())
    lines = ["\ufeff" + good, "", good[:-3], "x" * 3_000_000, '{"item_id": "t"}', good]
    (path := tmp_path / "events.jsonl").write_text("\r\n".join(lines), "utf-8")
    rows, rejected = read(path)
    assert len(rows) == 2
    assert list(rejected) == [3, 4, 5]
    assert "larger than" in rejected[4]


def test_parquet_paths_reach_into_structs_and_odd_cells_are_rejected(tmp_path):
    columns = {
        "who": [{"ids": [b"u1"]}, {"ids": [b"\xff"]}, {"ids": []}, {"ids": [b"u4"]}, {"ids": [b"u5"]}],
        "item_id": [1.0, 2.0, 3.0, 2.0**60, 5.0],
        "timestamp": pl.Series([NOON] * 4 + [2**62]).cast(pl.Datetime("us")),
    }
    pl.DataFrame(columns).write_parquet(path := tmp_path / "nested.parquet")
    rows, rejected = read(path, user_id="who.ids.0")
    assert rows.select("user_id", "item_id").rows() == [("u1", "1")]
    assert list(rejected) == [2, 4, 5]


def test_items_file_is_told_from_events_and_can_be_sent(write):
    path = write({"item_id": ["007", None, "8"], "title": ['A, "b"', "lost", None], "available": [None, True, False]})
    assert holds_items(path)
    [chunk], [sent] = read_items(path, SETTINGS), items_as_records(path, SETTINGS)
    assert chunk.rows[:, :3].rows() == [("007", 'A, "b"', None), ("8", None, False)]
    assert [reason for _, reason in chunk.rejected] == ["item_id is missing"]
    assert decode_items(as_messages(value for _, value in sent.records), SETTINGS).rows.equals(chunk.rows)
    assert not holds_items(write({"user_id": ["u"], "item_id": ["t"], "title": ["x"]}))
    assert holds_items(write({"item_id": ["t"], "price": [1]}))
    for like_events in {"Member": ["a", "b"]}, {"when": ["2025-03-14"] * 2}, {"action": ["buy"] * 2}, {}:
        assert not holds_items(write({"item_id": ["s", "t"], **like_events}))
    assert not holds_items(write({"item_id": ["t", "t"], "who": ["ana", "bo"]}))


def test_copies_are_counted_exactly_when_runs_spill_to_disk(monkeypatch):
    monkeypatch.setattr(copies, "RUN_LENGTH", 100)
    rng, counter, seen = np.random.default_rng(0), copies.CopyCounter(), Counter()
    for step in range(40):
        identities = rng.integers(step * 3, step * 3 + 30, rng.integers(0, 60))
        counted = counter.count(identities, identities // 4)
        expected = []
        for identity in identities.tolist():
            expected.append((identity, seen[identity]))
            seen[identity] += 1
        assert sorted(zip(identities.tolist(), counted.tolist(), strict=True)) == sorted(expected)


ODD_COLUMNS = {
    "null": pl.Series([None], dtype=pl.Null),
    "boolean": pl.Series([True]),
    "list": pl.Series([[AT]]),
    "struct": pl.Series([{"a": b"\xff"}]),
    "binary": pl.Series([b"\xff"]),
    "clock": pl.Series([AT.time()]),
    "duration": pl.Series([timedelta(seconds=1)]),
    "decimal": pl.Series([Decimal("70.00")]),
    "huge": pl.Series([2**64 - 1], dtype=pl.UInt64),
    "infinite": pl.Series([float("inf")]),
    "nan": pl.Series([float("nan")]),
    "far time": pl.Series([2**62]).cast(pl.Datetime("ms")),
    "far date": pl.Series([2**31 - 1]).cast(pl.Date),
    "zoned": pl.Series([AT.replace(tzinfo=UTC)]),
}


@pytest.mark.parametrize("kind", ODD_COLUMNS)
@pytest.mark.parametrize("field", ["user_id", "timestamp", "value", "flag"])
def test_parquet_column_of_any_type_is_accounted_for(tmp_path, field, kind):
    columns = {"user_id": ["u"], "item_id": ["t"], "timestamp": [AT], "flag": ["x"], field: ODD_COLUMNS[kind]}
    pl.DataFrame(columns).write_parquet(path := tmp_path / "odd.parquet")
    [chunk] = read_events(path, Source(timezone="Europe/London", ignore={"flag": "y"}), SETTINGS)
    assert len(chunk.rows) + len(chunk.rejected) + chunk.dropped.total() == 1
    assert chunk.rows["time"].is_between(NOON - 10**11, NOON + 10**11).all()
