"""A source's settings mean the same on a topic and in every format."""

import json
from collections import Counter
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest

from streamrec.errors import StreamrecError
from streamrec.events.batch import EMPTY_LIST, IGNORED, NO_ITEM, NO_USER, Decoded
from streamrec.events.fields import elements
from streamrec.events.fields.cells import id_text
from streamrec.events.files import base
from streamrec.events.files.reader import holds_items, read_events, read_items
from streamrec.events.files.tally import Tally
from streamrec.events.topics.decoder import SENT_HEADER, EventDecoder, decode_items
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source
from tests.events.records import NOON, NOW, SETTINGS, as_messages, decode, event, record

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


@pytest.fixture
def load(way, tmp_path):
    def load(rows, settings=SETTINGS, **source):
        if way.startswith("topic"):
            deserialize = (lambda message: json.loads(message.value())) if way == "topic of dicts" else None
            return EventDecoder(Source(**source), settings, deserialize).decode(as_messages(rows), "topic", NOW)
        chunks = list(read_events(save(tmp_path / f"rows.{way}", rows), Source(**source), settings))
        rejected = [rejection for chunk in chunks for rejection in chunk.rejected]
        return Decoded(pl.concat([c.rows for c in chunks]), rejected, sum((c.dropped for c in chunks), Counter()))

    return load


everywhere = pytest.mark.parametrize("way", [*FILES, "topic", "topic of dicts"])
in_files = pytest.mark.parametrize("way", FILES)


def pairs(decoded):
    return decoded.rows.select("user_id", "item_id").rows()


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
    path, tally = save(tmp_path / "rows.csv", [event(user_id=user) for user in users]), Tally(None)
    for chunk in tally.follow(read_events(path, Source(missing="0"), SETTINGS)):
        tally.weighted(chunk.rows, ["click"])
    with nullcontext() if usable else pytest.raises(StreamrecError, match="no user"):
        tally.require_mostly_usable()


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
@pytest.mark.parametrize(("name", "value"), [("event", "x"), ("Action", 3), ("eventName", "x"), ("what", "purchase")])
def test_column_that_looks_like_the_type_is_an_error(load, name, value):
    rows = [event(**{name: value})]
    with pytest.raises(StreamrecError, match=f'set type = "{name}"'):
        load(rows)
    assert load(rows, type=name).rows["type"].to_list() == [str(value)]
    assert load(rows, type=[]).rows["type"].to_list() == ["click"]
    assert len(load([rows[0] | {"type": "like"}]).rows) == 1


@in_files
@pytest.mark.parametrize(("name", "usual"), [("action", {}), ("action", {"action": None}), ("what", {"what": "click"})])
def test_type_under_another_name_is_found_far_down(load, name, usual):
    with pytest.raises(StreamrecError, match=f'set type = "{name}"'):
        load([event(**usual)] * 1500 + [event(**{name: "dislike"})])


@in_files
def test_availability_under_another_name_is_found_far_down(tmp_path, way):
    rows = [{"item_id": "t", "title": "T"}] * 1500 + [{"item_id": "t", "in_stock": False}]
    with pytest.raises(StreamrecError, match="in_stock"):
        list(read_items(save(tmp_path / f"items.{way}", rows), SETTINGS))


@pytest.mark.parametrize("way", ["topic", "topic of dicts"])
def test_topic_counts_records_with_a_field_that_looks_like_the_type(load):
    [(advice, count)] = load([event(action="buy")] * 40).unread_fields.items()
    assert (count, 'set type = "action"' in advice) == (40, True)
    assert not load([event(action="buy", type="like"), event(note="x")]).unread_fields
    assert not load([event(action="buy")], type=[]).unread_fields
    assert load([event(type="like")] * 999 + [event(action="buy")]).unread_fields.total() == 1
    visit = {"user_id": "u", "steps": [{"id": 1, "action": "buy"}]}
    [advice] = load([visit], each="steps", item_id="each:id").unread_fields
    assert 'set type = "each:action"' in advice


@in_files
def test_column_that_looks_like_availability_is_named(tmp_path, way):
    rows = [{"item_id": "t", "In Stock": False}]
    path = save(tmp_path / f"items.{way}", rows)
    assert holds_items(path)
    with pytest.raises(StreamrecError, match='rename "In Stock" to available'):
        list(read_items(path, SETTINGS))
    [advice] = decode_items(as_messages(rows), SETTINGS).unread_fields
    assert "In Stock" in advice
    [chunk] = read_items(save(path, [rows[0] | {"Available": True}]), SETTINGS)
    assert chunk.rows["available"].to_list() == [True]


@in_files
def test_only_a_file_of_nothing_but_zeros_is_refused(load, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 3)
    rows = [event(value=0)] * 7
    with pytest.raises(StreamrecError, match="every value"):
        load(rows)
    assert len(load([*rows, event(value=1)]).rows) == 8
    assert load(rows, value=[]).rows["value"].sum() == 7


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
