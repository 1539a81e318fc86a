"""Inputs that would be misread are refused, with the setting that reads them."""

import json

import pytest

from streamrec.errors import StreamrecError
from streamrec.events.files import base
from streamrec.events.files.reader import holds_items, read_items
from tests.events.records import SETTINGS, as_messages, decode_items, event
from tests.events.ways import in_files, require_usable, save


@in_files
@pytest.mark.parametrize(
    ("name", "value"), [("event", "x"), ("Action", 3), ("eventName", "x"), ("event.type", "x"), ("what", "purchase")]
)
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
    with pytest.raises(StreamrecError, match="every value"):
        load([event(value=40, type="scroll")] * 4 + rows)
    assert len(load([*rows, event(value=1)]).rows) == 8
    assert load(rows, value=[]).rows["value"].sum() == 7


ORDER, IN_LIST = {"user_id": "u", "lines": [{"sku": "a"}]}, {"each": "lines", "item_id": "each:sku"}


@pytest.mark.parametrize(
    ("content", "source", "advice"),
    [
        (json.dumps(ORDER), {}, "set item_id .* with each"),
        (json.dumps(ORDER), {"item_id": "lines"}, "a list; see each"),
        (json.dumps(ORDER | {"lines": "a|b"}), IN_LIST, "no list where each points"),
        (json.dumps(ORDER, indent=1), IN_LIST | {"user_id": "each:id"}, "one object on each line"),
        (json.dumps([event(item_id="é")], ensure_ascii=False), {}, "must be UTF-8"),
        ("1::2", {"columns": ["user_id", "item_id"]}, "see delimiter"),
        ("1::2", {}, "or columns if .* or delimiter if"),
        ('user_id,item_id\nu,"12\\" pan"', {}, "set escape"),
        ("user_id,item_id\nu,a\n,b\n,c", {}, "fill_down"),
        ("artist,track\na,t", {}, "constants.user_id"),
    ],
)
def test_refusal_names_the_setting_that_reads_the_file(tmp_path, content, source, advice):
    (path := tmp_path / "export").write_text(content, "cp1252")
    with pytest.raises(StreamrecError, match=advice):
        require_usable(path, **source)
