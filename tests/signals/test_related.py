"""The evidence behind `similar` and `together`."""

from collections import Counter, defaultdict
from itertools import permutations

import numpy as np
import pytest

from streamrec.signals.als.factors import Factors
from streamrec.signals.als.params import AlsParams
from streamrec.signals.related import baskets, cosine
from streamrec.signals.related.baskets import Baskets
from streamrec.signals.related.cosine import Cosines
from streamrec.signals.related.pairs import Pairs
from tests import planted
from tests.planted import DAY, DISLIKE, HOUR, LIKE, MINUTE, SKIP, START, events

GAP = 30 * MINUTE


def contents(found):
    return [np.flatnonzero(row).tolist() for row in found.items.toarray()]


def test_neighbours_are_ranked_by_cosine():
    matrix = np.array([[1, 0], [9, 9], [0.1, 0.02], [-1, 0], [0, 0], [2, 0.6]])
    cosines = Cosines.of(Factors.of(AlsParams(2), np.arange(10, 16), matrix))
    assert cosines.nearest(10).tolist() == [10, 12, 15, 11, 13]
    assert cosines.between(10, np.array([12, 11, 13, 14, 99])) == pytest.approx([0.981, 0.707, -1, 0, 0], abs=1e-3)
    assert [len(cosines.nearest(item)) for item in (3, 14, 99)] == [0, 0, 0]


def test_a_search_of_a_tenth_of_the_items_finds_nearly_all_neighbours(monkeypatch):
    monkeypatch.setattr(cosine, "MOST_SCORED", 500)
    rng, keys = np.random.default_rng(0), np.arange(5_000)
    matrix = rng.normal(size=(40, 16))[keys % 40] + 0.5 * rng.normal(size=(5_000, 16))
    cosines = Cosines.of(Factors.of(AlsParams(16), keys, matrix))
    found = [np.isin(np.argsort(-cosines.between(key, keys))[:20], cosines.nearest(key)[:40]) for key in range(100)]
    assert len(cosines.nearest(0)) == 500 and np.mean(found) > 0.97


def test_a_basket_is_the_distinct_likes_of_one_visit():
    times = START + MINUTE * np.array([0, 20, 40, 41, 42, 43, 90, 200, 200])
    own = events(0, [1, 2, 3, 1, 4, 5, 6, 7, 8], times, [LIKE, LIKE, LIKE, LIKE, SKIP, DISLIKE, LIKE, LIKE, LIKE])
    found = Baskets.of(planted.joined(events(1, [1, 9], times[-1]), own), GAP)
    assert contents(found) == [[1, 2, 3], [7, 8], [1, 9]] and found.user.tolist() == [0, 0, 1]


def test_the_work_is_bounded_for_a_huge_order_and_a_long_log(monkeypatch):
    order = Baskets.of(events(0, np.arange(100_000), START), GAP).items
    assert order.nnz == 100_000 and np.diff(order.indptr).max() == baskets.MOST_ITEMS
    monkeypatch.setattr(baskets, "MOST_EVENTS", 100)
    newest = Baskets.of(events(0, np.arange(1_000), START + np.arange(1_000)), GAP).items
    assert newest.indices.min() == 899


def test_pairs_equal_a_plain_count():
    log, _ = planted.noise(users=30, items=40, count=1_500)
    found = Baskets.of(log._replace(time=log.time // DAY * DAY), GAP)
    listed = list(zip(found.user.tolist(), contents(found), strict=True))
    visits = Counter((user, item) for user, basket in listed for item in basket)
    counts, users, pairs = Counter(), defaultdict(set), Pairs.of(found)
    for user, basket in listed:
        for pair in permutations(basket, 2):
            counts[pair] += visits[user, pair[0]] ** -0.5
            users[pair].add(user)
    keys = np.arange(42, dtype=np.int32)
    beside = np.array([sum(len(basket) - 1 for _, basket in listed if key in basket) for key in range(42)])
    for item in range(42):
        wanted = [counts[item, other] * (len(users[item, other]) > 1) for other in range(42)]
        assert pairs.observed(item, keys) == pytest.approx(wanted, rel=1e-5)
        chance = sum(counts[item, other] for other in range(42)) * beside / (beside.sum() - beside)
        assert pairs.expected(item, keys) == pytest.approx(chance, rel=1e-4)
    assert len(pairs.sample) > 1_000 and all(counts[one, other] for one, other in pairs.sample.tolist())


def test_one_user_cannot_make_a_pair():
    insisted = events(0, [[1, 2]], START + HOUR * np.arange(500)[:, None])
    pairs = Pairs.of(Baskets.of(planted.joined(insisted, events([[1], [2]], [[1, 3]], START)), GAP))
    assert pairs.partners_of(1)[0].tolist() == [3]


def test_a_log_without_baskets_has_no_pairs():
    pairs = Pairs.of(Baskets.of(events(np.arange(9), np.arange(9), START), GAP))
    assert not len(pairs.partners) and not pairs.expected(3, np.arange(12)).any()
