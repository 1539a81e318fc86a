"""The learned scorer as it serves: its arithmetic, its explanations, its stored form, and a slot's rules."""

from dataclasses import replace

import numpy as np
import pytest

from streamrec.arrays.packing import pack, unpack
from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.ranking.explain import explain
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import rank
from streamrec.ranking.rules import Rules
from streamrec.ranking.stages import Stages
from streamrec.settings.slots import Slot
from streamrec.signals.snapshot import NO_TREND
from tests import float64, planted
from tests.planted import ALL, DAY, DISLIKE, LIKE, SKIP, START

CATALOG = planted.catalog_of({key: {"genre": f"g{key % 7}", "tags": [f"t{key % 3}", "all"]} for key in range(190)})
SLOTS = [{}, {"allow_repeats": True}, {"allow_repeats": "only"}, {"max_per": {"genre": 2}}, {"list_length": 3}]


@pytest.fixture(scope="module")
def learnt():
    """Histories of all events, and a model and a trend that each lack some items."""
    log, users = planted.noise(users=300, items=200, count=6000, strengths=(LIKE, LIKE, LIKE, SKIP, DISLIKE))
    model = planted.model_of(log.take((log.time < START + 8 * DAY) & (log.item % 10 != 0)), users)
    trend = planted.trend_of(log.take(log.item % 14 != 0), users)
    return Histories.of(log, users + 1), planted.with_random_networks(model, CATALOG, ("genre", "tags")), trend


def test_scores_follow_the_formula(learnt):
    histories, model, trend = learnt
    network = model.networks["repeats"]
    _, described = Stages(histories, model, trend, Rules(Slot(allow_repeats=True), CATALOG), ALL).described(
        network.inputs
    )
    starts, items, users = described
    for user, scores in enumerate(np.split(network.scores(described), starts[1:-1])):
        own = items[:, starts[user] : starts[user + 1]]
        np.testing.assert_allclose(scores, float64.network_scores(network, own, users[:, user]), atol=2e-3)
    assert np.isfinite(items).all() and (items[1:] >= 0).all()
    unused = {name for name, row in zip(network.inputs.item_names, items[1:], strict=True) if not row.any()}
    assert unused == {"age.since_last_visit"}  # no item of this log is that new


@pytest.mark.parametrize("slot", SLOTS)
def test_a_list_is_reordered_but_does_not_depend_on_the_batch(learnt, slot):
    histories, model, trend = learnt
    rules = Rules(Slot.model_validate(slot), CATALOG)
    together, blended = (rank(histories, each, trend, rules) for each in (model, replace(model, networks={})))
    assert (together.items != blended.items).any()
    np.testing.assert_equal((together.lengths, together.personal), (blended.lengths, blended.personal))
    for users in [0], [299, 17, 300, 260], []:
        alone = rank(histories.take(users), model, trend, rules)
        np.testing.assert_equal(tuple(alone), tuple(column[users] for column in together))


@pytest.mark.parametrize("slot", [*SLOTS, {"boost": [{"where": {"genre": "g1"}, "by": 3}]}])
def test_explanations_add_up(learnt, slot):
    histories, model, trend = learnt
    rules, named = Rules(Slot.model_validate(slot), CATALOG), set()
    for user in range(0, len(histories), 60):
        inputs = histories.take([user]), model, trend, rules, ALL
        for why in explain(rank(*inputs), *inputs):
            assert sum(why.signals.values()) == pytest.approx(why.score, abs=2e-3)
            assert {cause.item for cause in why.because} <= set(histories.row(user)["item"])
            named |= set(why.signals)
    assert named >= {"fold_in", "followers", "attributes", "sequence", "likeness", "age", "fast"}


@pytest.mark.parametrize("ranker", ["fold_in", "trending"])
def test_other_rankers_ignore_it(learnt, ranker):
    histories, model, trend = learnt
    rules = Rules(Slot(ranker=ranker), CATALOG)
    np.testing.assert_equal(*(tuple(rank(histories, m, trend, rules)) for m in (model, replace(model, networks={}))))


def test_it_serves_without_the_trend_or_the_catalogue_that_it_was_learnt_with(learnt):
    histories, model, trend = learnt
    for each in None, NO_TREND, replace(trend, counted={"followers": trend.counted["followers"]}):
        lists = rank(histories, model, each, Rules(Slot(allow_repeats=True)))
        assert np.isfinite(lists.scores).all() and (lists.lengths == 20).all()


def test_it_survives_bytes_and_is_refused_when_damaged_or_from_other_code(learnt):
    histories, model, trend = learnt
    rules, copy = Rules(Slot(), CATALOG), Model.from_bytes(model.to_bytes())
    np.testing.assert_equal(*(tuple(rank(histories, each, trend, rules)) for each in (model, copy)))
    for name, change, message in [
        ("output", lambda values: values * np.nan, "does not fit"),
        ("item_weights", lambda values: values[1:], "does not fit"),
        ("user_names", lambda names: np.append(names[1:], "mood.calm"), "the input mood.calm"),
    ]:
        arrays = unpack(model.to_bytes(), "model")
        arrays["networks"]["new"][name] = change(arrays["networks"]["new"][name])
        with pytest.raises(StreamrecError, match=message):
            Model.from_bytes(pack(arrays))


def test_an_input_counts_for_no_more_than_the_network_was_fitted_on(learnt):
    histories, model, trend = learnt
    network = model.networks["new"]
    inputs = replace(network.inputs, ceilings=np.full(len(network.inputs.item_names), 0.5, np.float32))
    copy = Model.from_bytes(replace(model, networks={"new": replace(network, inputs=inputs)}).to_bytes())
    stages = Stages(histories, copy, trend, Rules(Slot(), CATALOG), ALL)
    free, capped = (stages.described(each)[1].items for each in (network.inputs, stages.network.inputs))
    np.testing.assert_equal(capped, np.vstack([free[:1], np.minimum(free[1:], 0.5)]))
    assert free[1:].max() > 1
