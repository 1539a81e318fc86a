"""CSV and TSV as people save them."""

import pytest

from streamrec.errors import StreamrecError
from streamrec.events.files import base
from tests.events.records import NOON, microseconds, read

CLEAN = """user_id,item_id,timestamp,value
007,t1,2025-03-01 12:00:00,1
José,12,2025-03-14 00:30:00,2.5
u3,t1,2025-04-02 18:00:00,1234.5
"""


@pytest.fixture
def load(tmp_path):
    def load(content, **source):
        (path := tmp_path / "events.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **source)

    return load


def dated(*times):
    clean = ["2025-03-01 12:00:00", "2025-03-14 00:30:00", "2025-04-02 18:00:00"]
    return CLEAN.replace(clean[0], times[0]).replace(clean[1], times[1]).replace(clean[2], times[2])


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted decimal commas": CLEAN.replace("2.5", '"2,5"').replace("1234.5", '"1234,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "header case": CLEAN.replace("user_id,item_id,timestamp", "User ID,itemId,TIMESTAMP"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": 'sep=,\nEvents by user_id, March\n"Exported, at noon",,,\n\n' + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "trailing delimiter": CLEAN.replace("5\n", "5,\n"),
    "last cell left off": CLEAN.replace(",1\n", "\n"),
    "header repeated": CLEAN.replace("u3,", "user_id,item_id,timestamp,value\nu3,"),
    "ids as floats and formulas": CLEAN.replace(",12,", ",12.0,").replace("007", '"=""007"""'),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "month first": dated("3/1/2025 12:00 PM", "3/14/2025 12:30 AM", "4/2/2025 6:00 PM"),
    "day first": dated("01/03/25 12:00", "14/03/25 00:30", "02/04/25 18:00"),
    "dots": dated("01.03.2025 12:00", "14.03.2025 00:30", "02.04.2025 18:00"),
    "day numbers": dated("45717.5", "45730.02083333", "45749.75"),
}


@pytest.mark.parametrize("way", SAVED)
def test_file_gives_the_clean_files_result(load, way):
    expected, _ = load(CLEAN)
    rows, rejected = load(SAVED[way])
    assert rejected == {}
    assert rows.equals(expected)
    assert rows["user_id"].to_list() == ["007", "José", "u3"]


def test_other_encoding_needs_its_setting(load):
    rows, rejected = load(CLEAN.encode("cp1252"))
    assert (len(rows), list(rejected)) == (2, [3])
    assert "not valid UTF-8" in rejected[3]
    for encoding in ("cp1252", "utf-16"):
        assert load(CLEAN.encode(encoding), encoding=encoding)[0].equals(load(CLEAN)[0])


def test_date_in_a_later_chunk_settles_the_order(load, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 3)
    rows, _ = load("user_id,item_id,timestamp\n" + "u,t,01/02/2025\n" * 7 + "u,t,13/02/2025\n")
    assert rows["time"][0] == microseconds(2025, 2, 1)


@pytest.mark.parametrize("others", ["", "u,t,13/02/2025\nu,t,02/13/2025\n"])
def test_dates_that_read_both_ways_are_not_guessed(load, others):
    content = f"user_id,item_id,timestamp\nu,t,01/02/2025\n{others}"
    with pytest.raises(StreamrecError, match=r'"01/02/2025" that read in more than one order.*date_order'):
        load(content)
    assert load(content, date_order="month-first")[0]["time"][0] == microseconds(2025, 1, 2)


def test_stated_or_shown_order_beats_the_usual_one(load):
    header = "user_id,item_id,timestamp\n"
    assert load(header + "u,t,01.02.2025\n")[0]["time"][0] == microseconds(2025, 2, 1)
    assert load(header + "u,t,01.02.2025\nu,t,01.13.2025\n")[0]["time"][0] == microseconds(2025, 1, 2)
    rows, rejected = load(header + "u,t,01.02.2025\nu,t,13/01/2025\n", date_order="month-first")
    assert rows["time"].to_list() == [microseconds(2025, 1, 2)]
    assert "is not month-first" in rejected[3]


def test_short_dashed_date_may_put_the_year_first(load):
    content = "user_id,item_id,timestamp\nu,t,25-03-14 12:00:00\n"
    with pytest.raises(StreamrecError, match="date_order"):
        load(content)
    assert load(content, date_order="year-first")[0]["time"].to_list() == [NOON]


def test_numbers_that_read_both_ways_are_not_guessed(load):
    content = "user_id;item_id;value\nu;t;1.234\nu;t;3\n"
    assert "set decimal" in load(content)[1][2]
    assert load(content, decimal=",")[0]["value"].to_list() == [1234, 3]
    assert load(content + "u;t;0.5\n")[0]["value"].to_list() == [1.234, 3, 0.5]


@pytest.mark.parametrize("chunk_rows", [3, 4, 5, 1000])
def test_broken_rows_keep_their_true_lines_and_lose_no_others(load, monkeypatch, chunk_rows):
    monkeypatch.setattr(base, "CHUNK_ROWS", chunk_rows)
    lines = [
        *["Report", "", "user_id,item_id,timestamp,note"],
        *[f'a,t,{NOON},"three', f"x,t,{NOON},inside", 'lines"'],
        f"b,t,{NOON},one,too many",
        f'c,"t,{NOON},never closed',
        f'd,t,{NOON},12" single',
        "e,t",
        f"f,1.23457E+11,{NOON},",
        f"g,t,{NOON},{'x' * 300_000}",
        f"\\N,t,{NOON},anonymous",
        f'h,t,{NOON},"quoted, fine"',
    ]
    rows, rejected = load("\n".join(lines))
    assert rows["user_id"].to_list() == ["a", "d", "h"]
    causes = {7: "5 cells", 8: "quote", 10: "2 cells", 11: "rounded by a spreadsheet", 12: "larger than"}
    assert {line: causes[line] in reason for line, reason in rejected.items()} == dict.fromkeys(causes, True)


def test_tsv_cell_may_start_with_a_quote(load):
    rows, _ = load('user_id\titem_id\nu\t"Heroes" (live)\n')
    assert rows["item_id"].to_list() == ['"Heroes" (live)']


@pytest.mark.parametrize("delimiter", ["::", " ", "¦", "\x01", " | ", "\t"])
@pytest.mark.parametrize("header", [True, False])
def test_stated_delimiter_and_columns(load, delimiter, header):
    rows = [["u1", f'"a{delimiter}b"', str(NOON)], ["u2", '"12"" pan"', str(NOON)], ["u3", "t", str(NOON), "more"]]
    names = ["user_id", "item_id", "timestamp"]
    content = "".join(delimiter.join(row) + "\r\n" for row in [names] * header + rows)
    found, rejected = load(content, delimiter=delimiter, **({} if header else {"columns": names}))
    assert found.select("item_id", "time").rows() == [(f"a{delimiter}b", NOON), ('12" pan', NOON)]
    assert list(rejected) == [3 + header]


def test_run_of_spaces_is_one_delimiter_but_two_marks_hold_an_empty_cell(load):
    assert load("  user_id   item_id \n    7  t   \n", delimiter=" ")[0]["user_id"].to_list() == ["7"]
    rows, _ = load("7::::t::\n", delimiter="::", columns=["user_id", "value", "item_id", "type"])
    assert rows.select("item_id", "value").rows() == [("t", 1)]


@pytest.mark.parametrize("first", ["", "User ID;Item ID\n"])
def test_columns_need_no_delimiter_and_skip_their_own_header(load, first):
    assert load(first + "{a1};t\n", columns=["user_id", "item_id"])[0]["user_id"].to_list() == ["{a1}"]


@pytest.mark.parametrize("delimiter", [",", "::"])
def test_escape_acts_only_where_it_must(load, delimiter):
    cells = [r'"12\" pan, \"big\""', r'"ends\\"', r"C:\dir", r'"C:\dir \"x\""']
    content = "user_id,item_id\n".replace(",", delimiter) + "".join(f"u{delimiter}{cell}\n" for cell in cells)
    rows, rejected = load(content + rf'\N{delimiter}"a\"b"', escape="\\", delimiter=delimiter)
    assert (rows["item_id"].to_list(), rejected) == (['12" pan, "big"', "ends\\", r"C:\dir", r'C:\dir "x"'], {})


def test_escaped_quote_names_its_setting(load):
    assert "set escape" in load('user_id,item_id\nu,"12\\" pan"\n')[1][2]


def test_fill_down_does_not_reach_past_a_broken_row(load):
    rows, rejected = load("user_id,item_id\na,t\nb,t,extra\n,lost\nc,t\n,u\n", fill_down="user_id")
    assert (rows["user_id"].to_list(), list(rejected)) == (["a", "c", "c"], [3, 4])
