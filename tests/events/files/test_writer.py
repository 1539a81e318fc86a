"""Exported files: their formats, ids in a spreadsheet, and what a failure leaves behind."""

import csv
import json
import os
import re
from datetime import UTC, datetime

import polars as pl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrec.errors import StreamrecError
from streamrec.events.files.formulas import as_formulas, from_formulas
from streamrec.events.files.writer import table_writer

SCHEMA = pl.Schema({"user_id": pl.String(), "timestamp": pl.Datetime("us", "UTC")})
NOON = datetime(2026, 3, 1, 12, 0, 0, 7, UTC)

FORMULAS = ["=1+1", "+49301234", "-5", "@SUM(A1)", "\t=1", '="x"&A1&"', "a;=1+1", '"&cmd|x!A0&"']
NUMBERS = ["007", "123456789012", "4006381333931", "1.10", "7.0", "1e5", "2310009E13", "5%", "$5", "(1)", "1 000"]
DATES = ["3-4", "1/2", "2026-03-01", "2026-03-01T12:00:00Z", "MARCH1", "Sept2", "1-Mar", "Okt 5", "12:30", "5 pm"]
OTHERS = ["TRUE", "false", "NULL", r"\N", "#N/A", "'a", " a", "a ", "a\r\nb", "a\ufffd", "0" * 256]
PLAIN = ["u1", "t9", "e5", "0", "17850", "85123A", "85123E", "maria1", "March", "ana@example.org", "Björk", 'a,"b"']
PLAIN += ["550e8400-e29b-41d4-a716-446655440000", "NA", "null"]


def evaluated(formula):
    """What a spreadsheet shows for a formula that only joins texts and characters. Fails for any other."""
    term = r'"((?:[^"]|""){0,255})"|(?:UNI)?CHAR\((\d+)\)'
    assert re.fullmatch(f"=(?:{term})(?:&(?:{term}))*", formula)
    return "".join(chr(int(code)) if code else text.replace('""', '"') for text, code in re.findall(term, formula))


def written(path, *batches):
    with table_writer(path, SCHEMA) as write:
        for ids in batches:
            write(pl.DataFrame({"user_id": ids, "timestamp": NOON}))
    return path


def test_each_format_holds_every_batch_in_order(tmp_path):
    ids, batches = ["b", "é", "a"], (["b", "é"], ["a"])
    table = pyarrow.parquet.read_table(written(tmp_path / "a.parquet", *batches))
    assert table.to_pylist() == [{"user_id": user, "timestamp": NOON} for user in ids]
    as_text = [{"user_id": user, "timestamp": "2026-03-01T12:00:00.000007Z"} for user in ids]
    assert list(csv.DictReader(written(tmp_path / "a.CSV", *batches).read_text().splitlines())) == as_text
    assert list(map(json.loads, written(tmp_path / "a.jsonl", *batches).read_text().splitlines())) == as_text


def test_a_file_without_rows_still_has_its_columns(tmp_path):
    assert pl.read_parquet(written(tmp_path / "a.parquet")).schema == SCHEMA
    assert written(tmp_path / "a.csv").read_text() == "user_id,timestamp\n"


def test_ids_that_a_spreadsheet_would_alter_are_formulas_for_their_text(tmp_path):
    altered = [*FORMULAS, *NUMBERS, *DATES, *OTHERS]
    text = written(tmp_path / "a.csv", [*altered, *PLAIN]).read_text()
    cells = [row["user_id"] for row in csv.DictReader(text.splitlines())]
    assert list(map(evaluated, cells[: len(altered)])) == altered
    assert cells[len(altered) :] == PLAIN
    assert ";" not in text
    assert pl.read_ndjson(written(tmp_path / "a.jsonl", altered))["user_id"].to_list() == altered


@given(st.lists(st.text('="&;\n\r 0a.CHAR()1\ufffd', min_size=1) | st.text(min_size=1, max_size=256), min_size=1))
def test_formulas_read_back_exactly(texts):
    ids = [text.replace("\0", "0") for text in texts]
    cells = as_formulas(pl.Series(ids))
    assert from_formulas(cells).to_list() == ids
    assert [evaluated(cell) if cell[0] == "=" else cell for cell in cells] == ids


@pytest.mark.parametrize("failure", [KeyboardInterrupt, StreamrecError])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failure_keeps_the_old_file_and_leaves_nothing_else(tmp_path, name, failure):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(failure), table_writer(path, SCHEMA) as write:
        write(pl.DataFrame({"user_id": ["a"], "timestamp": NOON}))
        raise failure
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    (private := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    written(link, ["ana"])
    assert link.is_symlink() and "ana" in private.read_text() and private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.xlsx", "end its name with .parquet, .csv or .jsonl"),
        ("a.csv.gz", "cannot tell the format"),
        ("absent/a.csv", "absent/a.csv: No such file or directory"),
        ("folder.csv", "not a regular file"),
        ("pipe.csv", "not a regular file"),
    ],
)
def test_a_path_that_will_not_do_is_refused_before_any_row(tmp_path, name, cause):
    (tmp_path / "folder.csv").mkdir()
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(StreamrecError, match=re.escape(cause)), table_writer(tmp_path / name, SCHEMA):
        pytest.fail("rows were asked for")
    assert {path.name for path in tmp_path.iterdir()} == {"folder.csv", "pipe.csv"}
