import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from streamrec.catalog.table import ItemTable
from streamrec.cli.main import app
from streamrec.errors import StreamrecError
from streamrec.evaluation.backtest import Plan, run_backtest
from streamrec.evaluation.past_catalog import PastCatalog
from streamrec.evaluation.replay import Method, Ranker, last_publications, replay
from streamrec.evaluation.scorecard import scorecard
from streamrec.history.histories import Histories
from streamrec.history.observations import observe
from streamrec.ranking.pipeline import rank
from streamrec.ranking.republish import due
from streamrec.ranking.rules import Rules
from streamrec.settings import Settings
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.snapshot import HalfLives
from streamrec.training.timeline import Timeline
from tests import planted
from tests.planted import DAY, HOUR, LIKE, MINUTE, SKIP, START, events

SMALL = Settings(model={"factors": 8, "sweeps": 4})
PLAN = Plan(START + 8 * DAY, retrain_seconds=86_400, trend_seconds=3_600)


def every_list(backtest):
    return np.hstack([*backtest.baselines.values(), *backtest.cadences[0][1:]])


def test_the_replay_finds_the_lists_of_a_worker_that_takes_one_event_at_a_time():
    log, users = planted.noise(users=40, items=60, count=900, strengths=(LIKE, LIKE, LIKE, SKIP))
    timeline, settings = Timeline(log._replace(time=log.time // HOUR * HOUR), users), RankingSettings(list_length=5)
    times, half_lives = np.arange(START // HOUR * HOUR + 7 * DAY, START + 10 * DAY, 2 * HOUR), HalfLives(1e5, 1e6)
    models = {tick: planted.model_of(timeline.before(times[tick]), users, half_lives=half_lives) for tick in (0, 20)}
    models[20] = planted.with_random_networks(models[20])

    past = timeline.before(times[0])
    histories, counts = Histories.of(past, users), planted.counts_of(past, users, half_lives)
    lists, ranked_at, found = np.empty((users, 5), int), np.zeros(users, np.int64), {}
    for hour in range(times[0], START + 10 * DAY, HOUR):
        found[hour], stale = lists.copy(), np.zeros(users, bool)
        if hour in times:
            tick, trend = times.tolist().index(hour), counts.snapshot()
            model = models[20 if tick >= 20 else 0]
            last_active = np.array([histories.row(user)["last_seen"].max() for user in range(users)])
            stale = due(last_active, ranked_at, model, trend, settings) | (tick in models)
        arrived = timeline.events.take(timeline.events.time == hour)
        counts.add(observe(histories, arrived))
        histories, stale[arrived.user] = histories.merge(arrived), True
        lists[stale], ranked_at[stale] = rank(histories, model, trend, Rules(settings.slot())).items[stale], trend.as_of

    visits = timeline.visits(times[0] + 1, repeats=False)
    rankers = [Ranker(tick, model, half_lives, settings) for tick, model in models.items()]
    ticks, republished = last_publications(timeline, visits, times, rankers)
    (replayed,) = replay(timeline, visits, times, [Method(rankers, ticks, visits.time)], lambda *_: None)
    assert republished > 100 and len(replayed) > 100
    np.testing.assert_equal(replayed, [found[time][user] for user, time in zip(visits.user, visits.time, strict=True)])


def test_republishing_keeps_to_its_budget():
    timeline = Timeline(*planted.noise())
    times, visits = np.arange(PLAN.start, START + 10 * DAY, HOUR), timeline.visits(PLAN.start + 1, repeats=False)
    ranker = Ranker(0, None, HalfLives(1, 1), RankingSettings(republish_per_second=3 / 3600))
    assert 2 * len(times) < last_publications(timeline, visits, times, [ranker]).republished <= 3 * len(times)


@pytest.mark.parametrize(("repeats", "baselines"), [(False, 7), (True, 9)])
def test_changing_later_events_changes_no_earlier_list(repeats, baselines):
    log, users = planted.headlines()
    settings = Settings(model=SMALL.model, ranking={"allow_repeats": repeats})
    change_at = np.sort(log.time[log.time > START + 9 * DAY + 6 * HOUR])[3]
    later, rng = log.time >= change_at, np.random.default_rng(1)
    other = log._replace(item=np.where(later, rng.integers(900, size=len(later)), log.item).astype(np.int32))
    other = planted.joined(other, events(users + np.arange(50), 901, change_at + MINUTE))

    first, second = run_backtest(log, users, settings, plan=PLAN), run_backtest(other, users + 50, settings, plan=PLAN)
    earlier = np.count_nonzero(first.visits.time <= change_at)
    assert len(first.baselines) == baselines
    assert earlier > 500 and first.retrains[-1].verdict.judged_events
    np.testing.assert_equal(every_list(first)[:earlier], every_list(second)[:earlier])
    assert (every_list(first)[earlier + 100] != every_list(second)[earlier + 100]).any()


@pytest.mark.parametrize("repeats", [False, True])
def test_later_events_reach_no_input_of_the_network(repeats):
    log, users = planted.two_ways()
    settings = Settings(model=SMALL.model, ranking={"allow_repeats": repeats})
    log = planted.joined(log, log.take(log.user % 3 == 0)._replace(time=log.time[log.user % 3 == 0] + HOUR))
    plan, change_at = Plan(START + 9 * DAY, 10 * 86_400, 3_600), START + 9 * DAY + 12 * HOUR
    other = log._replace(item=np.where(log.time >= change_at, 7 * log.item % 260, log.item).astype(np.int32))
    table = ItemTable([])
    table.give_keys(list(map(str, range(260))), START)
    table.catalog = table.catalog.with_items([(key, {"album": f"a{key // 12}"}) for key in range(260)])

    first, second = (
        run_backtest(each, users, settings, plan=plan, past=PastCatalog([], table)) for each in (log, other)
    )
    (network,) = first.retrains[0].rankers["streamrec"].model.networks.values()
    read = {name.split(".")[0] for name in network.inputs.item_names + network.inputs.user_names}
    assert read >= {"sequence", "age", "context", "attributes", "trend"} and ("repeats" in read) == repeats
    earlier = np.count_nonzero(first.visits.time <= change_at)
    np.testing.assert_equal(first.cadences[0].streamed[:earlier], second.cadences[0].streamed[:earlier])
    assert (
        earlier > 500 and (first.cadences[0].streamed[earlier + 99] != second.cadences[0].streamed[earlier + 99]).any()
    )


def test_on_random_items_streamrec_does_no_better_than_trending():
    card = scorecard(run_backtest(*planted.noise(users=1000, count=12_000), SMALL, plan=PLAN))
    ours, trending = (card["methods"][name]["ndcg"] for name in ("streamrec", "trending"))
    assert 0.85 * trending["value"] < ours["value"] < trending["high"]
    assert card["over_best_baseline"]["low"] < 1


def test_every_event_is_accounted_for():
    log, users = planted.noise(users=900, count=1500, strengths=(LIKE, LIKE, SKIP))
    log = planted.joined(log, events(0, 200 + np.arange(80), START + 9 * DAY + np.arange(80)))
    settings = Settings(model=SMALL.model, events={"max_items_per_user": 50})
    fates = run_backtest(log, users, settings, plan=PLAN._replace(judged_share=0.5)).events
    assert sum(fates.values()) == np.count_nonzero(log.time >= PLAN.start) and all(fates.values())


def invoke(folder, log, *options, columns=("user_id", "item_id", "timestamp")):
    file, config = folder / "<b>log.parquet", folder / "settings.toml"
    table = {"user_id": log.user, "item_id": log.item, "timestamp": log.time}
    pl.DataFrame(table).select(columns).write_parquet(file)
    config.write_text("[model]\nfactors = 8\nsweeps = 4\n[ranking]\ntrend_interval_seconds = 3600")
    arguments = ["backtest", file, "--config", config, "--html", folder / "report.html", *options]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_the_command_scores_a_planted_log_and_writes_its_report(tmp_path):
    card = json.loads(invoke(tmp_path, planted.playlists()[0], "--json"))
    ndcg = {name: scores["ndcg"]["value"] for name, scores in card["methods"].items()}
    assert ndcg["streamrec"] > 0.95 and max(ndcg["trending"], ndcg["only at each retrain"]) < 0.2
    assert card["best_baseline"] == "followers alone" and card["events"]["no_list"] > 0
    assert [row["seconds"] for row in card["intervals"]] == [86_400, None]
    page = (tmp_path / "report.html").read_text()
    assert 0 <= card["methods"]["V-SKNN"]["rare_share"] < 0.1 and "were new and" in page and ">rare</th>" in page
    assert page.count("<svg") == 3 and "<b>log" not in page and "http" not in page.replace("http-equiv", "")


@pytest.mark.parametrize(
    "log", [planted.noise(users=5, items=30, count=40)[0], events(0, [0, 1], [START, START + DAY])]
)
def test_the_command_copes_with_a_tiny_log(tmp_path, log):
    printed = invoke(tmp_path, log)
    assert "had no list to judge" in printed and "were new and 100.0% rare" in printed


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        (["--last", "1"], ["user_id", "item_id", "timestamp"], "--last"),
        (["--retrain-hours", "nan"], ["user_id", "item_id", "timestamp"], "--retrain-hours"),
        (["--retrain-hours", "0.001"], ["user_id", "item_id", "timestamp"], "the most is 200"),
        ([], ["user_id", "item_id"], "no timestamps"),
    ],
)
def test_the_command_names_what_is_wrong(tmp_path, options, columns, message):
    with pytest.raises(StreamrecError, match=message):
        invoke(tmp_path, planted.noise()[0], *options, columns=columns)


def test_a_replay_can_start_with_the_first_event():
    backtest = run_backtest(*planted.noise(count=300), SMALL, plan=Plan(START, 5 * 86_400, 86_400))
    assert [retrain.rankers["streamrec"].model is None for retrain in backtest.retrains] == [True, False]
    assert scorecard(backtest)["methods"]["streamrec"]["coverage"]["value"] > 0


def test_a_log_where_nobody_returns_is_an_error():
    with pytest.raises(StreamrecError, match="nothing to judge"):
        run_backtest(events(np.arange(50), 0, START + np.arange(50)), 50, SMALL)
