"""A source's settings mean the same on a topic and in every format."""

from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest

from streamrec.errors import StreamrecError
from streamrec.events.fields import elements
from streamrec.events.fields.cells import id_text
from streamrec.events.files import base
from streamrec.events.terms import EMPTY_LIST, IGNORED, NO_ITEM, NO_USER
from streamrec.events.topics.decoder import SENT_HEADER, EventDecoder
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source
from tests.events.records import NOON, NOW, SETTINGS, as_messages, decode, event, record
from tests.events.ways import everywhere, in_files, pairs, require_usable, save


@everywhere
@pytest.mark.parametrize("piece_rows", [2, 1000])
def test_each_element_is_an_event_and_a_bad_one_costs_only_itself(load, monkeypatch, piece_rows):
    monkeypatch.setattr(elements, "PIECE_ROWS", piece_rows)
    lines = [{"SKU": "a", "n": 2}, {"SKU": "b", "n": -1}, {"SKU": "fee", "n": 1}, {"SKU": "c", "n": None}]
    rows = [
        {"user_id": "u1", "lines": lines, "item": None},
        {"user_id": "u2", "lines": [], "item": None},
        {"user_id": "u3", "lines": None, "item": "d"},
        {"user_id": "u4", "lines": [], "item": "e"},
    ]
    decoded = load(rows, each="lines", item_id=["each:sku", "item"], value="each:n", ignore={"each:sku": "fee"})
    assert pairs(decoded) == [("u1", "a"), ("u1", "c"), ("u3", "d"), ("u4", "e")]
    assert decoded.rows["value"].to_list() == [2, 1, 1, 1]
    assert decoded.rows["identity"].n_unique() == 4
    assert [reason[:16] for _, reason in decoded.rejected] == ["element 1: value"]
    assert decoded.dropped == {EMPTY_LIST: 1, IGNORED: 1}


@everywhere
def test_identical_elements_all_count(load):
    decoded = load([{"user_id": "u1", "timestamp": NOON, "items": [7, 8, 7]}], each="items", item_id="each:")
    expected = (event(item_id=item, timestamp=NOON, streamrec_copy=copy) for item, copy in [(7, 0), (8, 0), (7, 1)])
    assert decoded.rows.equals(decode(*expected).rows)


@everywhere
def test_list_past_the_limit_is_one_rejection(load):
    rows = [{"user_id": "u", "items": [1] * size} for size in (elements.MAX_ELEMENTS + 1, elements.MAX_ELEMENTS)]
    decoded = load(rows, each="items", item_id="each:")
    assert [reason for _, reason in decoded.rejected] == ["items has more than 10,000 elements"]
    assert len(decoded.rows) == elements.MAX_ELEMENTS


def test_record_with_many_bad_elements_is_one_dead_letter():
    source = Source(each="items", item_id="each:")
    decoded = decode({"user_id": "u", "items": [1]}, b"{", {"user_id": "u", "items": [{}, 2, None]}, source=source)
    assert [index for index, _ in decoded.rejected] == [1, 2]
    assert "and 1 more" in decoded.rejected[1].reason
    assert pairs(decoded) == [("u", "1"), ("u", "2")]
    assert len(decode(source=source).rows) == 0


