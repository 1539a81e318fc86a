"""Sources, and the examples that ship with the project."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from streamrec.errors import StreamrecError
from streamrec.events.files.reader import read_events
from streamrec.events.terms import IGNORED, NO_ITEM, NO_USER, NO_WEIGHT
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
        {"type": "page", "userId": "u1"},
        {"type": "identify", "timestamp": TIME, "userId": "u1", "anonymousId": "a1", "traits": {}},
        {"type": "alias", "timestamp": TIME, "userId": "u1", "previousId": "a2", "anonymousId": "a1"},
        {"type": "identify", "timestamp": TIME, "userId": "u1"},
    ]
    source = example("segment", "segment")
    decoded = decode(*calls, source=source)
    added = event(user_id="a1", item_id=7, type="like", timestamp=NOON, event_id="m2")
    assert_events(decoded, event(timestamp=NOON, event_id="m1"), added)
    assert decoded.dropped == {IGNORED: 1, NO_WEIGHT: 1}
    (path := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, calls)))
    [chunk] = read_events(path, source, SETTINGS)
    assert chunk.rows.equals(decoded.rows)
    for read_so in decoded, chunk, decode(*calls, source=example("segment-orders", "segment")):
        assert read_so.aliases.rows() == [("u1", "a1", NOON), ("u1", "a2", NOON), ("u1", "u1", NOON)]


def test_cloudevents_in_both_modes():
    attributes = {
        "specversion": "1.0",
        "id": "e1",
        "source": "/shop",
        "type": "com.example.item.bought",
        "subject": "t9",
        "time": TIME,
    }
    expected = event(type="purchase", timestamp=NOON, event_id="/shop e1")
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


def test_cloudevents_of_two_sources_may_share_an_id():
    events = [{"id": "1", "source": name, "subject": "t", "data": {"user": "u"}} for name in ("/web", "/app")]
    assert decode(*events, source=example("cloudevents", "structured")).rows["identity"].n_unique() == 2


def test_debezium_numbers_are_wall_clock_times_and_other_epochs_are_not():
    source = example("debezium", "orders").model_copy(update={"timezone": "Asia/Tokyo"})
    wall_clock = NOON + 9 * 3600 * 10**6
    times = [wall_clock, wall_clock // 1000, wall_clock * 1000, TIME]
    changes = [{"op": "c", "after": {"customer_id": 7, "product_id": 9, "created_at": time}} for time in times]
    for batch in (changes, changes[:3]):
        assert set(decode(*batch, source=source).rows["time"]) == {NOON}
    assert decode(event(timestamp=NOON), source=Source(timezone="Asia/Tokyo")).rows["time"].item() == NOON


def test_wall_clock_numbers_that_avro_or_parquet_label_as_utc(tmp_path):
    row = event(timestamp=datetime(2025, 3, 14, 21, tzinfo=UTC))
    clock = {"timezone": "Asia/Tokyo", "local_epoch": True}
    pl.DataFrame([row]).write_parquet(path := tmp_path / "rows.parquet")
    assert read(path, **clock)[0]["time"].item() == NOON
    assert decode(b"avro", source=Source(**clock), deserialize=lambda _: row).rows["time"].item() == NOON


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
        ('item_id = "each:id"', "needs the setting each"),
        ("item_id = { join = [] }", "item_id"),
        ('item_id = { join = ["a"], sep = "-" }', "unknown setting sources.s.item_id.*sep"),
        ('constants = { user_id = "" }', "cannot be empty"),
        ('delimiter = ""', "cannot be empty"),
        ('escape = "ab"', "one character"),
        ('constants = { value = "two" }', "must be a number"),
    ],
)
def test_bad_source_is_named(tmp_path, line, cause):
    (path := tmp_path / "settings.toml").write_text(f"[sources.s]\n{line}")
    with pytest.raises(StreamrecError, match=cause):
        load_settings(path)


def read_example(tmp_path, content, file, name):
    (path := tmp_path / "export").write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    [chunk] = read_events(path, example(file, name), SETTINGS)
    return chunk


def test_segment_orders(tmp_path):
    track = {"type": "track", "timestamp": TIME, "userId": "u1"}
    products = [{"product_id": "t9", "sku": "S-9", "quantity": 2}, {"sku": "S-8"}]
    calls = [
        track | {"messageId": "m1", "event": "Product Viewed", "properties": {"product_id": "t9"}},
        track | {"messageId": "m2", "event": "Order Completed", "properties": {"order_id": "o", "products": products}},
    ]
    bought = event(type="purchase", timestamp=NOON, event_id="m2")
    expected = event(timestamp=NOON, event_id="m1"), bought | {"value": 2}, bought | {"item_id": "S-8"}
    assert_events(decode(*calls, source=example("segment-orders", "segment")), *expected)
    assert_events(read_example(tmp_path, calls, "segment-orders", "segment"), *expected)


def test_ga4_as_json_and_parquet(tmp_path):
    row = {"event_date": "20250314", "event_timestamp": str(NOON), "user_id": None, "user_pseudo_id": "17.42"}
    items = [{"item_id": "t9", "quantity": "2"}, {"item_id": "(not set)", "quantity": None}]
    rows = [
        row | {"event_name": "page_view", "items": []},
        row | {"event_name": "view_item", "items": [{"item_id": "t9", "quantity": None}]},
        row | {"event_name": "purchase", "user_id": "u1", "items": items},
    ]
    pl.DataFrame(rows).cast({"event_timestamp": pl.Int64}).write_parquet(path := tmp_path / "events.parquet")
    for chunk in (read_example(tmp_path, rows, "ga4", "ga4"), *read_events(path, example("ga4", "ga4"), SETTINGS)):
        assert_events(chunk, event(user_id="17.42", timestamp=NOON), event(type="purchase", timestamp=NOON, value=2))
        assert chunk.dropped == {IGNORED: 1, NO_ITEM: 1}


def test_snowplow(tmp_path):
    action = "unstruct_event_com_snowplowanalytics_snowplow_ecommerce_snowplow_ecommerce_action_1"
    products = "contexts_com_snowplowanalytics_snowplow_ecommerce_product_1"
    row = {"event": "unstruct", "event_id": "e", "user_id": None, "domain_userid": "u1", "derived_tstamp": TIME}
    rows = [
        row | {"event": "page_view"},
        row | {action: {"type": "list_view"}, products: [{"id": "t1"}, {"id": "t2"}]},
        row | {action: {"type": "transaction"}, products: [{"id": "t9", "quantity": 3}, {"id": "t8"}]},
    ]
    bought = event(type="purchase", timestamp=NOON, event_id="e")
    chunk = read_example(tmp_path, rows, "snowplow", "snowplow")
    assert_events(chunk, bought | {"value": 3}, bought | {"item_id": "t8"})


def test_shopify(tmp_path):
    export = (
        "Name,Email,Financial Status,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem sku\n"
        "#1001,u1,paid,2025-03-14 08:05:00 -0400,2025-03-14 08:00:00 -0400,2,Kettle,t9\n"
        "#1001,u1,,,,1,Mug,\n"
        "#1002,,paid,,2025-03-14 09:00:00 -0400,1,Tea,t7\n"
    )
    bought = event(type="purchase", timestamp=NOON, event_id="#1001")
    chunk = read_example(tmp_path, export, "shopify", "shopify")
    assert_events(chunk, bought | {"value": 2}, bought | {"item_id": "Mug"})
    assert chunk.dropped == {NO_USER: 1}


def test_personalize(tmp_path):
    export = "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE\nu1,t9,1741953600,View,\nu1,t9,1741953600,Purchase,9.5\n"
    chunk = read_example(tmp_path, export, "personalize", "personalize")
    assert_events(chunk, event(timestamp=NOON), event(timestamp=NOON, type="purchase"))


def test_spotify(tmp_path):
    names = "master_metadata_album_artist_name", "master_metadata_track_name"
    play = {"ts": "2025-03-14T12:00:00Z", "ms_played": 4000, "reason_end": "fwdbtn"}
    extended = [play | dict(zip(names, ["Nord", "null"], strict=True)), play | dict.fromkeys(names)]
    account = [{"endTime": "2025-03-14 12:00", "artistName": "Nord", "trackName": "null", "msPlayed": 4000}]
    heard = event(user_id="me", item_id="Nord - null", type="listen", timestamp=NOON, played_ms=4000)
    assert_events(read_example(tmp_path, extended, "spotify", "extended"), heard)
    assert_events(read_example(tmp_path, account, "spotify", "account"), heard)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("csv", "userId,movieId,rating,timestamp\n1,31,4.0,1741953600\n"),
        ("dat", "1::31::4::1741953600\n"),
        ("100k", "1\t31\t4\t1741953600\n"),
    ],
)
def test_movielens(tmp_path, name, content):
    chunk = read_example(tmp_path, content, "movielens", name)
    assert_events(chunk, event(user_id=1, item_id=31, value=4, timestamp=NOON))
