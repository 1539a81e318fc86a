"""`export events`, and what an import makes of its file."""

import json

import polars as pl
import pytest

from streamrec.events.files.tally import Tally
from streamrec.progress import no_progress
from streamrec.services.admin.export.events import export_events
from streamrec.services.admin.export.lists import export_lists
from streamrec.services.admin.export.user import export_user
from streamrec.services.admin.importer import import_file
from streamrec.services.admin.rebuild import rebuild
from streamrec.store import export, log
from tests.events.files.test_writer import DATES, FORMULAS, NUMBERS, OTHERS, PLAIN
from tests.logs import START, click, clicks
from tests.migrations.test_upgrade import COUNTS, RELEASE, released  # noqa: F401

FORMATS = ["parquet", "csv", "jsonl"]
ODD_IDS = [*FORMULAS, *NUMBERS, *DATES, *OTHERS, *PLAIN, "1.23457E+11", "N/A", "undefined"]
EVENTS = [
    *clicks(300),
    *(click(odd, other, timestamp=START) for odd, other in zip(ODD_IDS, reversed(ODD_IDS), strict=True)),
    *[click("twice", "i1", timestamp=START + 0.000001, value=0.1 + 0.2)] * 2,
    *(click("order", f"i{n}", type="purchase", event_id="o1", value=1e-7 * n, timestamp=START) for n in range(3)),
    click("untimed", "i1"),
    click("u1", "skipped", type="listen", played_ms=900, timestamp=START),
    click("u1", "hidden", type="hide", timestamp=START),
    click("device", "i1", type="dislike", timestamp=START),
    {"type": "alias", "user_id": "u2", "previous_id": "device", "timestamp": START},
    {"type": "alias", "user_id": "null", "previous_id": "0\n07", "timestamp": START + 1},
    {"type": "alias", "user_id": "without events", "previous_id": "NaN", "timestamp": START + 2},
]


def contents(system):
    """The log, the aliases and the histories, with ids and names in place of keys."""
    logged = system.sql("""
        SELECT u.id, i.id, identity, at, value, event_types ->> type, skipped
        FROM events JOIN users u ON user_key = u.key JOIN items i ON item_key = i.key, state ORDER BY 1, 2, 3
    """)
    names = dict(system.sql("SELECT key, id FROM items"))
    histories = {
        user: {names[entry["item"]]: [entry[f].tolist() for f in entry.dtype.names if f != "item"] for entry in entries}
        for user, entries in system.histories().items()
    }
    return logged, system.sql("SELECT * FROM aliases ORDER BY previous_id"), histories


def imported(system, path):
    tally = Tally(None)
    import_file(system.deployment, path, system.settings.source(None), tally, no_progress)
    assert tally.first_rejections == []
    return +tally.outcomes


@pytest.fixture
def in_small_batches(monkeypatch):
    monkeypatch.setattr(log, "_PAGES_AT_ONCE", 1)
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", 2)


@pytest.mark.parametrize("kind", FORMATS)
def test_an_empty_deployment_gets_the_same_vectors_and_the_same_one_nothing(make_system, in_small_batches, kind):
    source, target = make_system(events={"missing": []}), make_system()
    source.load(EVENTS)
    before, path = contents(source), source.folder / f"events.{kind}"
    done = export_events(source.deployment, path, no_progress)
    assert (done.events, done.aliases, done.warnings) == (len(EVENTS) - 3, 3, [])

    assert imported(target, path)["logged"] == done.events
    assert contents(target) == before
    assert imported(source, path)["already logged"] == done.events
    assert contents(source) == before

    target.load([event for event in EVENTS if "timestamp" in event])  # a replay of what the log was made from
    assert contents(target) == before


def test_a_log_that_the_first_release_stored_reads_back(released, make_system):  # noqa: F811
    released.deployment.migrate()
    rebuild(released.deployment, no_progress)
    before, target = contents(released), make_system()
    done = export_events(released.deployment, path := target.folder / "old.csv", no_progress)
    assert done.events == sum(COUNTS.values())
    assert "logged" not in imported(released, path)
    imported(target, path)
    assert contents(target) == contents(released) == before
    (original := target.folder / "original.jsonl").write_text(RELEASE["files"][0])
    assert imported(target, original)["logged"] == 1  # that of the erased user, whom the target never knew


def test_users_and_lists_are_exported_before_an_upgrade_has_recomputed_their_histories(released):  # noqa: F811
    released.deployment.migrate()

    def exported():
        export_lists(released.deployment, path := released.folder / "lists.parquet", None, no_progress)
        with export_user(released.deployment, "u1") as document:
            return pl.read_parquet(path).rows(), json.load(document)

    rows, held = exported()
    assert len(rows) == 20 * len(COUNTS)
    assert len(held["events"]) == sum(past["events"] for past in held["history"]) == COUNTS["u1"]
    assert rebuild(released.deployment, no_progress) and exported() == (rows, held)


def test_what_changes_during_an_export_is_not_in_it(system, in_small_batches):
    system.load(events := clicks(400))

    def change(stage, fraction):
        if 0 < fraction < 1:
            system.sql("DELETE FROM events; DELETE FROM users")
            system.load([click("late", "i1", timestamp=START)])

    export_events(system.deployment, path := system.folder / "events.parquet", change)
    assert list(system.histories()) == ["late"]
    assert sorted(pl.read_parquet(path)["user_id", "item_id"].rows()) == sorted(
        (e["user_id"], e["item_id"]) for e in events
    )


def test_types_that_an_import_would_drop_are_named(system):
    system.load([click("u", "i1", type="like"), click("u", "i2")])
    system.configure(events={"ignore_types": ["like", "purchase"]})
    rebuild(system.deployment, no_progress)
    [warning] = export_events(system.deployment, system.folder / "events.csv", no_progress).warnings
    assert "no longer has a weight (like)" in warning
