"""Aliases and impressions, on every way in."""

import json

import pytest

from streamrec.errors import BadRequestError, StreamrecError
from streamrec.events.batch import ALIAS_COLUMNS, IMPRESSION_COLUMNS
from streamrec.events.files.reader import as_records, read_events
from streamrec.events.terms import NO_USER
from streamrec.events.topics.decoder import EventDecoder
from streamrec.events.topics.posted import BodyChecker
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source
from tests.events.records import NOON, NOW, SETTINGS, as_messages, decode, event
from tests.events.ways import everywhere, in_files, save

AT = "2025-03-14T12:00:00Z"
ALIAS = {"type": "alias", "user_id": "ana", "previous_id": "device-7", "timestamp": AT}
MIXED = [
    event(type="click", timestamp=AT, slot="deals", previous_id="other"),
    ALIAS,
    event(type="Impression", timestamp=AT),
    event(type="impression", timestamp=AT, slot="deals", variant="capped"),
]


@everywhere
def test_both_are_kept_apart_from_events(load):
    decoded = load(MIXED)
    assert decoded.rows.equals(decode(event(timestamp=AT)).rows)
    assert (decoded.aliases.schema, decoded.impressions.schema) == (ALIAS_COLUMNS, IMPRESSION_COLUMNS)
    assert decoded.aliases.rows() == [("ana", "device-7", NOON)]
    shown = [("u1", "t9", "default", None, NOON), ("u1", "t9", "deals", "capped", NOON)]
    assert decoded.impressions.drop("identity").rows() == shown
    assert decoded.impressions.equals(decode(*MIXED).impressions)


@pytest.mark.parametrize("identified", [{"timestamp": AT}, {"event_id": "page-1"}])
def test_the_slot_is_part_of_an_impressions_identity_and_the_variant_is_not(identified):
    extras = [{}, {"slot": "default", "variant": "b"}, {"slot": "deals"}]
    plain, named, other = decode(*(event(type="impression", **identified, **e) for e in extras)).impressions["identity"]
    assert plain == named != other


@everywhere
def test_a_source_maps_them_and_a_list_holds_many_impressions(load):
    rows = [
        {"who": "ana", "what": "Shelf Viewed", "shelf": "deals", "shown": ["a", "b"]},
        {"who": "ana", "what": "login", "cookie": 7},
    ]
    paths = {"user_id": "who", "type": "what", "each": "shown", "item_id": "each:", "slot": "shelf"}
    decoded = load(rows, **paths, previous_id="cookie", types={"Shelf Viewed": "impression", "login": "alias"})
    assert decoded.impressions.select("item_id", "slot").rows() == [("a", "deals"), ("b", "deals")]
    assert decoded.aliases.drop("time").rows() == [("ana", "7")]


@in_files
def test_a_file_of_aliases_needs_no_items(load):
    assert load([ALIAS]).aliases.rows() == [("ana", "device-7", NOON)]
    assert len(load([{"user_id": "ana", "previous_id": "d"}], constants={"type": "alias"}).aliases) == 1


def test_their_fields_are_checked_only_in_their_own_records():
    odd = {"slot": {}, "variant": ["red"], "previous_id": "x" * 300}
    decoded = decode(
        event(**odd),
        ALIAS | odd,
        ALIAS | {"previous_id": None},
        event(type="impression", **odd),
        {"type": "impression", "user_id": "ana"},
        ALIAS | {"previous_id": "undefined"},
    )
    assert [reason for _, reason in decoded.rejected] == [
        "previous_id is longer than 256 bytes",
        "previous_id is missing",
        "slot is neither text nor a number",
        "item_id is missing",
    ]
    assert (decoded.valid, len(decoded.rows), decoded.dropped) == (1, 1, {NO_USER: 1})


@pytest.mark.parametrize(
    ("settings", "source", "kinds"),
    [
        ({"weights": {"Impression": 0.1, "alias": 1}}, {}, ["impression", "alias"]),
        ({"ignore_types": ["Impression", "alias"]}, {}, ["impression", "alias"]),
        ({}, {"types": {"impression": "click", "alias": "like"}}, ["click", "like"]),
    ],
)
def test_settings_that_give_these_types_a_meaning_keep_it(settings, source, kinds):
    records = as_messages([event(type="impression"), event(type="alias", previous_id="d")])
    decoded = EventDecoder(Source(**source), EventSettings(**settings)).decode(records, "topic", NOW)
    assert (decoded.rows["type"].to_list(), decoded.valid) == (kinds, 2)


def test_sent_and_posted_records_mean_the_same(tmp_path):
    path = save(tmp_path / "mixed.csv", [*MIXED, MIXED[-1]])
    [chunk], [sent] = read_events(path, Source(), SETTINGS), as_records(path, Source(), SETTINGS)
    received = decode(*(value for _, value in sent.records))
    assert received.impressions.equals(chunk.impressions)
    assert (received.aliases.rows(), chunk.impressions["identity"].n_unique()) == (chunk.aliases.rows(), 3)

    checker = BodyChecker(Source(), Source(topic="events"), SETTINGS)
    checked = checker.check(json.dumps(MIXED).encode(), NOW)
    received = decode(*(value for _, value in checked.records))
    assert received.impressions.equals(decode(*MIXED).impressions)
    assert (received.aliases.rows(), checked.warnings) == (chunk.aliases.rows(), [])
    with pytest.raises(BadRequestError, match="record 0: previous_id is missing"):
        checker.check(b'{"type": "alias", "user_id": "ana"}', NOW)
    misreading = BodyChecker(Source(), Source(topic="events", slot="shelf"), SETTINGS)
    with pytest.raises(StreamrecError, match="would misread"):
        misreading.check(json.dumps(MIXED).encode(), NOW)
