"""Lists against a plain reference, over random catalogues, histories and rules."""

import random
from dataclasses import replace

import numpy as np
import pytest

from streamrec.catalog.catalog import ARRIVAL, Catalog
from streamrec.history.entry import type_codes
from streamrec.history.histories import Events, Histories
from streamrec.ranking.eligibility import Context, objections
from streamrec.ranking.explain import explain
from streamrec.ranking.pipeline import rank
from streamrec.ranking.rules import Rules
from streamrec.settings.slots import Slot
from tests import planted
from tests.planted import DAY, GENRE, HOUR, MINUTE, START, events, history
from tests.ranking import reference
from tests.ranking.reference import STRENGTHS, TYPES

ITEMS, USERS, NOW = 400, 8, START + 10 * DAY
WHERES = [
    {"kind": "a"},
    {"kind": ["a", "b", "c"]},
    {"kind": {"not": ["a", "b"]}},
    {"tags": {"not": "x"}},
    {"tags": {"all": ["x", "y"]}},
    {"tags": "z", "sale": True},
    {"price": {"max": 5}},
    {"price": {"min": 9.5}, "kind": {"not": "e"}},
    {"price": 2},
    {"kind": "nothing has this"},
]


@pytest.fixture(scope="module")
def learnt():
    """The model knows items under 250, and the trend those under 300, each with a strength of its own."""
    log, users = planted.noise(users=500, items=300, count=15_000)
    return planted.model_of(log.take(log.item < 250), users), planted.trend_of(log, users)


def random_attributes(rng):
    every = {
        "kind": rng.choice("aabbcde"),
        "tags": rng.sample("wxyz", rng.randrange(4)),
        "price": rng.choice([1, 2, 4.5, 5, 9.5, 20]),
        "sale": rng.random() < 0.3,
    }
    return {name: value for name, value in every.items() if rng.random() < 0.9}


def random_slot(rng):
    places, ages = rng.sample(range(1, 16), 3), {"newer_than_seconds": rng.choice([3600, 86_400])}
    every = {
        "allow_repeats": rng.choice([True, True, "only"]),
        "consumed_by": rng.choice([["purchase"], ["purchase", "listen"]]),
        "cooldown_seconds": 3 * 3600,
        "where": rng.choice(WHERES),
        "max_per": rng.choice([{"kind": 1}, {"kind": 3}, {"tags": 2}, {"kind": 2, "tags": 3}]),
        "boost": [{"where": rng.choice(WHERES), "by": rng.choice([0.1, 1.5, 4])} for _ in range(2)],
        "pin": [{"item_id": str(i), "position": p} for i, p in zip(rng.sample(range(ITEMS), 3), places, strict=True)],
        "reserve": [{"where": rng.choice(WHERES), "count": 3}, ages | {"count": 2}],
        "ranker": rng.choice(["fold_in", "trending"]),
    }
    return {"list_length": rng.choice([3, 12, 40])} | {k: v for k, v in every.items() if rng.random() < 0.45}


def random_history(rng):
    """At most three types on an item, which is as many as an entry keeps the times of."""
    had = rng.sample(range(ITEMS), rng.choice([0, 3, 30, 380]))
    return {
        item: [(rng.choice(TYPES + TYPES[:2] * 3), NOW - rng.randrange(6) * HOUR) for _ in range(rng.randint(1, 3))]
        for item in had
    }


def histories_of(people):
    codes = dict(zip(TYPES, type_codes(TYPES), strict=True))
    rows = [
        (user, item, STRENGTHS[kind], time, codes[kind])
        for user, had in enumerate(people)
        for item, theirs in had.items()
        for kind, time in theirs
    ]
    columns = (np.array([row[at] for row in rows], empty.dtype) for at, empty in enumerate(Events.empty()))
    return Histories.of(Events(*columns), len(people))


