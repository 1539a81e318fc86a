import json
import math

import numpy as np
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from streamrec.cli.compare import compare
from streamrec.errors import StreamrecError
from streamrec.evaluation.families import comparison, memory, popularity, registry, scoring
from streamrec.evaluation.families.data import look_like_ratings
from streamrec.evaluation.families.family import Family
from streamrec.evaluation.families.scoring import Part
from streamrec.history.histories import Events, strengths
from streamrec.settings.model import ModelSettings
from tests.evaluation.families.planted import low_rank

FAMILIES = registry.families(ModelSettings(factors=8))
POPULARITY, EASE = registry.families(ModelSettings(), ["popularity", "ease"])


def part_of(user, item, value=1, time=None):
    value = np.broadcast_to(value, len(user)).astype(float)
    strength = strengths(np.ones(len(user)), value, np.zeros(len(user), bool))
    time = np.arange(len(user)) if time is None else np.asarray(time)
    return Part(Events.untyped(np.int32(user), np.int32(item), strength, time.astype(np.int64)), value)


def planted_log(users=300):
    """Ten genres of twenty items. Users keep to one, and rate it by a taste of rank 2."""
    rng = np.random.default_rng(0)
    own_genre = np.arange(users)[:, None] % 10 == np.arange(200) // 20
    user, item = rng.permutation(np.argwhere(own_genre & (rng.random(own_genre.shape) < 0.8))).T
    return part_of(user, item, np.clip(np.rint(3 + low_rank(rng, users, 200, 2)[user, item]), 1, 5))


def results_of(outcome):
    return {(standings.task, result.name): result for standings in outcome.standings for result in standings.results}


@pytest.fixture(scope="module")
def results():
    return results_of(comparison.compare(planted_log(), FAMILIES, k=10, curves=False))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events, value = planted_log(60)
    columns = {"user_id": events.user, "item_id": events.item, "value": value, "timestamp": 1_700_000_000 + events.time}
    app = typer.Typer()
    app.command()(compare)

    def run(*options, name="log.csv", change=lambda frame: frame):
        change(pl.DataFrame(columns)).write_csv(tmp_path / name)
        return CliRunner().invoke(app, [str(tmp_path / name), *map(str, options)], catch_exceptions=False).stdout

    return run


@pytest.mark.parametrize("name", ["item-knn", "user-knn", "svd", "nmf", "bpr", "ease", "slim", "ials"])
def test_personal_families_find_planted_genres(results, name):
    assert results["ranking", name].quality["recall"] > 0.9 > 0.15 > results["ranking", "popularity"].quality["recall"]


@pytest.mark.parametrize("name", ["item-knn", "user-knn", "svd", "nmf", "funk-svd", "svdpp", "timesvdpp", "als"])
def test_personal_families_predict_planted_ratings_better_than_biases(results, name):
    assert results["rating", name].quality["rmse"] < 0.95 * results["rating", "biases"].quality["rmse"]


def test_tuning_budgets_are_equal():
    assert {len(family.trials) for family in FAMILIES if family.name != "popularity"} == {4}


def test_the_test_part_has_no_say_in_tuning(results):
    events, value = planted_log()
    rng, future = np.random.default_rng(1), events.time >= int(0.8 * len(value))
    user = np.where(future, rng.integers(400, size=len(value)), events.user)
    item = np.where(future, rng.integers(500, size=len(value)), events.item)
    scrambled = part_of(user, item, np.where(future, 9, value))
    for key, result in results_of(comparison.compare(scrambled, FAMILIES, k=10, curves=False)).items():
        assert (result.settings, result.validation_error) == (results[key].settings, results[key].validation_error)
        assert result.size_bytes == results[key].size_bytes
        assert result.quality.get("recall", 0) < 0.1


def test_lists_hold_neither_items_already_had_nor_items_from_the_future():
    # User 1 has had item 0, so the only item on offer is 1. Item 2 is yet to appear.
    log = part_of([0, 0, 1, 1, 1], [0, 1, 0, 1, 2], time=[0, 1, 2, 3, 3])
    (standings,) = comparison.compare(log, [POPULARITY], k=5).standings
    assert standings.results[0].quality == pytest.approx(
        {"ndcg": 1 / (1 + 1 / np.log2(3)), "recall": 0.5, "coverage": 0.5}
    )
    assert not standings.tuned


@pytest.mark.parametrize("seed", range(24))
def test_tiny_and_degenerate_logs_give_finite_results_or_one_clear_error(seed):
    rng = np.random.default_rng(seed)
    events, users, items = rng.choice([1, 8, 15, 40]), rng.choice([1, 2, 5]), rng.choice([1, 4, 30, 30])
    scale = [[3], [0, 1], [1, 1e6], [1e-9, 2e-9], [1, 2, 3, 4, 5], [0]][seed % 6]
    log = part_of(*rng.integers([users, items], size=(events, 2)).T, rng.choice(scale, events))
    try:
        outcome = comparison.compare(log, FAMILIES, k=20, curves=False)
    except StreamrecError as error:
        assert str(error).startswith(("nothing to judge by", "the log cannot be split"))
    else:
        results = results_of(outcome).values()
        assert len(results) == len(FAMILIES)
        assert all(math.isfinite(figure) for result in results for figure in result.quality.values())
        assert {result.interval for result in results} == {(None, None)}


def test_rmse_is_in_the_unit_of_the_log(results):
    events, value = planted_log()
    funk = registry.families(ModelSettings(), ["funk-svd"])
    (percent,) = results_of(comparison.compare(Part(events, 20 * value), funk, k=10, curves=False)).values()
    assert percent.quality["rmse"] == pytest.approx(20 * results["rating", "funk-svd"].quality["rmse"])


