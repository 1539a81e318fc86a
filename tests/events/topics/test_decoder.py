import json

import pytest

from streamrec.events.batch import EVENT_COLUMNS, ITEM_COLUMNS
from streamrec.events.terms import NO_USER, NO_WEIGHT
from streamrec.settings.sources import Source
from tests.events.records import (
    NOON,
    NOW,
    RECORD_TIME,
    SETTINGS,
    as_messages,
    decode,
    decode_items,
    event,
    microseconds,
    record,
)

GOOD = event(type="listen", timestamp="2025-03-14T12:00:00Z", event_id="e1", value=2, played_ms=184_000)


def test_contract_event_becomes_one_row():
    rows = decode(GOOD | {"type": "Listen", "unknown": {"nested": [1]}}).rows
    assert rows.schema == EVENT_COLUMNS
    assert rows.drop("identity").rows() == [("u1", "t9", "listen", NOON, 2.0, False)]


def test_only_user_and_item_are_required():
    assert decode(event()).rows.drop("identity").rows() == [("u1", "t9", "click", RECORD_TIME, 1.0, False)]


def test_empty_batch_has_the_columns():
    assert decode().rows.schema == EVENT_COLUMNS
    assert decode_items([], SETTINGS).rows.schema == ITEM_COLUMNS


@pytest.mark.parametrize("stamp", [(0, -1), (1, NOW)])
def test_clock_stands_in_for_a_record_time_that_is_absent_or_far_ahead(stamp):
    assert decode(record(event(), timestamp=stamp)).rows["time"].to_list() == [NOW]


@pytest.mark.parametrize(
    ("given", "read"),
    [(7, "7"), (7.0, "7"), ("007", "007"), ("7.0", "7.0"), (-7.5, "-7.5"), (" é/😀", " é/😀"), ("é" * 128, "é" * 128)]
    + [(big, str(big)) for big in (2**53 + 1, 2**64 - 1, 10**30 + 1, 10**60 + 1)],
)
def test_ids_are_exact_whatever_their_neighbours(given, read):
    for neighbour in (given, 1, 1.5, "x"):
        assert decode(event(user_id=given), event(user_id=neighbour)).rows["user_id"][0] == read


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (json.dumps(GOOD).encode()[:-9], "truncated"),
        (None, "no value"),
        (b"", "no value"),
        (b"[1]", "not a JSON object"),
        (b"null", "not a JSON object"),
        (b"\0\0\0\0\1\2avro", "Schema Registry"),
        (b'{"user_id": "\xff", "item_id": "t"}', "UTF-8"),
        (b'{"item_id": "t", "user_id": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
        (b'{"item_id": "t", "user_id": "u", "value": 1e999}', "out of range"),
        (event(padding="x" * 900_000), "larger than events.max_bytes"),
        ({"item_id": "t9"}, "user_id is missing"),
        ({"user_id": "u1"}, "item_id is missing"),
        (event(item_id=""), "item_id is missing"),
        (event(user_id="a\0b"), "user_id holds NUL"),
        (event(item_id="a\ud83d"), "item_id holds NUL or a lone surrogate"),
        (event(item_id="\udc00a"), "lone surrogate"),
        (event(type="a\0"), "type holds NUL"),
        (event(user_id="é" * 129), "longer than 256 bytes"),
        (event(event_id="e" * 257), "event_id is longer"),
        (event(user_id=True), "neither text nor a number"),
        (event(item_id={"id": 1}), "neither text nor a number"),
        (event(item_id=1e22), "too large to be exact"),
        (event(value=1e308), "not between 0 and 1,000,000"),
        (event(value=10**400), "value"),
        (event(value=-1), "not between 0"),
        (event(value="NaN"), "not between 0"),
        (event(value="lots\0\n"), r'value "lots\x00" is not a number'),
        (event(value=True), "neither text nor a number"),
        (event(played_ms=-5), "played_ms"),
        (event(timestamp="yesterday"), "not a date and time"),
        (event(timestamp="2025-02-30T00:00:00Z"), "not a date and time"),
        (event(timestamp="2025-03-14T25:00:00Z"), "not a date and time"),
        (event(timestamp="01/02/2025"), "day-first and month-first"),
        (event(timestamp="0001-01-01T00:00:00Z"), "before 1970"),
        (event(timestamp=1_741_953), "seconds read as milliseconds"),
        (event(timestamp=NOW + 3601 * 10**6), "ahead of the clock"),
        (event(timestamp=1e300), "ahead of the clock"),
        (event(timestamp=10**30), "ahead of the clock"),
    ],
    ids=lambda given: str(given)[:40],
)
def test_bad_record_gets_its_cause_and_spares_its_neighbours(value, cause):
    decoded = decode(GOOD, value, GOOD)
    [(index, reason)] = decoded.rejected
    assert index == 1
    assert cause in reason
    assert decoded.rows.equals(decode(GOOD, GOOD).rows)
    assert decode(value).rejected[0].index == 0


def test_lone_surrogate_in_an_unread_field_does_no_harm():
    assert decode(event(user_id="😀\\ud83d", note="cut \ud83d")).rows["user_id"].to_list() == ["😀\\ud83d"]


def test_json_behind_a_schema_registry_frame_is_read():
    assert decode(b"\0\0\0\0\7" + json.dumps(GOOD).encode()).rows.equals(decode(GOOD).rows)


def test_ordinary_traffic_is_dropped_by_cause():
    decoded = decode(event(user_id=None), {"user_id": ""}, {"user_id": "u1", "type": "login"}, event(type="share"))
    assert (decoded.rejected, decoded.dropped) == ([], {NO_USER: 2, NO_WEIGHT: 1})
    assert decoded.rows["type"].to_list() == ["share"]  # the weights in force decide, later


