"""Slots and a catalogue in `backtest` and `compare`."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from streamrec.cli.main import app
from streamrec.errors import StreamrecError
from streamrec.evaluation.backtest import Plan, run_backtest
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.events.batch import ITEM_COLUMNS
from streamrec.history.observations import latest_likes
from streamrec.settings import Settings
from streamrec.training.log import Log
from streamrec.training.timeline import Timeline
from tests import planted
from tests.planted import DAY, HOUR, MINUTE, START, events

PLAN = Plan(START + 8 * DAY, retrain_seconds=3 * 86_400, trend_seconds=6 * 3_600)
CHANGE = PLAN.start + DAY  # at which item 0's window closes, and item 1's opens
LOG, USERS = planted.noise(users=100, items=40, count=3_000)
SETTINGS = """
[model]
factors = 8
sweeps = 4
[ranking]
trend_interval_seconds = 21600
where = { shelf = "low" }
[slots.again]
allow_repeats = "only"
[slots.typo]
max_per = { shelve = 1 }
"""


def replayed(log=LOG, **rules):
    """The backtest, and its lists as (methods, visits, k)."""
    settings = Settings(model={"factors": 8, "sweeps": 4}, slots={"own": {"list_length": 6} | rules})
    keys = np.unique(log.item).tolist()
    rows = [{"item_id": str(key), "attributes": json.dumps({"shelf": f"s{key % 4}"})} for key in keys]
    rows += [{"item_id": "0", "available_until": CHANGE}, {"item_id": "1", "available_from": CHANGE}]
    rows += [{"item_id": "2", "available": False}]
    in_order = log.take(np.argsort(log.time))
    read = Log(in_order, np.ones(len(log.time)), np.arange(len(log.time)), [], list(map(str, keys)))
    past = PastCatalog.of(read, ["click"], slot := settings.slot("own"), [pl.DataFrame(rows, ITEM_COLUMNS)])
    backtest = run_backtest(log, USERS, settings, plan=PLAN, slot=slot, past=past)
    return backtest, np.array([backtest.cadences[0].streamed, *backtest.baselines.values()])


def test_every_method_keeps_the_rules_and_the_windows_of_the_time():
    backtest, lists = replayed(allow_repeats=True, where={"shelf": {"not": "s3"}}, max_per={"shelf": 2})
    assert (np.sort(lists % 4) == [0, 0, 1, 1, 2, 2]).all()
    earlier, later = lists[:, backtest.visits.time < CHANGE], lists[:, backtest.visits.time > CHANGE + 6 * HOUR]
    assert 0 in earlier and 1 not in earlier and 1 in later and 0 not in later
    assert all(2 in method for method in lists)


def test_a_cooldown_goes_by_event_time():
    backtest, lists = replayed(allow_repeats="only", cooldown_seconds=3 * 86_400)
    visits = backtest.visits
    histories = Timeline(LOG, USERS).histories(visits.user, visits.time)
    assert (lists >= 0).mean() > 0.9
    for at, time in enumerate(visits.time):
        had = histories.row(at)
        assert set(lists[:, at].ravel()) <= {-1, *had["item"][had["last_seen"] <= time - 3 * DAY]}
        assert set(visits.targets.row(at)["item"]) <= set(had["item"])


def test_every_method_keeps_pins_and_boosts():
    backtest, lists = replayed(allow_repeats=True, pin=[{"item_id": "39", "position": 2}])
    histories = Timeline(LOG, USERS).histories(backtest.visits.user, backtest.visits.time)
    just_had = latest_likes(histories)[:, 0] == 39  # which the blend keeps out, though it is pinned
    assert len(lists) == 10 and (lists[:, ~just_had, 1] == 39).all()
    _, lists = replayed(boost=[{"where": {"shelf": "s3"}, "by": 100}])
    assert ((lists[:, :, 0] % 4 == 3).mean(axis=1) > 0.8).all()  # no boost raises a score of 0


def test_a_reserve_takes_what_was_new_then_and_nothing_from_later():
    arrivals = PLAN.start - DAY + DAY * np.arange(3)
    log = planted.joined(LOG, events(0, 40 + np.arange(3), arrivals - MINUTE))
    backtest, lists = replayed(log, reserve=[{"newer_than_seconds": 86_400, "count": 1}])
    first_day = lists[:, (backtest.visits.time < CHANGE - HOUR) & (backtest.visits.user != 0)]
    assert (first_day == 41).any(axis=2).all() and 42 not in first_day


@pytest.mark.parametrize(
    ("repeats", "consumed", "judged"),
    [
        (False, None, [0]),
        (False, 0b10, [0, 1, 2]),
        ("only", None, [1, 2, 3]),
        ("only", 0b10, [3]),
        (True, 0b10, [0, 1, 2, 3]),
    ],
)
def test_the_events_that_are_judged_follow_the_repeats(repeats, consumed, judged):
    log = events(0, 7, START + np.arange(4))._replace(type=np.array([0, 0, 1, 0], np.int16))
    assert (Timeline(log, 1).visits(START, repeats, consumed).time - START).tolist() == judged


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = planted.joined(planted.playlists(users=300)[0], LOG)
    pl.DataFrame({"user_id": log.user, "item_id": log.item, "timestamp": log.time}).write_parquet("log.parquet")
    pl.DataFrame({"item_id": range(240), "Shelf": ["low"] * 60 + ["high"] * 180}).write_csv("items.csv")
    (tmp_path / "settings.toml").write_text(SETTINGS)

    def invoke(command, *options):
        arguments = [command, "log.parquet", "--config", "settings.toml", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return invoke


def test_the_commands_take_a_slot_and_a_catalogue(run):
    card = json.loads(run("backtest", "--slot", "again", "--items", "items.csv", "--retrain-hours", "99", "--json"))
    assert card["slot"] == "again"
    assert all(0 < scores["coverage"]["value"] <= 60 / 240 for scores in card["methods"].values())
    assert all(figures["found"]["value"] > 0 for figures in card["together"]["methods"].values())
    pl.DataFrame({"item_id": range(100, 110), "shelf": "low"}).write_csv("few.csv")
    [standings] = json.loads(run("compare", "--items", "few.csv", "--models", "popularity", "--json"))["standings"]
    assert standings["results"][0]["quality"]["coverage"] == 1  # of the ten items that the rule allows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["backtest"], "the slot default names the attribute shelf, so give the catalogue with --items FILE"),
        (["compare"], "the slot default names the attribute shelf, so give the catalogue with --items FILE"),
        (["backtest", "--slot", "typo", "--items", "items.csv"], "attribute shelve, which no item has"),
        (["backtest", "--slot", "nothing"], "there is no slot nothing"),
        (["backtest", "--item-source", "stock"], "needs --items"),
    ],
)
def test_a_rule_that_cannot_be_kept_is_an_error(run, arguments, message):
    with pytest.raises(StreamrecError, match=message):
        run(*arguments)