def test_large_test_parts_are_sampled(monkeypatch):
    monkeypatch.setattr(scoring, "MOST_USERS", 50)
    monkeypatch.setattr(scoring, "MOST_RATINGS", 70)
    ranking, rating = comparison.compare(planted_log(), registry.families(ModelSettings(), ["user-knn"]), 10).standings
    assert (ranking.judged, rating.judged) == (50, 70)
    assert ranking.eligible > 250 and ranking.results[0].quality["recall"] > 0.9


def test_a_family_too_large_for_memory_is_skipped_before_it_tries(monkeypatch):
    monkeypatch.setattr(comparison, "available_bytes", lambda: 2_000_000)
    untried = Family("ease", "ranking", pytest.fail, EASE.trials, EASE.table_bytes)
    (standings,) = comparison.compare(planted_log(), [untried, POPULARITY], k=10).standings
    assert standings.skipped == {"ease": "needs about 3 MB of memory, and 2 MB is free"}
    assert [result.name for result in standings.results] == ["popularity"]


def test_a_family_that_diverges_is_skipped_with_the_reason():
    broken = Family("broken", "ranking", lambda data: popularity.Counts(np.full(data.shape.items, np.nan)), [{}])
    assert comparison.compare(planted_log(), [broken], 10).standings[0].skipped == {
        "broken": "its answers are not finite"
    }


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "none", "used"),
    [
        ("0::/pod/box", "", "memory.max", "max", "anon"),
        ("3:cpu:/\n2:memory:/pod/box", "memory", "memory.limit_in_bytes", 2**63, "total_rss"),
    ],
)
def test_a_limit_on_an_enclosing_container_counts(tmp_path, membership, folder, limit, none, used):
    pod = tmp_path / folder / "pod"
    (pod / "box").mkdir(parents=True)
    (pod / "box" / limit).write_text(f"{none}\n")
    (pod / limit).write_text("1000\n")
    (pod / "memory.stat").write_text(f"file 600\n{used} 300\n")
    (tmp_path / "cgroup").write_text(membership)
    assert min(memory.cgroup_room(tmp_path / "cgroup", tmp_path)) == 700


@pytest.mark.parametrize(
    ("values", "repeats", "expected"),
    [
        ([1, 3, 4, 4, 5], 1, True),
        ([0.5, 3.5, 3.5, 10], 1, True),
        ([1, 1, 1], 1, False),
        ([1, 1, 1, 2, 2, 3, 5], 1, False),  # small quantities
        ([0, 1, 1, 1, 2], 1, False),  # with cancelled orders
        ([1, 6, 12, 12, 24], 1, False),  # wholesale quantities
        ([1.99, 4.99, 4.99], 1, False),  # prices
        ([1, 2, 2, 3], 2, False),  # bought again and again
    ],
)
def test_quantities_are_not_taken_for_ratings(values, repeats, expected):
    assert look_like_ratings(*part_of(np.zeros(len(values)), np.arange(len(values)) // repeats, values)) is expected


def test_bots_are_left_out():
    assert part_of([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 0, 1]).without_bots(2).events.user.tolist() == [1, 1, 1]


def test_command_prints_both_tables_and_writes_the_report(run, tmp_path):
    printed = run("--models", "svd,trending", "--html", tmp_path / "report.html", name="<b>.csv")
    assert "NDCG@20" in printed and "RMSE" in printed and "ease" not in printed
    report = (tmp_path / "report.html").read_text()
    assert report.count("<figcaption>Held-out error against rank") == 2
    assert "&lt;b&gt;.csv" in report


def test_json_holds_the_figures_and_a_flag_overrides_the_guess_about_ratings(run):
    (ranking,) = json.loads(run("--json", "--no-ratings", "--models", "svd"))["standings"]
    assert [point["factors"] for point in ranking["results"][0]["curve"]] == [2, 4, 8, 16, 32]

    def percent(frame):
        return frame.with_columns(pl.col("value") * 20)

    with pytest.raises(StreamrecError, match="als predicts ratings; pass --ratings"):
        run("--models", "als", change=percent)
    assert "RMSE" in run("--models", "als", "--ratings", change=percent)


def test_command_says_what_it_left_out_and_what_it_assumed(run):
    def spoil(frame):
        return frame.drop("timestamp").with_columns(value=pl.when(pl.int_range(pl.len()) < 3).then(-1).otherwise(1))

    printed = run("--models", "popularity", change=spoil)
    assert "Rows left out: 3 (invalid)" in printed and "The file has no times" in printed


def test_settings_reach_the_reader_and_the_trainer(run, tmp_path):
    config = tmp_path / "streamrec.toml"
    config.write_text("[model]\nfactors = 3\nalpha = 7\n[ranking]\nlist_length = 5\n[sources.own]\nuser_id = 'who'\n")
    options = "--json", "--models", "ials", "--config", config, "--source", "own"
    outcome = json.loads(run(*options, change=lambda frame: frame.rename({"user_id": "who"})))
    chosen = outcome["standings"][0]["results"][0]["settings"]
    assert (outcome["k"], chosen["factors"], chosen["alpha"]) == (5, 3, 7)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        (["--models", "magic"], pl.DataFrame.clone, "no model family is called 'magic'; choose from popularity"),
        (["--html", "no/such/folder.html"], pl.DataFrame.clone, "cannot write the report"),
        (["--html", "log.csv"], pl.DataFrame.clone, "other than the log"),
        ([], pl.DataFrame.clear, "no events"),
        ([], lambda frame: frame.with_columns(timestamp=1_700_000_000), "cannot be split in time"),
        ([], lambda frame: frame.with_columns(user_id="timestamp"), "no returning user"),
    ],
)
def test_bad_input_is_one_clear_error(run, options, change, message):
    with pytest.raises(StreamrecError, match=message):
        run(*options, change=change)
