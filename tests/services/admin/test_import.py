import itertools
import json

import pytest

from streamrec.progress import no_progress
from streamrec.services.admin import importer
from streamrec.services.admin.rebuild import rebuild
from streamrec.services.writing.event_writer import EventWriter
from streamrec.store import imports, items
from streamrec.store.database import ContentionError
from tests.logs import START, click, clicks, counts


def test_a_file_and_the_topic_overlap_without_counting_twice(system):
    twin = click("twins", "i", timestamp=START)
    events = [*clicks(300), twin, twin]
    system.worker()
    system.send(events[200:300])
    system.await_lists(counts(events[200:300]))
    assert system.load(events) == {"logged": 202, "already logged": 100}
    assert system.load(events) == {"already logged": 302}
    assert system.cli_json("send", system.write([*events, click("last", "i", timestamp=START)]))["outcomes"] == {
        "sent": 303
    }
    system.eventually(lambda: system.sql("SELECT sum(next_offset) FROM offsets") == [(403,)])
    system.await_lists(counts(events) | {"last": 1})


@pytest.mark.parametrize("users", [1, 100])
def test_an_interrupted_import_resumes(system, monkeypatch, users):
    events = [click(f"u{n % users}", f"i{n // 300}", timestamp=START + n) for n in range(2000)] + [click(None, "i")]
    monkeypatch.setattr(importer, "_PART_ROWS", 200)
    monkeypatch.setattr(importer, "_BATCH_ROWS", 300)
    record, calls = imports.record, itertools.count()

    def die_at_the_fourth_batch(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        record(*arguments)

    monkeypatch.setattr(imports, "record", die_at_the_fourth_batch)
    with pytest.raises(KeyboardInterrupt):
        system.load(events)
    [(first,)] = system.sql("SELECT count(*) FROM events")
    assert 0 < first < 2000
    assert system.load(events) == {"read before an interruption": first, "logged": 2000 - first, "no user": 1}
    assert system.sql("SELECT sum(event_count), (SELECT count(*) FROM events) FROM users") == [(2000, 2000)]
    assert system.sql("SELECT count FROM counts WHERE name = 'no user'") == [(1,)]
    assert system.sql("SELECT key, id FROM items ORDER BY key") == [(n + 1, f"i{n}") for n in range(7)]


def test_an_import_prepared_under_old_weights_is_prepared_again(system, monkeypatch):
    record = EventWriter.lock

    def record_after_a_rebuild(*arguments):
        monkeypatch.undo()
        system.configure(events={"weights": {"scroll": 2}})
        rebuild(system.deployment, no_progress)
        return record(*arguments)

    monkeypatch.setattr(EventWriter, "lock", record_after_a_rebuild)
    assert system.load([click("u", "a"), click("u", "b", type="scroll")]) == {"logged": 2}


def test_an_import_outlasts_a_lock_timeout_on_new_items(system, monkeypatch):
    def time_out(*arguments):
        monkeypatch.undo()
        raise ContentionError("lock timeout")

    monkeypatch.setattr(items, "give_keys", time_out)
    assert system.load([click("u", "a")]) == {"logged": 1}


def test_rejected_rows_go_to_a_file_with_their_line_and_cause(system):
    (system.folder / "clicks.csv").write_text("user_id,item_id,value\nu,a,1\nu,b,-1\nu,c,1\n")
    assert "clicks.csv.rejected.jsonl" in system.cli("import", "clicks.csv").stdout
    [rejected] = map(json.loads, (system.folder / "clicks.csv.rejected.jsonl").read_text().splitlines())
    assert (rejected["line"], rejected["row"]) == (3, "u,b,-1")
    assert "value" in rejected["cause"]
    assert system.sql("SELECT count(*) FROM events") == [(2,)]


@pytest.mark.parametrize(
    ("source", "fields", "cause"),
    [({"time_unit": "ms"}, {}, "1970"), ({}, {"type": "scroll"}, "type without a weight")],
)
def test_an_import_fails_when_most_rows_are_lost(make_system, source, fields, cause):
    system = make_system(sources={"mine": source})
    path = system.write(event | fields for event in clicks(10))
    assert cause in system.cli("import", path, "--source", "mine", expect=1).stderr.splitlines()[-1]


def test_a_dry_run_shows_samples_and_outcomes_and_needs_no_server(make_system):
    system = make_system(migrate=False, database_url="")
    path = system.write(
        [click("007", 7, timestamp=START), click(None, "i"), *clicks(5), click("u", "i", type="scroll")]
    )
    report = system.cli_json("import", path, "--dry-run")
    assert report["outcomes"] == {"valid": 6, "no user": 1, "type without a weight": 1}
    assert report["samples"][0].items() >= {"user_id": "007", "item_id": "7", "time": "2023-11-14T22:13:20Z"}.items()
