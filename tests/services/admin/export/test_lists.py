"""`export lists`, against the lists that requests get."""

import resource
import signal
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest

from streamrec.errors import StreamrecError
from streamrec.progress import no_progress
from streamrec.ranking.request import Request
from streamrec.services.admin.export import lists
from streamrec.services.admin.export.lists import LIST_ROWS, export_lists
from streamrec.services.queries.lists import recommend
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.writing import histories, rollup
from streamrec.store import state
from tests.cli.test_os_errors import only_line, run
from tests.logs import GENRES, START, click, clicks, counts, items_had
from tests.outcomes import impression
from tests.system import System

EVENTS = [*clicks(600), click("007", "i2", timestamp=START)]
SETTINGS = {
    "ranking": {"where": {"genre": {"not": "g2"}}},
    "slots": {
        "again": {"allow_repeats": "only", "list_length": 5, "max_per": {"genre": 2}},
        "mail": {"list_length": 3},
    },
    "experiments": {
        "offer": {
            "slot": "mail",
            "variants": {"control": {}, "pinned": {"list_length": 6, "pin": [{"item_id": "new", "position": 2}]}},
        }
    },
}


@pytest.fixture(scope="module")
def shop(servers, tmp_path_factory):
    """No worker has run, and no list may hold genre 2."""
    with System(servers.environment, tmp_path_factory.mktemp("lists"), **SETTINGS) as system:
        system.load(EVENTS)
        system.load([{"item_id": f"i{n}", "attributes": {"genre": f"g{n % GENRES}"}} for n in range(90)])
        system.load([{"item_id": "new"}, {"item_id": "i0", "available": False}])
        system.train()
        yield system


@pytest.fixture(autouse=True)
def in_small_pages(monkeypatch):
    monkeypatch.setattr(lists, "_PAGE_USERS", 15)
    monkeypatch.setattr(histories, "MOST_ENTRIES", 120)


def exported(system, slot=None, progress=no_progress):
    """Each user's items and scores."""
    done = export_lists(system.deployment, path := system.folder / "lists.parquet", slot, progress)
    rows, found = pl.read_parquet(path), defaultdict(dict)
    for user, rank, item, score in rows.rows():
        assert rank == len(found[user]) + 1
        found[user][item] = score
    assert (rows.schema, len(rows), len(found)) == (LIST_ROWS, done.rows, done.users)
    return found


@pytest.mark.parametrize("slot", [None, "again", "mail"])
def test_each_user_gets_the_list_that_a_request_gives(shop, slot):
    found, snapshot = (
        exported(shop, slot),
        SnapshotLoader(shop.deployment.database, slots=shop.settings.all_rules).current,
    )
    for user in counts(EVENTS):
        picks = recommend(shop.deployment, snapshot, user, request=Request(slot=slot)).items
        assert list(found[user]) == [pick.item_id for pick in picks]
        np.testing.assert_allclose(list(found[user].values()), [pick.score for pick in picks], rtol=1e-4, atol=1e-6)


def test_lists_keep_their_slots_rules_and_their_users_variant(shop):
    default, again, mail = (exported(shop, slot) for slot in (None, "again", "mail"))
    allowed = {"new", *(f"i{n}" for n in range(1, 90) if n % GENRES != 2)}
    variants = dict(zip(had := items_had(EVENTS), shop.settings.experiment("mail").variants_of(list(had)), strict=True))
    for user, own in had.items():
        assert len(default[user].keys() & allowed - own) == 20
        assert again[user].keys() <= allowed & own
        assert max(Counter(int(item[1:]) % GENRES for item in again[user]).values(), default=0) <= 2
        assert len(mail[user]) == 3 if variants[user] == "control" else list(mail[user])[1::5] == ["new"]
    assert set(variants.values()) == {"control", "pinned"} and again["u0"] and not again["007"]


def test_an_item_that_was_shown_too_often_is_left_out(make_system):
    system = make_system(ranking={"ranker": "trending", "max_impressions": 2})
    system.load([*EVENTS, click("twin", "i2", timestamp=START)])
    first, second, *_ = exported(system)["007"]
    system.load([impression("007", item, event_id=str(n)) for n, item in enumerate([first, first, second])])
    rollup.catch_up(system.deployment)
    found = exported(system)
    assert [next(iter(found[user])) for user in ("007", "twin")] == [second, first]


def test_what_changes_during_an_export_is_not_in_it(make_system):
    system, fractions = make_system(ranking={"ranker": "trending"}), []
    system.load(EVENTS)
    before = exported(system)

    def change(stage, fraction):
        fractions.append(fraction)
        if len(fractions) == 2:
            system.load([click(user, item) for user, items in before.items() for item in [*items, "late"]])
            system.load([click("late", "i1")])

    assert exported(system, progress=change) == before != exported(system)
    assert fractions == sorted(fractions) and fractions[-1] == 1 and before.keys() == counts(EVENTS).keys()


def test_no_model_or_an_unknown_slot_is_an_error_and_writes_nothing(system):
    (folder := system.folder / "out").mkdir()
    for slot, cause in [(None, "no model has been trained; run `streamrec retrain"), ("mial", "no slot mial; found")]:
        with pytest.raises(StreamrecError, match=cause):
            export_lists(system.deployment, folder / "lists.csv", slot, no_progress)
    assert list(folder.iterdir()) == []


def test_other_settings_than_the_workers_are_pointed_out(make_system):
    system = make_system(ranking={"ranker": "trending"})
    with system.deployment.database.transaction() as tx:
        state.set_list_settings(tx, system.settings.list_settings)
    assert export_lists(system.deployment, system.folder / "lists.csv", None, no_progress).warnings == []
    system.configure(ranking={"allow_repeats": True})
    [warning] = export_lists(system.deployment, system.folder / "lists.csv", None, no_progress).warnings
    assert "ranking.allow_repeats" in warning


def test_the_command_writes_its_file_and_a_full_disk_or_a_signal_leaves_that_alone(shop):
    (folder := shop.folder / "out").mkdir()
    done = shop.cli_json("export", "lists", path := folder / "lists.csv")
    assert (done["slot"], done["users"], done["rows"]) == ("default", 41, 820)
    text = path.read_text()
    assert text.startswith("user_id,rank,item_id,score\n") and '\n"=""007""",1,i' in text

    full = run(shop, "export", "lists", path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)))
    assert f"cannot write {path}: File too large" in only_line(full)

    with shop.connect() as blocker:
        blocker.execute("LOCK users")
        waiting = shop.spawn("export", "lists", path)
        shop.eventually(lambda: shop.sql("SELECT 1 FROM pg_locks WHERE relation = 'users'::regclass AND NOT granted"))
        assert len(list(folder.iterdir())) == 2
        waiting.send_signal(signal.SIGTERM)
        assert waiting.wait(60) == 130
    assert list(folder.iterdir()) == [path] and path.read_text() == text
