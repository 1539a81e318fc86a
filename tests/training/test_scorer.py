"""Learning the network: it finds what the blend cannot, and is kept only then."""

import numpy as np
import polars as pl
import pytest

from streamrec.api import Recommender
from streamrec.ranking.network import Described, Inputs
from streamrec.settings import Settings
from streamrec.training.descent import Descent
from streamrec.training.order_only import ending_together
from streamrec.training.release import build_candidate
from tests import planted

SMALL = {"model": {"factors": 8, "sweeps": 4, "alpha": 10, "regularization": 10}}


def build(log, **settings):
    return build_candidate(*log, None, Settings.model_validate(SMALL | settings))


def test_descent_finds_a_rule_that_depends_on_the_user():
    rng, lists, width = np.random.default_rng(0), 4000, 7
    items, users = rng.random((3, lists * width), np.float32) * 5, rng.random((2, lists), np.float32) * 3
    items[2], users[0] = 4, items[0].reshape(lists, width).max(axis=1)
    wanted = (items[1].reshape(lists, width) * np.where(users[1] > 1.5, 1, -1)[:, None]).argmax(axis=1)
    described = Described(np.arange(lists + 1) * width, items, users)
    inputs, liked = Inputs(("age.youth", "age.faster"), ("context.gap",)), np.arange(width) == wanted[:, None]
    descent = Descent(Described(*map(np.copy, described)), liked.ravel(), inputs, seed=0)
    descent.run(np.arange(3000), passes=8)

    network = descent.network()
    assert network.inputs.item_names == ("age.youth",)  # the other is constant
    chosen = network.scores(described._replace(items=items[:2].copy())).reshape(lists, width).argmax(axis=1)
    assert (chosen == wanted)[3000:].mean() > 0.85
    assert (chosen[3000:] == descent.scores(3000).reshape(-1, width).argmax(axis=1)).mean() > 0.995


def test_it_is_kept_where_it_beats_the_blend_and_is_the_same_for_the_same_seed():
    first, second = build(planted.two_ways()), build(planted.two_ways())
    checked = first.report["networks"]["new"]
    assert checked["kept"] and checked["network"] > 1.05 * checked["blend"]
    np.testing.assert_equal(first.model.networks["new"].arrays(), second.model.networks["new"].arrays())


def test_it_is_not_kept_on_noise_or_on_a_small_log():
    noise, small = build(planted.noise(users=2000, count=30_000)), build(planted.tastes(users=60))
    assert noise.report["networks"]["new"].keys() == {"kept", "network", "blend"}
    assert not noise.model.networks and not small.model.networks and not noise.report["networks"]["new"]["kept"]


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({"slots": {"again": {"allow_repeats": "only"}}}, {"new", "repeats"}),
        ({"slots": {"again": {"allow_repeats": True, "ranker": "trending"}}}, {"new"}),
        ({"ranking": {"weights": {"popular": 0}}}, set()),
        ({"ranking": {"ranker": "fold_in"}}, set()),
    ],
)
def test_one_is_tried_for_each_kind_of_list_that_the_settings_leave_to_it(settings, kinds):
    assert set(build(planted.tastes(), **settings).report["networks"]) == kinds


@pytest.mark.parametrize("timed", [True, False])
def test_order_alone_is_enough(timed):
    log, _ = planted.two_ways()
    frame = pl.DataFrame({"user_id": log.user, "item_id": log.item, "timestamp": log.time // planted.SECOND})
    recommender = Recommender.train(
        frame if timed else frame.drop("timestamp"), settings=Settings.model_validate(SMALL)
    )
    assert recommender.report["networks"]["new"]["kept"]
    firsts = [
        recommender.recommend(history=[last + 8 * way, last])["item_id"][0]
        for last in range(60, 160, 5)
        for way in (1, -1)
    ]
    assert np.mean([int(item) for item in firsts] == np.repeat(np.arange(60, 160, 5), 2) + np.tile([-1, 1], 20)) > 0.8


def sequences(times):
    """Users of very different lengths, with `times(row, position)` in seconds."""
    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(4, 9, 900), [230] * 4)
    user, row = np.repeat(np.arange(len(lengths)), lengths), np.arange(lengths.sum())
    position = row - np.repeat(np.cumsum(lengths) - lengths, lengths)
    item = (rng.integers(240, size=len(lengths))[user] + position) % 240
    return planted.events(user, item, planted.START + np.round(times(row, position) * planted.SECOND)), len(lengths)


@pytest.mark.parametrize(
    "times", [lambda row, _: row / 1e6, lambda row, _: 60 * row, lambda _, position: 86_400 * position]
)
def test_times_that_are_only_an_order_hold_out_the_end_of_every_user(times):
    report = build(sequences(times)).report
    assert not report["settings"]["timed"] and report["settings"]["trend_half_life_seconds"] == 1e10
    assert report["judged_events"] > 600 and report["scores"]["candidate"] > 0.95


@pytest.mark.parametrize("log", [planted.headlines(), planted.noise(), sequences(lambda row, _: row**1.5)])
def test_real_times_are_left_alone(log):
    assert ending_together(log[0].take(np.argsort(log[0].time)), log[1]) is None


def test_between_searches_a_live_network_spares_the_tuning_unless_the_settings_change():
    log, settings = planted.two_ways(), Settings.model_validate(SMALL)
    first = build_candidate(*log, None, settings)
    second = build_candidate(*log, first.model, settings)
    assert second.report["reason"] == "the previous settings stay until the next search" and second.model.networks
    changed = Settings.model_validate(SMALL | {"ranking": {"recency_floor": 0.5}})
    assert build_candidate(*log, first.model, changed).report["reason"].startswith("tuning")