@pytest.mark.parametrize("seeds", np.arange(240).reshape(4, -1).tolist(), ids=lambda seeds: seeds[0])
def test_no_rule_is_broken_and_no_list_is_short_while_an_item_fits(learnt, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        described = {key: random_attributes(rng) for key in range(ITEMS - 20) if rng.random() < 0.97}
        items, slot = [described.get(key, {}) for key in range(ITEMS)], random_slot(rng)
        since = [NOW - rng.randrange(1, 2000) * 29 * MINUTE for _ in items]
        unavailable = np.array([key in described and rng.random() < 0.1 for key in range(ITEMS - 20)])
        new = np.array([each for each in enumerate(since) if each[1] > NOW - DAY], ARRIVAL)
        catalog = replace(
            Catalog().with_items(list(described.items())), arrivals=new, pinned={str(k): k for k in range(ITEMS)}
        )
        people = [random_history(rng) for _ in range(USERS)]
        model, trend = rng.choice([learnt, learnt, learnt, (None, learnt[1]), (learnt[0], None), (None, None)])
        if model and seed % 2:
            model = planted.with_random_networks(model, catalog, ("kind", "tags"))
        given = model, trend, Rules(Slot(**slot), catalog, TYPES), Context(unavailable, NOW)
        others = np.array([key for key in reversed(range(ITEMS)) if key not in described], np.int32)
        lists = rank(histories := histories_of(people), *given, lambda most, others=others: others[:most])

        for user, had in enumerate(people):
            listed, scores = (
                lists.items[user, : lists.lengths[user]].tolist(),
                lists.scores[user, : lists.lengths[user]],
            )
            eligible = [
                key
                for key in range(ITEMS)
                if not unavailable[key : key + 1].any()
                and reference.passes(items[key], slot.get("where", {}))
                and reference.user_allows(had.get(key, []), slot, NOW)
            ]
            assert set(listed) <= set(eligible) and np.isfinite(scores).all(), (seed, user)
            # Put first, a list's items give that list again only if it keeps every rule and nothing more would fit.
            order = listed + [key for key in eligible if key not in listed]
            again, pins = reference.arranged(order, items, since, slot, NOW)
            assert again == listed, (seed, user)
            assert (np.diff(scores) <= 0).all() or not lists.personal[user], (seed, user)

            if trend and (not model or slot.get("ranker") == "trending"):
                strength = trend.strength_of(np.arange(ITEMS))[0]
                score = [np.float32(strength[key] + reference.boost(items[key], slot)) for key in range(ITEMS)]
                best, _ = reference.arranged(sorted(eligible, key=lambda key: -score[key]), items, since, slot, NOW)
                if all(strength[key] > 1e-3 for key in best if key not in pins.values()):  # ties go by age
                    assert listed == best, (seed, user)
            if user < 2:
                alone = rank(one := histories.take([user]), *given, lambda most, others=others: others[:most])
                assert alone.items[0].tolist() == lists.items[user].tolist(), (seed, user)
                for key in range(seed % 20, ITEMS, 20):
                    assert bool(objections(key, one, *given[2:])) == (key not in eligible), (seed, user, key)
                for why in explain(alone, one, *given):
                    assert sum(why.signals.values()) == pytest.approx(why.score, abs=1e-3), (seed, user)


@pytest.mark.parametrize("ranker", ["learned", "fold_in", "trending"])
def test_thirty_qualifying_items_in_a_million_fill_a_list_and_caps_that_cannot_leave_it_short(learnt, ranker, million):
    catalog, rare = million
    lists = rank(history([1, 2, 3]), *learnt, Rules(Slot(where={"rare": True}, list_length=40, ranker=ranker), catalog))
    assert sorted(lists.items[0, : lists.lengths[0]]) == rare
    lists = rank(history([1, 2, 3]), *learnt, Rules(Slot(max_per={"shelf": 2}, ranker=ranker), catalog))
    assert np.bincount(lists.items[0, : lists.lengths[0]] // 200_000).tolist() == [2] * 5


@pytest.fixture(scope="module")
def million():
    rare = list(range(7, 1_000_000, 33_334))
    items = [(key, {"shelf": key // 200_000}) for key in range(1_000_000)]
    return Catalog().with_items(items).with_items([(key, items[key][1] | {"rare": True}) for key in rare]), rare


@pytest.fixture(scope="module")
def genres():
    log = planted.tastes()
    catalog = Catalog().with_items([(key, {"genre": f"g{key // GENRE}"}) for key in range(8 * GENRE)])
    return planted.model_of(*log), planted.trend_of(*log), catalog


def test_a_new_item_reaches_those_who_like_its_attributes_with_no_event(genres):
    model, trend, catalog = genres
    rules = Rules(Slot(), catalog.with_items([(999, {"genre": "g2"})]))
    lists = rank(fan := history([61, 65, 70]), model, trend, rules)
    assert 999 in lists.items
    assert 999 not in rank(history([1, 5, 10]), model, trend, rules).items[0, :15]
    [why] = [why for why in explain(lists, fan, model, trend, rules, Context()) if why.item == 999]
    assert {cause.item for cause in why.because} == {61, 65, 70}


@pytest.mark.parametrize(("same", "expected"), [(True, {3}), (False, {0, 1, 2, 4, 5, 6, 7})])
def test_same_compares_with_the_items_in_view_and_tests_nothing_without_any(genres, same, expected):
    model, trend, catalog = genres
    slot = Slot(where={"Genre": {"same": same}}, list_length=240)
    listed = rank(history([1]), model, trend, Rules(slot, catalog, in_view=np.array([95], np.int32))).items[0]
    assert set(listed[listed >= 0] // GENRE) == expected
    assert rank(history([1]), model, trend, Rules(slot, catalog)).lengths[0] == 239


def test_a_list_with_repeats_does_not_loop_on_the_track_just_played_but_keeps_a_basket(genres):
    model, trend, _ = genres
    rules, now = planted.rules(allow_repeats=True, list_length=30), trend.as_of
    listed = rank(history([61, 65, 70], start=now), model, trend, rules).items[0]
    assert 70 not in listed and {61, 65} <= set(listed)
    assert {61, 65, 70} <= set(rank(Histories.of(events(0, [61, 65, 70], now), 1), model, trend, rules).items[0])


def test_a_boost_adds_its_logarithm_and_shows_in_the_explanation(genres):
    model, trend, catalog = genres
    fan, boosted = history([61, 65]), Rules(Slot(boost=[{"where": {"genre": "g2"}, "by": 2}]), catalog)
    plain, lists = rank(fan, model, trend, Rules(Slot(), catalog)), rank(fan, model, trend, boosted)
    assert lists.scores[0, 0] - plain.scores[0, 0] == pytest.approx(np.log(2), abs=1e-5)
    assert explain(lists, fan, model, trend, boosted, Context())[0].signals["boost"] == pytest.approx(np.log(2))


def test_buy_again_leads_with_what_the_user_buys_most_and_not_with_what_others_do(genres):
    model, trend, _ = genres
    own, popular = trend.order[-1], trend.order[:8]
    baskets = events(0, np.stack([np.full(8, own), popular]), START + DAY * np.arange(8))
    lists = rank(Histories.of(baskets, 1), model, trend, planted.rules(allow_repeats="only"))
    assert lists.items[0, 0] == own and set(lists.items[0, 1 : lists.lengths[0]]) == set(popular)


def test_a_pin_holds_though_the_user_has_just_had_its_item(learnt):
    slot = Slot(allow_repeats=True, pin=[{"item_id": "7", "position": 2}])
    rules = Rules(slot, replace(Catalog(), pinned={"7": 7}))
    assert rank(history([3, 7], start=NOW), *learnt, rules).items[0, 1] == 7
