"""Reports claim no more than their users support, and give each method one colour."""

import json
import re
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from typer.testing import CliRunner

from streamrec.cli.main import app
from streamrec.evaluation.families import comparison, registry, report
from streamrec.evaluation.html import Bar, Page
from streamrec.evaluation.report import ratio_sentence
from streamrec.evaluation.scorecard import paired_ratio, side
from streamrec.settings.model import ModelSettings
from tests import planted
from tests.evaluation.families.test_compare import planted_log

INTERVAL = re.compile(r"\d\.\d+(, |–)\d\.\d+\]|\d–\d")


@pytest.fixture
def run(tmp_path):
    def run(command, log, *options, value=1):
        file, config, html = tmp_path / "log.parquet", tmp_path / "settings.toml", tmp_path / "report.html"
        pl.DataFrame({"user_id": log.user, "item_id": log.item, "timestamp": log.time, "value": value}).write_parquet(
            file
        )
        config.write_text("[model]\nfactors = 8\nsweeps = 4\n[ranking]\ntrend_interval_seconds = 3600")
        arguments = [command, file, "--config", config, "--html", html, *options]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout, html.read_text()

    return run


@pytest.fixture
def colours(monkeypatch):
    """The colours in which each method is drawn."""
    found, save = defaultdict(list), Figure.savefig

    def record(figure, *arguments, **options):
        axes = figure.axes[0]
        if axes.patches:
            drawn = [
                (y.get_text(), b.get_facecolor()) for y, b in zip(axes.get_yticklabels(), axes.patches, strict=True)
            ]
        else:
            drawn = [(line.get_label(), line.get_color()) for line in axes.lines]
        for label, colour in drawn:
            found[label.partition(",")[0]].append(to_hex(colour))
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", record)
    return found


def concluded(names, task=0):
    outcome = comparison.compare(planted_log(), registry.families(ModelSettings(factors=8), names), 10, curves=False)
    return report.conclusion(outcome.standings[task])


@pytest.mark.parametrize("arguments", [["backtest"], ["compare", "--ratings", "--models", "ials,trending,biases,svd"]])
def test_three_users_get_no_verdict_and_no_interval(run, arguments):
    command, *options = arguments
    log = planted.noise(users=3, items=60, count=150)[0]
    printed, html = run(command, log, *options)
    for text in printed, html:
        assert text.count("this log has 3. Use a longer log, with at least 27 more.") == (2 if options else 1)
        assert not INTERVAL.search(text) and "times the NDCG" not in text and "clear" not in text

    output = run(command, log, *options, "--json")[0]
    assert set(re.findall(r'"more_users_needed":(\d+)', output)) == {"27"}
    assert set(re.findall(r'"(?:low|high|interval)":\[?(\w+)', output)) == {"null"}
    assert '"behind_best":true' not in output


@pytest.mark.parametrize(("hits", "expected"), [(1, 0), (29, 0), (30, 1)])
def test_users_whom_both_methods_miss_do_not_count_towards_a_verdict(hits, expected):
    user = np.arange(1000).repeat(5)
    scores = (user < hits) * 0.3
    ratio = paired_ratio(3 * scores, scores, user)
    assert ratio["value"] == pytest.approx(3) and side(ratio) == expected


@pytest.mark.parametrize(
    ("value", "low", "high", "expected"),
    [
        (1.2, 1.1, 1.3, "1.20 [1.10, 1.30] times the NDCG of b: a clear lead"),
        (1.2, 0.9, 1.5, "1.20 [0.90, 1.50] times the NDCG of b: too close to call"),
        (1.0, 1.0, 1.0, "1.00 [1.00, 1.00] times the NDCG of b: too close to call"),
        (0.8, 0.7, 0.9, "0.80 [0.70, 0.90] times the NDCG of b: clearly behind"),
        (1.01, 1.002, 1.02, "1.0100 [1.0020, 1.0200] times the NDCG of b: a clear lead"),
        (3.0, None, None, "3.00 times the NDCG of b: too few users had a hit in either list to tell"),
    ],
)
def test_a_ratio_is_read_as_its_interval_allows(value, low, high, expected):
    assert ratio_sentence("a", "b", {"value": value, "low": low, "high": high}) == f"a has {expected}."


def test_compare_names_a_winner_only_when_it_is_clear_of_all_others():
    assert concluded(["ials", "popularity"]) == "Ranking. ials is best, clearly ahead of every other family tried."
    assert re.fullmatch(
        "Ranking. No clear winner: (ease|slim) scored best, but this log cannot tell it from (ease|slim).",
        concluded(["ease", "slim", "popularity"]),
    )
    assert concluded(["als", "biases"]).startswith("Predicting ratings. als is best")
    assert "nothing to compare" in concluded(["ease"])


def test_compare_ends_in_its_conclusion_and_keeps_colours(run, colours):
    events, value = planted_log(60)
    log = events._replace(time=events.time + planted.START)
    printed, html = run("compare", log, "--models", "ials,svd,popularity,biases", value=value)
    heading, ranking, rating, _, _ = printed.splitlines()[-5:]
    assert heading == "Conclusion" and ranking.startswith("Ranking. ") and rating.startswith("Predicting ratings. ")
    assert html.endswith(f"<h2>Conclusion</h2>\n<p>{ranking}</p>\n<p>{rating}</p>\n</body></html>\n")
    assert INTERVAL.search(printed) and len(colours["svd"]) == 9
    assert [len(set(used)) for used in colours.values()] == [1] * 4


def test_backtest_gives_a_verdict_on_enough_users_and_keeps_colours(run, colours):
    printed, html = run("backtest", planted.playlists()[0], "--json")
    card = json.loads(printed)
    assert card["more_users_needed"] == 0 and card["over_plain_fold_in"]["low"] > 1
    assert "times the NDCG of plain fold-in: a clear lead" in html
    assert len(colours["streamrec"]) == 4 and [len(set(used)) for used in colours.values()] == [1] * 9


def test_no_two_families_share_a_colour(colours):
    names = {family.name for family in registry.families(ModelSettings())}
    Page("").bar_plot("", [Bar(name, 1) for name in names])
    assert len({colour for (colour,) in colours.values()}) == len(names)
