"""Folders of parts, JSON arrays, and files that unpack to far more than their size."""

import gzip
import json
from compression import zstd

import numpy as np
import polars as pl
import pytest

from streamrec.errors import StreamrecError
from streamrec.events.files import base, opening
from streamrec.events.files.reader import fingerprint, holds_items, read_events, read_items
from streamrec.settings.sources import Source
from tests.events.records import NOON, SETTINGS, event, microseconds, read


def folder(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pl.DataFrame):
            content.write_parquet(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def test_folder_reads_as_its_parts_joined(tmp_path):
    rows = [event(user_id=user, timestamp=NOON) for user in "abca"]
    files = {
        "part-1.csv.gz": gzip.compress(f"item_id,user_id,timestamp\nt9,a,{NOON}\n,x,{NOON}".encode()),
        "part-2.json": json.dumps([rows[1]]),
        "part-10.parquet": pl.DataFrame([rows[2]]),
        "part-11.jsonl": json.dumps(rows[3]),
        **{"part-3": "", "part-4.json": "[]", "part-5.parquet": pl.DataFrame({"other": []})},
        **dict.fromkeys(["_SUCCESS", ".part-1.crc", "_temporary/0/part", "parts.rejected.jsonl"], "junk"),
    }
    found, rejected = read(folder(tmp_path / "parts", files))
    assert found.equals(read(folder(tmp_path, {"whole": json.dumps(rows)}) / "whole")[0])
    assert rejected == {3: "part-1.csv.gz: item_id is missing"}


def test_folder_names_are_columns(tmp_path):
    part = pl.DataFrame([event()])
    rows, _ = read(folder(tmp_path, {"type=like/0.parquet": part, "type=purchase/0.parquet": part}))
    assert rows["type"].to_list() == ["like", "purchase"]
    assert rows["identity"].n_unique() == 2


def test_new_part_changes_the_fingerprint_but_not_the_other_parts_identities(tmp_path):
    before = fingerprint(folder(tmp_path, {"b": "user_id,item_id\nu,t"})), read(tmp_path)[0]
    folder(tmp_path, {"a": "user_id,item_id\nv,t"})
    assert fingerprint(tmp_path) != before[0]
    assert read(tmp_path)[0][1].equals(before[1])


def test_date_in_another_part_settles_the_order(tmp_path):
    files = {day: f"user_id,item_id,timestamp\nu,t,{day}/02/2025" for day in ("01", "13")}
    assert read(folder(tmp_path, files))[0]["time"][0] == microseconds(2025, 2, 1)


def test_json_field_may_be_absent_from_some_parts(tmp_path):
    files = {"a": json.dumps(event()), "b": json.dumps(event(n=3))}
    assert read(folder(tmp_path, files), value="n")[0]["value"].to_list() == [1, 3]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"_SUCCESS": ""}, "is empty"),
        ({"a.csv": "user_id,item_id\nu,t", "notes.txt": "Hello"}, "notes.txt has no column user_id"),
        ({"a.csv": "user_id,item_id\nu,t", "b.csv": "user_id,item_id,action\nu,t,x"}, "b.csv has no type"),
        ({"a.parquet": pl.DataFrame([event()]), "_delta_log/0.json": "{}"}, "deleted rows"),
    ],
)
def test_unusable_folder_is_explained(tmp_path, files, cause):
    with pytest.raises(StreamrecError, match=cause):
        read(folder(tmp_path, files))


def test_items_may_be_a_folder_of_arrays(tmp_path):
    folder(tmp_path, {name: json.dumps([{"item_id": name, "title": "T"}]) for name in "ab"})
    assert holds_items(tmp_path)
    assert [chunk.rows["item_id"].item() for chunk in read_items(tmp_path, SETTINGS)] == ["a", "b"]


@pytest.mark.parametrize("indent", [None, 2])
def test_array_is_split_exactly_across_blocks(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(base, "CHUNK_ROWS", 700)
    rng = np.random.default_rng(0)
    items = ["".join(rng.choice(list('[]{},"\\é '), 9)) for _ in range(3000)]
    rows = [event(item_id=item, note=[{"a": item * 60}, []]) for item in items]
    (path := tmp_path / "array").write_text("\ufeff" + json.dumps(rows, indent=indent), "utf-8")
    assert path.stat().st_size > 2 << 20
    assert read(path)[0]["item_id"].to_list() == items


def test_bad_element_of_an_array_costs_only_itself(tmp_path):
    good = json.dumps(event())
    (path := tmp_path / "array").write_text(f'[{good}, 7, {{"user_id": NaN}}, "{"x" * 300_000}", {good}]\n[{good}]')
    rows, rejected = read(path)
    assert (len(rows), list(rejected)) == (3, [2, 3, 4])


def test_endless_element_is_refused(tmp_path):
    (path := tmp_path / "array").write_text('[{"user_id": "' + "x" * (10 << 20))
    with pytest.raises(StreamrecError, match="unclosed quote"):
        read(path)


HUGE = "x" * 1_000_000


@pytest.mark.parametrize(
    "cell", [pl.Series([HUGE]), pl.Series([HUGE], dtype=pl.Categorical), pl.Series([HUGE.encode()])]
)
def test_parquet_of_one_huge_repeated_value_is_refused(tmp_path, cell):
    frame = pl.DataFrame({"user_id": ["u"], "item_id": cell})[np.zeros(300, int)]
    frame.write_parquet(path := tmp_path / "small.parquet", statistics=False)
    assert path.stat().st_size < 100_000
    with pytest.raises(StreamrecError, match="too large"):
        read(path)


def test_parquet_whose_footer_hides_its_size_is_read_a_little_at_a_time(tmp_path, monkeypatch):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "write_statistics": False}
    items, path = [f"t{n}" for n in range(3000)], tmp_path / "small.parquet"
    parquet.write_table(pa.table({"user_id": ["u"] * 3000, "item_id": items}), path, **options)
    assert read(path)[0]["item_id"].to_list() == items
    parquet.write_table(pa.table({"user_id": ["u"] * 3000, "item_id": ["x" * 20_000] * 3000}), path, **options)
    sizes = []
    monkeypatch.setattr(opening, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(StreamrecError, match="too large"):
        sizes.extend(len(chunk.rejected) for chunk in read_events(path, Source(), SETTINGS))
    assert 0 < sum(sizes) < 100


def test_parquet_chunks_are_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", 10_000)
    pl.DataFrame({"user_id": range(400), "item_id": ["t" * 200] * 399 + [""]}).write_parquet(path := tmp_path / "p")
    chunks = list(read_events(path, Source(), SETTINGS))
    assert max(len(chunk.rows) for chunk in chunks) <= 50
    assert (sum(len(chunk.rows) for chunk in chunks), chunks[-1].rejected[0].index) == (399, 400)


@pytest.mark.parametrize("start", [b"PAR1", b"user_id,item_id\n", b'{"user_id": "'])
def test_compressed_file_that_unpacks_without_end_is_refused(tmp_path, monkeypatch, start):
    monkeypatch.setattr(opening, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    (path := tmp_path / "small").write_bytes(zstd.compress(start + b"x" * (4 << 20)))
    for use in (read, fingerprint):
        with pytest.raises(StreamrecError, match="too large"):
            use(path)