@pytest.mark.parametrize(
    ("fields", "skipped"),
    [
        ({"played_ms": 29_999}, True),
        ({"played_ms": 0, "duration_ms": 0}, True),
        ({"played_ms": 30_000, "duration_ms": 600_000}, False),
        ({"played_ms": 9_999, "duration_ms": 20_000}, True),
        ({"played_ms": 10_000, "duration_ms": 20_000}, False),
        ({"duration_ms": 20_000}, False),
        ({"played_ms": 5, "type": "like"}, False),
    ],
)
def test_short_listen_is_a_skip(fields, skipped):
    assert decode(event(type="listen") | fields).rows["skipped"].to_list() == [skipped]


SPELLINGS = [
    *[NOON // 10**6, NOON / 10**6, NOON // 1000, NOON, NOON * 1000 + 999, str(NOON // 1000), "1.7419536e9"],
    *["2025-03-14T12:00:00Z", "2025-03-14T12:00:00.000Z", "2025-03-14t12:00:00.000000999z", "2025-03-14 12:00:00"],
    *["2025-03-14T13:00:00+01:00", "2025-03-14T06:30:00-0530", "2025-03-14 14:00:00+02", "2025-03-14 12:00:00 UTC"],
    *["2025-03-14T12:00", "20250314T120000Z", "2025-03-14T13:00:00+01:00[Europe/Paris]", "2025/3/14 12:00"],
    *[
        "14/03/2025 12:00",
        "3/14/25 12:00 PM",
        "14.03.2025, 12:00:00",
        "14-Mar-2025 12:00",
        "14/Mar/2025:12:00:00 +0000",
    ],
    *[
        "March 14th, 2025 at 12:00 p.m.",
        "Fri, 14 Mar 2025 12:00:00 GMT",
        "2025年3月14日 12:00",
        "2025-03-13T24:00-12:00",
    ],
]


def test_every_spelling_of_an_instant_is_the_same_event():
    events = [event(timestamp=spelling) for spelling in SPELLINGS]
    expected = decode(event(timestamp=NOON, value=1, type="CLICK")).rows.row(0)
    assert expected[3] == NOON
    assert decode(*events).rows.rows() == [expected] * len(events)
    assert [decode(one).rows.row(0) for one in events] == [expected] * len(events)


@pytest.mark.parametrize(
    ("written", "instant"),
    [
        ("2025-01-15 12:00:00", (2025, 1, 15, 12)),
        ("15 May 2025 12:30 am", (2025, 5, 14, 23, 30)),
        (20250515, (2025, 5, 14, 23)),
        ("2025-05-15T12:00:00Z", (2025, 5, 15, 12)),
        ("2025-03-30 01:30:00", (2025, 3, 30, 1, 30)),  # skipped by the clocks
        ("2024-10-27 01:30:00", (2024, 10, 27, 0, 30)),  # shown twice
    ],
)
def test_source_zone_applies_to_times_that_name_none(written, instant):
    rows = decode(event(timestamp=written), source=Source(timezone="Europe/London")).rows
    assert rows["time"].to_list() == [microseconds(*instant)]


@pytest.mark.parametrize(
    "written", ["March 2025", "14 March", "2025-03", "14/03/5", "14/03/202", "14/03-25", "Tue. 1/2", "0000-01-01"]
)
def test_partial_or_unclear_date_is_refused(written):
    assert len(decode(event(timestamp=f"{written} 12:00"), source=Source(date_order="day-first")).rejected) == 1


def identity(value, **options):
    return decode(value, **options).rows["identity"].item()


def test_event_id_alone_identifies_an_event():
    assert identity(event(event_id=7)) == identity(event(event_id="7", item_id="other", timestamp=NOON))
    assert identity(event(event_id="a")) != identity(event(event_id="b"))


def test_each_field_identifies_an_event_with_a_time():
    changes = [{}, {"item_id": "t8"}, {"type": "like"}, {"timestamp": NOON + 1}, {"value": 2}, {"played_ms": 0}]
    changes += [{"duration_ms": 0}, {"streamrec_copy": 1}]
    assert len({identity(event(timestamp=NOON) | change) for change in changes}) == len(changes)
    assert identity(record(event(timestamp=NOON), 5)) == identity(event(timestamp=NOON, event_id=""))


def test_place_identifies_an_event_with_neither():
    places = [identity(event()), identity(record(event(), 1)), identity(record(event(), partition=1))]
    assert len({*places, identity(event(), topic_id="recreated")}) == 4
    assert identity(event()) == places[0]


def test_identities_never_change_because_they_are_stored():
    values = event(event_id="e1"), event(timestamp=NOON), event(timestamp=NOON, streamrec_copy=1), event()
    assert decode(*values).rows["identity"].to_list() == [
        2269290854245001967,
        347665708757996365,
        -7311388340109492195,
        5297449756710565363,
    ]


def test_items_keep_their_order_and_leave_out_what_they_do_not_say():
    values = [{"item_id": 7, "title": "Kettle"}, {"title": "x"}, {"item_id": "7", "available": False}, None]
    values += [
        {"item_id": "a", "title": "\0"},
        {"item_id": "a", "available": "perhaps"},
        {"item_id": "b", "title": 1984},
    ]
    decoded = decode_items(as_messages(values), SETTINGS)
    assert decoded.rows[:, :3].rows() == [("7", "Kettle", None), ("7", None, False), ("b", "1984", None)]
    assert [index for index, _ in decoded.rejected] == [1, 3, 4, 5]
