"""Rows from `export events` keep the identity and the skip flag that the log gave them."""

import pytest

from streamrec.events.files.reader import as_records, read_events
from streamrec.events.topics.decoder import EventDecoder
from streamrec.settings.sources import Source
from tests.events.records import NOW, SETTINGS, as_messages
from tests.events.ways import everywhere, pairs, save

ORDINARY = {"user_id": "u", "item_id": "i", "type": "listen", "timestamp": "2023-03-01T12:00:00Z"}


def exported(identity="x0000000000000007", skipped=False, **fields):
    return ORDINARY | {"streamrec_identity": identity, "streamrec_skipped": skipped} | fields


@everywhere
def test_identity_and_flag_are_taken_as_given_and_other_rows_keep_theirs(load):
    named = ORDINARY | {"event_id": "e1"}
    given = [exported("xfffffffffffffffe", True), exported("x8000000000000000", event_id="e1"), exported(), exported()]
    rows = load([*given, ORDINARY, named]).rows
    assert rows["identity"].to_list() == [-2, -(2**63), 7, 7, *load([ORDINARY, named]).rows["identity"]]
    assert rows["skipped"].to_list() == [True, False, False, False, False, False]


@everywhere
def test_what_was_once_logged_is_not_refused_now(load):
    early = {"timestamp": "1970-01-21T12:00:00Z"}
    alias = exported(type="alias", item_id=None, previous_id="undefined")
    found = load([exported(user_id="null", item_id="NA"), exported(**early), alias, ORDINARY | {"user_id": "null"}])
    assert pairs(found) == [("null", "NA"), ("u", "i")]
    assert found.aliases["previous_id"].to_list() == ["undefined"]
    assert (found.rejected, found.dropped) == ([], {"no user": 1})
    assert "January 1970" in load([exported(), ORDINARY | early]).rejected[0].reason
    assert load([exported(value=0)]).rows["value"].to_list() == [0]


@everywhere
def test_a_malformed_identity_or_flag_rejects_only_its_row(load):
    found = load([exported("1.2E+18", "no"), exported(skipped="maybe"), exported(skipped="TRUE")])
    assert [reason for _, reason in found.rejected] == [
        'streamrec_identity "1.2E+18" is not as `export events` wrote it',
        'streamrec_skipped "maybe" is neither true nor false',
    ]
    assert found.rows["skipped"].to_list() == [True]


@pytest.mark.parametrize("others", [[], [{"type": "alias", "user_id": "u", "previous_id": "d"}]])
def test_send_carries_them_to_the_topic(tmp_path, others):
    path = save(tmp_path / "rows.jsonl", [exported(skipped=True, user_id="null"), ORDINARY, *others])
    [read], [sent] = read_events(path, Source(), SETTINGS), as_records(path, Source(), SETTINGS)
    decoded = EventDecoder(Source(), SETTINGS).decode(as_messages([value for _, value in sent.records]), "topic", NOW)
    assert decoded.rows.equals(read.rows) and len(read.rows) == 2
    assert decoded.aliases.equals(read.aliases)


def test_formulas_in_other_files_read_as_they_always_did(tmp_path):
    """Their ids are part of stored identities."""
    [read] = read_events(save(tmp_path / "rows.csv", [ORDINARY | {"item_id": '="a""b"'}]), Source(), SETTINGS)
    assert pairs(read) == [("u", 'a""b')]
