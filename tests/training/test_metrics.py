import numpy as np
import pytest

from streamrec.history.histories import Histories
from streamrec.training import metrics
from streamrec.training.split import new_likes, split
from tests.planted import DISLIKE, LIKE, events


def test_metrics_on_lists_worked_by_hand():
    lists = np.array([[7, 8, 9], [1, 2, -1], [1, 2, 3]])
    relevant = Histories.of(events([0, 0, 1], [7, 9, 5], 0), 3)
    assert metrics.positions(lists, relevant).tolist() == [0, 2, metrics.MISSED]
    assert metrics.ndcg(lists, relevant) == pytest.approx([1.5 / (1 + 1 / np.log2(3)), 0, 0])
    assert metrics.recall(lists, relevant).tolist() == [1, 0, 0]
    assert metrics.coverage(lists, 12) == metrics.bootstrap_coverage(lists, np.arange(3), 12).value == 0.5


def test_the_interval_comes_from_users_not_from_events():
    values = np.random.default_rng(0).normal(size=400)
    by_user = metrics.bootstrap(np.repeat(values, 50), np.repeat(np.arange(400), 50))
    assert by_user.high - by_user.low == pytest.approx(2 * 1.96 / 400**0.5, rel=0.2)
    assert metrics.bootstrap(2 * values**2, over=values**2) == pytest.approx((2, 2, 2))


def test_a_split_keeps_a_basket_together_and_finds_the_new_likes():
    earlier, later = split(events(0, [0, 1, 0, 2, 3], [1, 2, 3, 3, 3], [LIKE] * 4 + [DISLIKE]), 0.2)
    assert (earlier.time.tolist(), later.time.tolist()) == ([1, 2], [3, 3, 3])
    assert new_likes(Histories.of(earlier, 1), later).entries["item"].tolist() == [2]
