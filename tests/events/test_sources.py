"""Sources, and the examples that ship with the project."""

import json
import os
from pathlib import Path

import polars as pl
import pytest

from streamrec.errors import StreamrecError
from streamrec.events.batch import IGNORED, NO_USER, NO_WEIGHT
from streamrec.events.files.reader import read_events
from streamrec.settings import load_settings
from streamrec.settings.sources import Source
from tests.events.records import NOON, SETTINGS, decode, event, read, record

EXAMPLES = Path(__file__).parents[2] / "examples/sources"
TIME = "2025-03-14T12:00:00.000Z"


def example(file, name):
    return load_settings(EXAMPLES / f"{file}.toml").source(name)


def assert_events(decoded, *expected):
    assert decoded.rejected == []
    assert decoded.rows.equals(decode(*expected).rows)


def test_segment_on_a_topic_and_in_a_file(tmp_path):
    track = {"type": "track", "event": "Product Viewed", "timestamp": TIME, "userId": "u1", "anonymousId": "a1"}
    calls = [
        track | {"messageId": "m1", "properties": {"product_id": "t9"}},
        track | {"messageId": "m2", "event": "product added", "userId": None, "properties": {"sku": 7}},
        track | {"messageId": "m3", "event": "Signed Up"},
        {"type": "identify", "userId": "u1", "traits": {}},
    ]
    source = example("segment", "segment")
    decoded = decode(*calls, source=source)
    added = event(user_id="a1", item_id=7, type="like", timestamp=NOON, event_id="m2")
    assert_events(decoded, event(timestamp=NOON, event_id="m1"), added)
    assert decoded.dropped == {IGNORED: 1, NO_WEIGHT: 1}
    (path := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, calls)))
    assert next(read_events(path, source, SETTINGS)).rows.equals(decoded.rows)


def test_cloudevents_in_both_modes():
    attributes = {"specversion": "1.0", "id": "e1", "type": "com.example.item.bought", "subject": "t9", "time": TIME}
    expected = event(type="purchase", timestamp=NOON, event_id="e1")
    assert_events(decode(attributes | {"data": {"user": "u1"}}, source=example("cloudevents", "structured")), expected)
    headers = [(f"ce_{name}", value.encode()) for name, value in attributes.items()]
    binary = example("cloudevents", "binary")
    assert_events(decode(record({"user": "u1"}, headers=headers), source=binary), expected)
    bad = record({"user": "u1"}), record({"user": "u1"}, headers=[("ce_subject", b"\xff")])
    reasons = [reason for _, reason in decode(*bad, source=binary).rejected]
    assert reasons == ["item_id is missing (looked in header:ce_subject)", "item_id is not valid UTF-8"]


@pytest.mark.parametrize("wrap", [lambda change: change, lambda change: {"schema": {}, "payload": change}])
def test_debezium(wrap):
    row = {"id": 5, "customer_id": 7, "product_id": 9, "quantity": 2, "created_at": NOON}
    changes = [{"op": op, "before": None, "after": row} for op in "cru"]
    changes += [{"op": "d", "before": row, "after": None}, {"op": "c", "after": row | {"customer_id": None}}]
    decoded = decode(*map(wrap, changes), None, source=example("debezium", "orders"))
    bought = event(user_id=7, item_id=9, type="purchase", timestamp=NOON, event_id=5, value=2)
    assert_events(decoded, bought, bought)
    assert decoded.dropped == {IGNORED: 3, NO_USER: 1}


def test_listenbrainz():
    listen = {"user_name": "u1", "listened_at": NOON // 10**6, "recording_msid": "unmatched"}
    matched = {"mbid_mapping": {"recording_mbid": "t9"}, "additional_info": {"duration_ms": 201_000}}
    listens = listen | {"track_metadata": matched}, listen | {"track_metadata": {"mbid_mapping": None}}
    heard = event(type="listen", timestamp=NOON)
    decoded = decode(*listens, source=example("listenbrainz", "listenbrainz"))
    assert_events(decoded, heard | {"duration_ms": 201_000}, heard | {"item_id": "unmatched"})


def test_online_retail_as_published_gives_the_cleaned_log():
    data = Path(os.environ.get("BENCH_DATA", ""))
    if not (data / "shop-raw.parquet").exists():
        pytest.skip("BENCH_DATA does not hold shop-raw.parquet")
    chunks = list(read_events(data / "shop-raw.parquet", example("online-retail", "shop"), SETTINGS))
    assert not any(chunk.rejected for chunk in chunks)
    cleaned, _ = read(data / "shop.parquet")
    assert pl.concat([chunk.rows for chunk in chunks]).sort("identity").equals(cleaned.sort("identity"))


def test_key_units_and_constants():
    source = Source(
        user_id="key:", played_ms="secs", played_unit="s", value="n", constants={"type": "listen", "value": 3}
    )
    values = [{"item_id": "t9", "secs": 29.5, "type": "unread"}, {"item_id": "t9", "secs": 30, "n": 0}]
    rows = decode(*(record(value, key=b"u1") for value in values), source=source).rows
    assert rows.select("user_id", "type", "value", "skipped").rows() == [
        ("u1", "listen", 3, True),
        ("u1", "listen", 0, False),
    ]


def test_user_is_missing_only_if_no_path_is_there():
    values = [{"item_id": "t"} | user for user in ({}, {"a": {}}, {"a": None}, {"b": ""}, {"a": {"id": ""}, "b": "u"})]
    decoded = decode(*values, source=Source(user_id=["a.id", "b"]))
    assert ([index for index, _ in decoded.rejected], decoded.dropped, len(decoded.rows)) == ([0, 1], {NO_USER: 2}, 1)


@pytest.mark.parametrize(
    ("pattern", "dropped"),
    [(True, [True]), (7, [7, 7.0, "7"]), ("a.*", ["a.b"]), ("", [None]), ("*", [True, 7, 7.0, "7", "a.b", "axb", {}])],
)
def test_ignore_patterns(pattern, dropped):
    flags = [True, 7, 7.0, "7", "a.b", "axb", {}, None]
    rows = decode(
        *(event(item_id=repr(flag), flag=flag) for flag in flags), source=Source(ignore={"flag": pattern})
    ).rows
    assert set(map(repr, flags)) - set(rows["item_id"]) == set(map(repr, dropped))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('user = "x"', "unknown setting sources.s.user"),
        ('timezone = "Mars/Olympus"', "not a time zone"),
        ('timezone = "localtime"', "not a time zone"),
        ('encoding = "rot13"', "not a text encoding"),
        ("item_id = []", "need a path"),
        ('constants = { value = "two" }', "must be a number"),
    ],
)
def test_bad_source_is_named(tmp_path, line, cause):
    (path := tmp_path / "settings.toml").write_text(f"[sources.s]\n{line}")
    with pytest.raises(StreamrecError, match=cause):
        load_settings(path)
