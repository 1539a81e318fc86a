from fractions import Fraction

import numpy as np
import pytest

from streamrec.history.histories import Histories
from streamrec.signals.als import foldin
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import train
from streamrec.signals.als.params import AlsParams
from streamrec.signals.als.reference import fold_in_reference
from tests.signals.als.random_logs import histories_of, random_factors, random_log


def assert_exact(factors, histories, weights=None):
    users = factors.fold_in(histories, weights)
    for user in range(len(histories)):
        own = None if weights is None else weights[histories.starts[user] : histories.starts[user + 1]]
        expected = fold_in_reference(factors, histories.row(user), own)
        assert np.linalg.norm(users[user] - expected) <= 1e-3 * np.linalg.norm(expected), user


def random_histories(rng, items, lengths, strengths):
    keys = np.concatenate([3 * rng.choice(items, length, replace=False) for length in lengths])
    return histories_of(np.repeat(np.arange(len(lengths)), lengths), keys, rng.choice(strengths, len(keys)))


def test_the_reference_solves_the_normal_equations():
    factors = random_factors(30, AlsParams(5, alpha=3, regularization=0.2, frequency_scaling=0.5))
    histories = histories_of(0, [0, 3, 6, 7, 9, 999], [2000, -1000, 0, 1000, 500, 1000])  # 7 and 999 are unknown
    y, w = factors.items.astype(np.float64), np.zeros(30)
    c, p = np.ones(30), np.zeros(30)
    c[[0, 1, 3]], p[[0, 3]], w[[0, 1, 3]] = 1 + 3 * np.log1p([2, 1, 0.5]), 1, [1, 0.5, 0.25]
    matrix = y.T @ np.diag(1 + w * (c - 1)) @ y + 0.2 * (3 + 30 / 3) ** 0.5 * np.eye(5)
    found = fold_in_reference(factors, histories.row(0), np.array([1, 0.5, 1, 1, 0.25, 1]))
    assert found == pytest.approx(np.linalg.solve(matrix, y.T @ (w * c * p)), rel=1e-9)


def test_the_reference_holds_where_normal_equations_would_round_away():
    factors = random_factors(6, AlsParams(2, alpha=1, regularization=1, confidence="linear"))
    histories = histories_of(0, [0, 3], [1000, 10**18])
    y = np.array([[Fraction(float(value)) for value in row] for row in factors.items])
    c = np.array([2, 1 + 10**15, 1, 1, 1, 1], object)
    (m00, m01), (_, m11) = (y.T * c) @ y + np.eye(2, dtype=object)
    b0, b1 = c[:2] @ y[:2]
    exact = np.array([m11 * b0 - m01 * b1, m00 * b1 - m01 * b0]) / (m00 * m11 - m01 * m01)
    assert fold_in_reference(factors, histories.row(0)) == pytest.approx(exact.astype(float), rel=1e-9)


@pytest.mark.parametrize("width", [1, 13, 64])
@pytest.mark.parametrize("confidence", ["log", "linear"])
@pytest.mark.parametrize("regularization", [1e-6, 0.1, 1000])
def test_is_exact_for_any_strengths_and_weights(width, confidence, regularization):
    rng = np.random.default_rng(width)
    factors = random_factors(400, AlsParams(width, 40, regularization, 0.5 * (width == 13), confidence))
    for strengths in [1000], [1, 1000, 0, -5000], [1000, 10**5, -(10**6), 10**7], [1, 1000, 10**12, -(10**15), 10**18]:
        histories = random_histories(rng, 420, [1, 2, 3, 10, 70, 400], strengths)
        count = len(histories.entries)
        for weights in None, rng.choice([0, 1e-3, 1], count), 2.0 ** -rng.integers(40, 100, count):
            assert_exact(factors, histories, None if weights is None else weights.astype(np.float32))


@pytest.mark.parametrize("confidence", ["log", "linear"])
def test_is_exact_for_20000_items(confidence):
    factors = random_factors(21_000, AlsParams(64, 40, 1, confidence=confidence))
    assert_exact(factors, random_histories(np.random.default_rng(0), 21_000, [20_000], [1000, -1000, 10**6]))


@pytest.mark.parametrize("regularization", [1e-6, 0.01, 10])
def test_is_exact_with_more_factors_than_users_and_items(regularization):
    histories = random_log(users=10, items=10, events=50)
    assert_exact(train(histories, AlsParams(64, regularization=regularization)), histories)


@pytest.mark.parametrize("scale", [1e-25, 1e-12, 1e4])
def test_is_exact_at_any_scale_of_factors(scale):
    model = random_factors(150)
    assert_exact(Factors.of(model.als_params, model.keys, model.items * scale), random_log(users=20, events=200))


def test_ordinary_histories_never_need_the_slow_solver(monkeypatch):
    histories = random_log()
    factors = train(histories, AlsParams(64, alpha=40, regularization=1))
    monkeypatch.delattr(foldin, "_givens")
    assert_exact(factors, histories.take(np.arange(50)))


def test_a_user_whom_the_model_cannot_place_is_zero():
    # No history; a skip; a dislike; items the model lacks; a like of no weight; and an ordinary like.
    histories = histories_of([1, 2, 3, 3, 4, 5], [0, 0, 1, 10**9, 0, 0], [0, -1000, 1000, 1000, 1000, 1000])
    users = random_factors(20).fold_in(histories, np.array([1, 1, 1, 1, 0, 1], np.float32))
    assert users.any(axis=1).tolist() == [False] * 5 + [True]
    assert random_factors(20).fold_in(Histories.empty(0)).shape == (0, 16)


def test_a_factor_does_not_depend_on_the_batch():
    factors, histories = random_factors(150), random_log(users=1200)
    weights = np.random.default_rng(0).random(len(histories.entries), np.float32)
    together = factors.fold_in(histories, weights)
    for user in 0, 511, 512, 1199:
        alone = factors.fold_in(histories.take([user]), weights[histories.starts[user] : histories.starts[user + 1]])
        assert np.array_equal(alone[0], together[user])


def test_weights_must_fit_the_entries():
    with pytest.raises(ValueError, match="do not fit"):
        random_factors(20).fold_in(histories_of(0, [0, 3]), np.ones(1, np.float32))
