import numpy as np
import pytest

from streamrec.history.histories import Histories
from streamrec.signals.als import scan
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.params import AlsParams
from tests.signals.als.random_logs import histories_of, random_factors, random_log


def assert_best(factors, users, k, exclude, unavailable):
    keys, scores = factors.top(users, k, exclude, unavailable)
    assert keys.shape == scores.shape == (len(users), k)
    for user, every_score in enumerate(users.astype(np.float64) @ factors.items.T):
        allowed = ~np.isin(factors.keys, [*exclude.row(user)["item"], *np.flatnonzero(unavailable)])
        expected = np.sort(every_score[allowed])[::-1][:k]
        listed, slack = keys[user, : len(expected)], 1e-5 * np.abs(every_score).max()
        assert len(set(listed) & set(factors.keys[allowed])) == len(expected)
        assert (keys[user, len(expected) :] == -1).all()
        np.testing.assert_allclose(every_score[factors.rows_of(listed)], expected, atol=slack)
        np.testing.assert_allclose(scores[user, : len(expected)], expected, atol=slack)


@pytest.mark.parametrize(("items", "width"), [(1, 1), (63, 5), (64, 16), (65, 16), (3000, 64)])
@pytest.mark.parametrize("k", [1, 20, 100, 4000])
def test_finds_the_best_that_qualify(items, width, k):
    rng = np.random.default_rng(items + k)
    users = (rng.normal(size=(11, width)) * 10.0 ** rng.integers(-25, 10, (11, 1))).astype(np.float32)
    exclude = histories_of(rng.integers(11, size=2 * items), rng.integers(4 * items, size=2 * items), rows=11)
    assert_best(random_factors(items, AlsParams(width)), users, k, exclude, rng.random(2 * items) < 0.3)


def test_finds_the_best_among_the_shortest_items_when_all_scores_are_negative():
    factors = Factors.of(AlsParams(1), np.arange(1000), np.arange(1.0, 1001)[:, None])
    assert factors.top(-factors.items[:1], 3)[0].tolist() == [[0, 1, 2]]


def test_ties_go_to_the_earlier_row():
    factors = Factors.of(AlsParams(2), np.arange(500), np.ones((500, 2)))
    assert factors.top(factors.items[:1], 20)[0].tolist() == [list(range(20))]


def test_a_user_who_has_had_everything_gets_nothing():
    factors = random_factors(100)
    glutton = histories_of(0, factors.keys)
    keys, scores = factors.top(factors.fold_in(glutton), 20, glutton)
    assert (keys == -1).all() and np.isfinite(scores).all()


def test_only_three_items_qualify():
    factors, user = random_factors(100), histories_of(0, 3 * np.arange(50, 98))
    keys, _ = factors.top(factors.fold_in(user), 20, user, np.arange(150) != 30)
    assert sorted(keys[0, :3]) == [30, 294, 297] and (keys[0, 3:] == -1).all()


def test_a_zero_user_gets_nothing_and_an_empty_batch_is_fine():
    factors = random_factors(100)
    assert (factors.top(np.zeros((2, 16), np.float32), 5)[0] == -1).all()
    assert factors.top(np.zeros((0, 16), np.float32), 5)[0].shape == (0, 5)


def test_a_list_does_not_depend_on_the_batch():
    factors, histories = random_factors(2000), random_log(users=600)
    users = factors.fold_in(histories)
    together = factors.top(users, 100, histories)
    for user in 0, 3, 255, 256, 599:
        alone = factors.top(users[[user]], 100, histories.take([user]))
        assert all(np.array_equal(one[0], many[user]) for one, many in zip(alone, together, strict=True))


def test_read_only_and_strided_input_compiles_nothing_more():
    factors, histories = random_factors(100), random_log(users=8, events=50)
    users = factors.fold_in(histories)
    expected, compiled = factors.top(users, 5, histories)[0], len(scan._best.compiled.signatures)
    histories.entries.flags.writeable = histories.starts.flags.writeable = False
    assert np.array_equal(factors.top(np.asfortranarray(users), 5, histories, np.zeros(9, bool)[::2])[0], expected)
    assert len(scan._best.compiled.signatures) == compiled == 1


def test_shapes_that_do_not_fit_are_refused():
    for users, exclude in (np.ones((1, 15)), None), (np.ones((2, 16)), Histories.empty(1)):
        with pytest.raises(ValueError, match="do not fit"):
            random_factors(10).top(users, 5, exclude)
