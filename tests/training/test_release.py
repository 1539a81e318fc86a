import json
from dataclasses import replace

import numpy as np
import pytest

from streamrec.history.recency import NO_RECENCY
from streamrec.ranking.model import Search
from streamrec.ranking.params import RankingParams
from streamrec.settings import Settings
from streamrec.settings.model import ModelSettings
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.als import ials
from streamrec.signals.registry import column_names
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES
from streamrec.training import holdout
from streamrec.training.release import RETRAINS_PER_SEARCH, TooLittleData, build_candidate
from streamrec.training.tuning import coordinate_search
from tests import planted
from tests.planted import DISLIKE, LIKE, SKIP, START, events

SMALL = ModelSettings(factors=8, sweeps=4)
ONLY_FOLD_IN = dict.fromkeys(column_names(), 0) | {"fold_in": 1}


def build(log, previous=None, model=SMALL, train=ials.train, **ranking):
    return build_candidate(*log, previous, Settings(model=model, ranking=RankingSettings(**ranking)), train=train)


@pytest.fixture(scope="module")
def of_playlists():
    return build(planted.playlists())


def test_tuning_finds_sequences(of_playlists):
    assert of_playlists.refusal is None
    assert of_playlists.report["scores"]["candidate"] > 0.95
    json.dumps(of_playlists.report, allow_nan=False)


def test_tuning_finds_a_fast_trend_and_drops_fold_in():
    candidate = build(planted.headlines())
    assert candidate.refusal is None
    assert candidate.model.half_lives.fast < DEFAULT_HALF_LIVES.fast / 4
    assert not candidate.model.params.uses("fold_in")
    assert candidate.report["scores"]["candidate"] > 1.02 * candidate.report["scores"]["trending"]


def test_a_tie_keeps_the_previous_settings_and_goes_live(of_playlists):
    again = build(planted.playlists(), of_playlists.model)
    assert again.refusal is None and again.model.params == of_playlists.model.params


def test_alpha_and_lambda_are_searched_only_now_and_then(of_playlists):
    def search_after(search):
        return build(planted.playlists(), replace(of_playlists.model, search=search)).model.search

    assert of_playlists.model.search == Search(6000, 0)
    assert search_after(Search(5000, 1)) == Search(5000, 2)
    assert search_after(Search(5000, RETRAINS_PER_SEARCH - 1)) == search_after(Search(3000, 0)) == Search(6000, 0)


def test_fixed_values_are_kept():
    fixed = {"recency_half_life": 3, "recency_floor": 0.5, "fold_in_candidates": 7}
    fixed |= {"trend_half_life_seconds": 1234, "slow_half_life_seconds": 987_654}
    model = SMALL.model_copy(update={"alpha": 7, "regularization": 2})
    chosen = build(planted.tastes(), model=model, weights={"fold_in": 1.2345}, softness={"fast": 0.5}, **fixed)
    settings = chosen.report["settings"]
    assert (fixed | {"alpha": 7, "regularization": 2}).items() <= settings.items()
    assert (settings["away"]["weights"]["fold_in"], settings["present"]["softness"]["fast"]) == (1.2345, 0.5)


def test_settings_clearly_worse_than_trending_are_refused():
    oldest_first = dict.fromkeys(column_names(), 0) | {"followers": 1e-3, "fast": -1}
    refused = build(planted.headlines(), weights=oldest_first, trend_half_life_seconds=3600)
    assert "clearly worse than trending" in refused.refusal


def test_settings_clearly_worse_than_the_previous_ones_are_refused(of_playlists):
    refused = build(planted.playlists(), of_playlists.model, weights=ONLY_FOLD_IN, recency_floor=1)
    assert "clearly worse than the previous settings" in refused.refusal


def test_plain_fold_in_goes_live_where_trending_is_better():
    candidate = build(planted.headlines(), plain_fold_in=True)
    assert candidate.refusal is None and candidate.model.params.recency == NO_RECENCY


def test_a_broken_fit_of_the_full_log_is_refused():
    def scrambled(histories, als_params, progress):
        factors = ials.train(histories, als_params)
        return replace(factors, keys=np.random.default_rng(0).permutation(factors.keys))

    assert "the fit of the full log failed" in build(planted.tastes(), train=scrambled).refusal


@pytest.mark.parametrize(
    "log",
    [
        (events(0, 0, START), 1),
        planted.noise(users=10, items=10, count=60),
        (planted.tastes()[0]._replace(time=np.full(6000, START)), 600),
        (events(np.arange(3000), np.arange(3000) % 50, START + np.arange(3000)), 3000),
    ],
    ids=["one event", "ten users", "one time", "nobody returns"],
)
def test_too_little_to_judge_goes_live_on_defaults(log):
    candidate = build(log)
    assert candidate.refusal is None and candidate.model.params == RankingParams() and not candidate.report["scores"]


@pytest.mark.parametrize("strengths", [[], [SKIP], [DISLIKE], [5 * LIKE, DISLIKE]])
def test_nothing_to_fit_is_an_error(strengths):
    with pytest.raises(TooLittleData):
        build((events(0, 0, START, strengths), 1))


def test_a_long_log_is_rehearsed_on_a_sample_and_fitted_whole(monkeypatch):
    monkeypatch.setattr(holdout, "MOST_EVENTS", 3000)
    report = build(planted.tastes(users=1200)).report
    assert report["users"] == 1200 and 150 < report["judged_events"] < 500


def test_a_rehearsal_knows_nothing_of_what_it_judges():
    log, users = planted.playlists()
    trial = holdout.Holdout(log, users, RankingSettings(), 0)
    assert trial.cut <= trial.first.visits.time.max() < trial.second.visits.time.min()
    # With an item of its own for each judged event, any knowledge of one would show.
    unique = log._replace(item=np.where(log.time < trial.cut, log.item, 1000 + np.arange(6000)).astype(np.int32))
    trial = holdout.Holdout(unique, users, RankingSettings(), 0)
    assert trial.factors(ials.AlsParams(factors=8)).keys.max() < 1000
    for half in trial.first, trial.second:
        for moment, trend in trial.trends(half, DEFAULT_HALF_LIVES):
            assert not np.isin(moment.visits.targets.entries["item"], trend.order).any()


def test_climbing_reaches_a_peak_and_leaves_a_fixed_value():
    peak = coordinate_search(
        lambda p: 100 - abs(p[0] - 5) - abs(p[1] - 1) - p[2], (2.5, 3, 9), (range(9), range(9), []), 30
    )
    assert peak == (5, 1, 9)


def test_the_holdout_of_a_long_log_is_only_as_old_as_a_live_model_gets(monkeypatch):
    monkeypatch.setattr(holdout, "ENOUGH_VISITS", 4000)
    log, users = planted.noise(users=2000, items=2000, count=120_000)
    years = log._replace(time=START + (log.time - START) * 100)
    for model_days, held_out_days in (50, 50), (1, 34):  # the second reaches back for enough visits
        trial = holdout.Holdout(years, users, RankingSettings(), 0, model_days * 86_400)
        assert (years.time.max() - trial.cut) / planted.DAY == pytest.approx(held_out_days, abs=2)