@in_files
def test_elements_are_checked_for_wrong_and_unread_fields(load):
    rows = [{"user_id": "u", "steps": [{"id": 1, "ms": NOON // 1000, "did": "purchase"}]}]
    source = {"each": "steps", "item_id": "each:id"}
    with pytest.raises(StreamrecError, match='timestamp = "each:ms"'):
        load(rows, **source)
    with pytest.raises(StreamrecError, match='type = "each:did"'):
        load(rows, **source, timestamp="each:ms")
    with pytest.raises(StreamrecError, match='type = "each:Type"'):
        load([{"user_id": "u", "steps": [{"id": 1, "Type": "carts"}]}], **source)
    with pytest.raises(StreamrecError, match="no column each:typo"):
        load(rows, **source, value="each:typo")


@everywhere
def test_joined_id_is_absent_if_any_part_is(load):
    rows = [{"a": "x", "b": 7.0, "c": None}, {"a": None, "b": 1.0, "c": "z"}, {"a": "undefined", "b": 2.0, "c": None}]
    rows += [{"a": "x", "b": None, "c": None}]
    decoded = load(rows, item_id=[{"join": ["a", "b"], "separator": " - "}, "c"], constants={"user_id": 5})
    assert pairs(decoded) == [("5", "x - 7"), ("5", "z")]
    assert (decoded.dropped, len(decoded.rejected)) == ({NO_ITEM: 1}, 1)


@everywhere
def test_placeholder_ids_fall_back_or_are_dropped(load, way):
    given = [
        ("undefined", "d", "t"),
        ("null", None, "t"),
        ("u", "d", "(not set)"),
        ("NA", "d", "t"),
        ("Null", "d", "t"),
    ]
    rows = [{"user": user, "device": device, "item_id": item} for user, device, item in given]
    paths = {"user_id": ["user", "device"]}
    decoded = load(rows, **paths)
    assert decoded.rows["user_id"].to_list() == ["d", "d" if way == "csv" else "NA", "Null"]
    assert (decoded.dropped, decoded.rejected) == ({NO_USER: 1, NO_ITEM: 1}, [])
    for everything in (load(rows, **paths, missing=[]), load(rows, EventSettings(missing=[]), **paths)):
        assert pairs(everything) == [(user, item) for user, _, item in given]


@everywhere
@pytest.mark.parametrize("free", [0, 0.0, "0"])
def test_number_is_ignored_however_the_format_writes_it(load, free):
    rows = [event(item_id=n, price=price) for n, price in enumerate([0.0, 0.05, 10.0])]
    assert load(rows, ignore={"price": free}).rows["item_id"].to_list() == ["1", "2"]


@everywhere
def test_boolean_is_ignored_in_any_case(load):
    assert len(load([event(bot=flag) for flag in ("True", "TRUE", "False")], ignore={"bot": True}).rows) == 1


@everywhere
def test_number_can_be_a_placeholder(load):
    decoded = load([event(user_id=user) for user in (0.0, 10.0)], missing=[0])
    assert (pairs(decoded), decoded.dropped) == ([("10", "t9")], {NO_USER: 1})


@pytest.mark.parametrize("way", ["csv"])
def test_a_list_of_missing_ids_that_is_given_is_exact(load):
    assert pairs(load([event(user_id="NA")], EventSettings(missing=SETTINGS.missing))) == [("NA", "t9")]


@pytest.mark.parametrize(
    ("users", "usable"), [(["0", "0", "0", "u"], True), (["0", "", "", "u"], False), (["0"], False)]
)
def test_guests_may_be_most_rows_but_not_all(tmp_path, users, usable):
    path = save(tmp_path / "rows.csv", [event(user_id=user) for user in users])
    with nullcontext() if usable else pytest.raises(StreamrecError, match="no user"):
        require_usable(path, missing="0")


@everywhere
def test_name_may_have_dots_in_it(load):
    rows = [{"who.id": user, "item_id": "t", "Props.Kind": "like"} for user in ("u", None)]
    decoded = load(rows, user_id="who.id", type="props.kind")
    assert (decoded.rows.select("user_id", "type").rows(), decoded.dropped) == ([("u", "like")], {NO_USER: 1})


def test_flat_and_nested_records_may_share_a_topic():
    values = [{"a.b": "flat"}, {"a": {"b": "nested"}}, {"a": {"b": "nested"}, "a.b": "both"}] * 2
    decoded = decode(*values, source=Source(item_id="a.b", constants={"user_id": "me"}))
    assert decoded.rows["item_id"].to_list() == ["flat", "nested", "both"] * 2


def test_sent_record_keeps_an_id_that_its_own_source_allowed():
    assert pairs(decode(record(event(item_id="null"), headers=[(SENT_HEADER, b"")]))) == [("u1", "null")]


@everywhere
def test_names_match_in_any_case_and_the_exact_one_wins(load):
    row = {"User ID": "u1", "itemId": "wrong", "item_id": "t9", "EVENT_TYPE": "like", "TimeStamp": NOON, "Value": 2}
    assert load([row] * 3).rows[0].equals(decode(event(type="like", timestamp=NOON, value=2)).rows)
    assert load([event(event_type="like", type="purchase")]).rows["type"].to_list() == ["purchase"]


@pytest.mark.parametrize("way", ["jsonl", "parquet", "topic"])
def test_nested_names_match_in_any_case(load):
    assert pairs(load([{"Who": {"UserId": "u"}, "item_id": "t"}], user_id="who.user_id")) == [("u", "t")]


def test_records_with_any_mix_of_keys_decode_as_they_would_alone():
    rng, names = np.random.default_rng(0), ["type", "Type", "TYPE", "event_type", "t_ype", 'odd"key']
    values = [
        event(**{f"extra{n}": 1 for n in rng.integers(0, 400, rng.choice([0, 5, 300]))})
        | {str(name): f"kind{n}" for n, name in enumerate(rng.permutation(names)[: rng.integers(4)])}
        for _ in range(120)
    ]
    decoder, records = EventDecoder(Source(), SETTINGS), as_messages(values)
    alone = pl.concat([decode(one).rows for one in records])
    for _ in range(2):
        assert decoder.decode(records, "topic", NOW).rows.equals(alone)


@in_files
@pytest.mark.parametrize("chunk_rows", [2, 1000])
def test_fill_down_crosses_chunks(load, monkeypatch, chunk_rows):
    monkeypatch.setattr(base, "CHUNK_ROWS", chunk_rows)
    users = [None, 1, None, None, None, 2, None]
    decoded = load([{"User ID": user, "item_id": "t"} for user in users], fill_down="User ID")
    assert (decoded.rows["user_id"].to_list(), decoded.dropped) == (list("111122"), {NO_USER: 1})


def test_python_values_become_the_ids_of_an_import():
    assert {id_text(value, "user_id") for value in (31, 31.0, "31", np.int64(31), np.float32(31))} == {"31"}
    assert id_text(float("nan"), "user_id") is None
    for value in (True, 1e22, [1]):
        with pytest.raises(StreamrecError, match="user_id"):
            id_text(value, "user_id")
