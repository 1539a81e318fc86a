"""Items read the same from every topic and file."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from pydantic import ValidationError

from streamrec.catalog.item import MAX_NAMES, Item, apply_records, records_of
from streamrec.errors import StreamrecError
from streamrec.events.fields.attributes import MAX_ATTRIBUTES, MAX_LIST_LENGTH, MAX_NAME_BYTES, MAX_TEXT_BYTES
from streamrec.events.files import base, flat
from streamrec.events.files.reader import items_as_records, read_events, read_items
from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL, IGNORED
from streamrec.events.topics.decoder import ItemDecoder
from streamrec.settings import Settings
from streamrec.settings.sources import Source
from tests.events.records import NOON, SETTINGS, as_messages, decode_items, microseconds, record
from tests.events.test_sources import example
from tests.events.ways import everywhere, in_files, save


def items_of(rows):
    return apply_records(records_of(rows), lambda _: Item(), [])[0]


def read_file(path, **source):
    """The rows, and the causes of the rejections. What `send` makes of the file must give the same rows."""
    source = Source(kind="items", **source)
    chunks = list(read_items(path, SETTINGS, source))
    rows = pl.concat(chunk.rows for chunk in chunks)
    sent = [value for chunk in items_as_records(path, SETTINGS, source) for _, value in chunk.records]
    assert decode_items(as_messages(sent), SETTINGS).rows.equals(rows)
    return rows, [reason for chunk in chunks for _, reason in chunk.rejected]


def on_topic(*values, deserialize=None, **source):
    decoded = ItemDecoder(Source(kind="items", **source), SETTINGS, deserialize).decode(as_messages(values))
    return decoded.rows, [reason for _, reason in decoded.rejected]


@pytest.fixture
def load(way, tmp_path):
    def load(rows, **source):
        if way.startswith("topic"):
            deserialize = (lambda message: json.loads(message.value())) if way == "topic of dicts" else None
            return on_topic(*rows, deserialize=deserialize, **source)
        return read_file(save(tmp_path / f"rows.{way}", rows), **source)

    return load


@pytest.fixture
def csv(tmp_path):
    def csv(text, **source):
        (path := tmp_path / "items.csv").write_text(text)
        return read_file(path, **source)

    return csv


def attributes(rows):
    return [text and json.loads(text) for text in rows["attributes"]]


FLAT = [
    {"item_id": "a", "genre": "jazz", "tags": ["live", "1959"], "price": 9.5, "explicit": False, "zip": "007"},
    {"item_id": "b", "genre": None, "tags": None, "price": 12.0, "explicit": True, "zip": "12"},
]
TYPED = json.dumps([FLAT[0], FLAT[1] | {"price": 12}])


def flattened(rows):
    return json.dumps([{"item_id": item} | own for item, own in zip(rows["item_id"], attributes(rows), strict=True)])


@in_files
def test_every_other_column_of_a_file_is_an_attribute_with_its_type(load):
    rows, rejected = load(FLAT)
    assert (flattened(rows), rejected) == (TYPED, [])


@everywhere
def test_nested_attributes(load, way):
    nested = [{name: cell for name, cell in row.items() if name != "item_id"} for row in FLAT]
    cells = map(json.dumps, nested) if way == "csv" else nested
    rows, _ = load([{"item_id": item, "Attributes": own} for item, own in zip("ab", cells, strict=True)])
    assert flattened(rows) == TYPED


@everywhere
def test_a_source_maps_every_field_and_reads_only_the_attributes_that_it_names(load):
    given = {"sku": 7, "name": "Kettle", "qty": 3, "ends": "14/03/2025 13:00", "labels": "a| 007 ||b", "cost": 2.5}
    paths = {"item_id": "sku", "title": "name", "available": "qty", "available_until": "ends"}
    mapped = {"attributes": {"tags": "labels", "price": "Cost", "number": "sku"}, "lists": {"tags": "|"}}
    rows, _ = load([given | {"note": "x"}], **paths, **mapped, timezone="Europe/Paris")
    expected = {"tags": ["a", "007", "b"], "price": 2.5, "number": 7}
    assert items_of(rows) == {"7": Item("Kettle", True, ALWAYS_FROM, NOON, expected)}


@everywhere
def test_each_gives_an_item_for_each_variant(load):
    product = {"title": "é" * 1500, "brand": "Acme", "variants": [{"sku": "s", "size": "S"}, {"sku": "m", "size": "M"}]}
    rows, _ = load([product], each="variants", item_id="each:sku", attributes={"size": "each:size", "brand": "brand"})
    assert items_of(rows) == {s: Item("é" * 1500, attributes={"size": s.upper(), "brand": "Acme"}) for s in "sm"}


@everywhere
def test_available_may_be_a_count_in_stock(load):
    written = ["12", "0", "-2", "0.5", "1,200", "0,0", "Yes", "FALSE", "", "lots"]
    rows, [reason] = load([{"item_id": "a", "available": cell} for cell in written])
    assert rows["available"].to_list() == [True, False, False, True, True, False, True, False, None]
    assert '"lots"' in reason
    assert load([{"item_id": "a", "available": n} for n in (3, 0)])[0]["available"].to_list() == [True, False]


@everywhere
def test_windows_take_every_spelling_of_a_time_and_the_future(load):
    noon = ["2025-03-14T13:00:00+01:00", "14 March 2025 12:00", "3/14/25 12:00 PM", str(NOON // 1000)]
    written = [*noon, "2099-01-01", "", "9999-12-31 23:59:59", "soon", "1741953"]
    rows, rejected = load([{"item_id": "a", "available_until": cell} for cell in written])
    assert rows["available_until"].to_list() == [NOON] * 4 + [microseconds(2099, 1, 1)] + [ALWAYS_UNTIL] * 2
    assert rows["available_from"].is_null().all()
    assert [reason[:20] for reason in rejected] == ['available_until "soo', 'available_until "174']
    rows, _ = load([{"item_id": "a", "available_from": cell} for cell in ("0001-01-01", "1970-01-01", noon[0])])
    assert rows["available_from"].to_list() == [ALWAYS_FROM, ALWAYS_FROM, NOON]


@pytest.mark.parametrize("way", ["jsonl", "topic", "topic of dicts"])
def test_a_record_changes_only_what_it_names_in_any_spelling(load):
    first = {"available_from": NOON, "available_until": NOON + 1, "attributes": {"Genre": "jazz", "a b": 1, "c": 2}}
    later = [{"available": 4}, {"available_until": None}, {"attributes": {"genre": "folk", "A_B": None}}]
    rows, _ = load([{"item_id": "a"} | fields for fields in (first, *later)])
    assert items_of(rows) == {"a": Item(None, True, NOON, ALWAYS_UNTIL, {"c": 2, "genre": "folk"})}


def test_a_topic_ignores_other_fields_and_so_does_a_file_of_its_records(tmp_path):
    given = {"item_id": "a", "ts_ms": 5}
    assert attributes(on_topic(given)[0]) == [None]
    assert attributes(read_file(save(tmp_path / "records.jsonl", [given]), topic="t")[0]) == [None]


def test_a_columns_type_is_decided_by_all_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 3)
    monkeypatch.setattr(flat, "ITEMS_A_CHUNK", 2)
    (tmp_path / "1.csv").write_text("item_id,zip,size,price\n" + "a,12,8,1\n" * 7)
    (tmp_path / "2.csv").write_text("item_id,Zip,size,price\nb,012,XL,n/a\n")
    found = attributes(read_file(tmp_path)[0])
    assert found == [{"zip": "12", "size": "8", "price": 1}] * 7 + [{"Zip": "012", "size": "XL", "price": None}]


def test_csv_cells_as_spreadsheets_and_data_frames_write_them(csv):
    rows, _ = csv(';item_id;price;country;code;long;sale\n0;a;1.234,5;NA;="007";12345678901234567891;TRUE\n')
    expected = {"price": 1234.5, "country": "NA", "code": "007", "long": "12345678901234567891", "sale": True}
    assert attributes(rows) == [expected]
    assert attributes(csv('item_id,price\na,"1,234"\nb,1.234\n')[0]) == [{"price": 1234}, {"price": 1.234}]
    with pytest.raises(StreamrecError, match=r'"1\.234" under "price".*set decimal'):
        csv("item_id;price\na;1.234\n")
    assert attributes(csv("item_id;price\na;1.234\n", decimal=",")[0]) == [{"price": 1234}]


@pytest.mark.parametrize(
    ("cells", "culprit"),
    [(["1.5", "2", "about 9"], "about 9"), (["$1", "$2"], "$1"), (["1", "#DIV/0!"], None), (["S", "M", "8"], None)],
)
def test_a_column_that_narrowly_fails_to_be_numbers_is_named(tmp_path, cells, culprit):
    (path := tmp_path / "items.csv").write_text("item_id,price\n" + "".join(f"a,{cell}\n" for cell in cells))
    [chunk] = read_items(path, SETTINGS)
    warning = f'the attribute "price" is read as text, because "{culprit}" is not a number'
    assert chunk.warnings == ([warning] if culprit else [])


def test_a_list_column_stays_text_and_must_exist(csv):
    rows, _ = csv("item_id,Years\na,1959\nb,\n", lists={"years": "|"})
    assert attributes(rows) == [{"Years": ["1959"]}, {"Years": None}]
    for wrong in {"lists": {"yaers": "|"}}, {"attributes": {"years": "yaers"}}:
        with pytest.raises(StreamrecError, match="no column yaers"):
            csv("item_id,years\na,1959\n", **wrong)


def test_parquet_types(tmp_path):
    columns = {
        "item_id": ["a"],
        "available_until": [datetime(2025, 3, 14, 12)],
        "attributes": [[{"key": "colour", "value": "red"}]],
        "rating": pl.Series([4.1], dtype=pl.Float32),
        "price": [Decimal("9.50")],
        "weight": [float("nan")],
        "released": [date(1959, 8, 17)],
        "genre": pl.Series(["jazz"], dtype=pl.Categorical),
        "available_from": [float("nan")],
        "length": [timedelta(seconds=2)],
        "sizes": pl.Series([[7.1, None]], dtype=pl.List(pl.Float32)),
        "images": [[{"url": "x"}]],
    }
    pl.DataFrame(columns).write_parquet(path := tmp_path / "items.parquet")
    expected = {"colour": "red", "rating": 4.1, "price": 9.5, "released": "1959-08-17", "genre": "jazz"}
    expected |= {"length": 2000, "sizes": ["7.1"]}
    assert items_of(read_file(path)[0]) == {"a": Item(None, True, ALWAYS_FROM, NOON, expected)}


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"a": "x\0"}, "NUL"),
        ({"a": ["\ud800"]}, "NUL"),
        ({"a\0": 1}, "name must be"),
        ({" ": 1}, "name must be"),
        ({"n" * (MAX_NAME_BYTES + 1): 1}, "name must be"),
        ({"a": "é" * (MAX_TEXT_BYTES // 2 + 1)}, "longer than"),
        ({"a": ["x"] * (MAX_LIST_LENGTH + 1)}, "elements"),
        ({"split": "x|" * (MAX_LIST_LENGTH + 1)}, "elements"),
        ({f"a{n}": n for n in range(MAX_ATTRIBUTES + 1)}, "more than 200 attributes"),
        ({f"a{n}": "x" * 4000 for n in range(20)}, "bytes of attributes"),
        ({"a": {"b": 1}}, "is not text"),
        ({"a": float("inf")}, "finite"),
        ({"Genre": "jazz", "genre": "folk"}, "twice"),
        ("jazz", "JSON object"),
        (["jazz"], "not an object"),
    ],
)
def test_a_bad_attribute_costs_only_its_record(own, cause):
    values = {"item_id": "a", "attributes": own}, {"item_id": "b", "attributes": {"a": 1}}
    rows, [reason] = on_topic(*values, deserialize=lambda message: json.loads(message.value()), lists={"split": "|"})
    assert (rows["item_id"].to_list(), cause in reason) == (["b"], True)


def test_records_cannot_add_up_to_more_than_an_item_or_the_catalogue_may_hold():
    def naming(item, numbers):
        return {"item_id": item, "attributes": {f"a{n}": 1 for n in numbers}}

    full = [naming(f"i{n}", range(n, n + MAX_ATTRIBUTES)) for n in range(0, MAX_NAMES, MAX_ATTRIBUTES)]
    rows, _ = on_topic(*full, naming("i0", [MAX_ATTRIBUTES]), naming("new", [MAX_NAMES]), naming("last", [0]))
    changed, refused = apply_records(records_of(rows), lambda _: Item(), [])
    assert [(position, reason[:13]) for position, reason in refused] == [(5, "the item woul"), (6, "the catalogue")]
    assert (len(changed["i0"].attributes), "new" in changed, "last" in changed) == (MAX_ATTRIBUTES, False, True)


def test_a_tombstone_withdraws_in_its_turn_the_item_that_its_key_names():
    keys = [b"a", b"{9F}", b'{"sku": 7}', b'{"schema": {}, "payload": {"sku": 8}}', b'{"row": 9}', b"\xff", b"\0", None]
    back = {"op": "c", "after": {"sku": "a", "stock": 1}}
    source = {"item_id": "after.sku", "available": "after.stock", "only": {"op": "c"}}
    rows, rejected = on_topic(back, *(record(None, key=key) for key in keys), back, **source)
    withdrawn = [(item, False) for item in ("a", "{9F}", "7", "8")]
    assert rows.select("item_id", "available").rows() == [("a", True), *withdrawn, ("a", True)]
    assert (len(rejected), rejected[0]) == (4, "the tombstone's key does not hold after.sku")
    joined, _ = on_topic(record(None, key=b'{"shop": 1, "sku": 7}'), item_id={"join": ["shop", "sku"]})
    assert joined["item_id"].to_list() == ["1:7"]
    assert on_topic(record(None, key=b"a"), ignore_tombstones=True)[0].is_empty()
    assert on_topic(record(b"", key=b"a"))[1] == ["the record has no value"]


def test_settings_keep_items_and_events_apart(tmp_path):
    for wrong in {"title": "name"}, {"lists": {"a": "|"}}, {"kind": "items", "user_id": "u"}:
        with pytest.raises(ValidationError, match="needs kind"):
            Source(**wrong)
    with pytest.raises(StreamrecError, match='kind = "items"'):
        list(read_events(save(tmp_path / "items.csv", FLAT), Source(kind="items"), SETTINGS))
    settings = Settings(sources={"p": {"kind": "items", "topic": "products"}})
    assert (list(settings.event_topics), settings.required_topics[:2]) == (
        ["streamrec.events"],
        ["streamrec.events", "products"],
    )
    assert Settings(sources={"p": {"kind": "items", "topic": "streamrec.items"}}).input_topics[1:] == [
        "streamrec.items"
    ]
    with pytest.raises(ValidationError, match="two purposes"):
        Settings(sources={"p": {"kind": "items", "topic": "streamrec.events"}})


def test_debezium_example():
    row = {"id": 7, "name": "Kettle", "stock": 2, "discontinued_at": None, "category": "pots", "price": 9.5, "tags": []}
    changes = [{"op": "r", "after": row}, {"op": "u", "after": row | {"id": 8, "stock": 0, "tags": ["new"]}}]
    deleted = [{"op": "d", "before": row, "after": None}, record(None, key=b'{"id":7}')]
    decoded = ItemDecoder(example("debezium-products", "products"), SETTINGS).decode(as_messages(changes + deleted))
    assert (decoded.rejected, decoded.dropped) == ([], {IGNORED: 1})
    kettle = Item("Kettle", False, attributes={"category": "pots", "price": 9.5})
    assert items_of(decoded.rows) == {
        "7": kettle,
        "8": kettle._replace(attributes=kettle.attributes | {"tags": ["new"]}),
    }
