from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.loss import loss
from streamrec.arrays import jit
from streamrec.errors import StreamrecError
from streamrec.history.entry import model_strengths
from streamrec.history.histories import Histories
from streamrec.signals.als.ials import initial_items, train
from streamrec.signals.als.params import AlsParams
from tests.signals.als.random_logs import histories_of, random_log


def dense(histories, keys, als_params):
    """c and p of the users who rated anything."""
    strength = np.zeros((len(histories), histories.entries["item"].max() + 1))
    rows, entries = np.repeat(np.arange(len(histories)), histories.lengths), histories.entries
    strength[rows, entries["item"]] = model_strengths(entries)
    strength = strength[strength.any(axis=1)][:, keys] / 1000
    return 1 + als_params.alpha * (np.log1p if als_params.confidence == "log" else np.abs)(
        np.abs(strength)
    ), strength > 0


def ridges(c, als_params):
    return (
        als_params.regularization
        * ((c > 1).sum(axis=1) + c.shape[1] / als_params.alpha) ** als_params.frequency_scaling
    )


def solved(c, p, y, als_params):
    matrices = np.einsum("ui,ij,ik->ujk", c, y, y) + ridges(c, als_params)[:, None, None] * np.eye(y.shape[1])
    return np.linalg.solve(matrices, ((c * p) @ y)[..., None])[..., 0]


@pytest.mark.parametrize("als_params", [AlsParams(6, sweeps=3), AlsParams(6, 2, 0.1, 1, "linear", sweeps=3)])
def test_exact_sweeps_and_the_loss_match_dense_algebra(als_params):
    histories = random_log(users=80, items=40, events=300)
    factors = train(histories, als_params, exact=True)
    c, p = dense(histories, factors.keys, als_params)
    y = initial_items(factors.keys, als_params)[:, :6].astype(np.float64)
    for _ in range(als_params.sweeps):
        y = solved(c.T, p.T, solved(c, p, y, als_params), als_params)
    assert factors.items @ factors.items.T == pytest.approx(y @ y.T, abs=2e-3 * (y @ y.T).max())
    x = solved(c, p, y, als_params)
    penalty = ridges(c, als_params) @ (x**2).sum(axis=1) + ridges(c.T, als_params) @ (y**2).sum(axis=1)
    assert loss(factors, histories) == pytest.approx((c * (p - x @ y.T) ** 2).sum() + penalty, rel=1e-4)


@pytest.mark.parametrize(
    "als_params", [AlsParams(16), AlsParams(16, 40, 0.1), AlsParams(16, 10, 0.3, 1), AlsParams(64, 5, 30, 0, "linear")]
)
def test_the_shortcuts_reach_the_loss_of_exact_sweeps(als_params):
    histories = random_log()
    assert loss(train(histories, als_params), histories) < 1.002 * loss(
        train(histories, als_params, exact=True), histories
    )


def test_a_new_user_is_offered_their_own_taste():
    factors, newcomer = train(random_log(), AlsParams(5)), histories_of(0, [3 * 2, 3 * 7, 3 * 12])
    keys, _ = factors.top(factors.fold_in(newcomer), 10, newcomer)
    assert set(keys[0] // 3 % 5) == {2}


def test_the_seed_decides_the_model_and_the_number_of_cores_does_not(monkeypatch):
    histories, als_params, fits = random_log(users=9000, events=60_000), AlsParams(16, sweeps=3), []
    for cores in 1, 3:
        with ThreadPoolExecutor(cores) as pool:
            monkeypatch.setattr(jit, "_pool", lambda pool=pool: pool)
            fits.append(train(histories, als_params).items)
    monkeypatch.undo()
    assert np.array_equal(*fits)
    assert not np.array_equal(fits[0], train(histories, replace(als_params, seed=1)).items)


def test_skips_and_idle_users_change_nothing():
    als_params = AlsParams(4, frequency_scaling=1, regularization=0.01)
    plain = train(histories_of([0, 0, 1, 2], [1, 5, 5, 8]), als_params)
    noisy = train(
        histories_of([1, 1, 1, 2, 4, 6], [1, 5, 8, 99, 5, 8], [1000, 1000, 0, 0, 1000, 1000], rows=9), als_params
    )
    assert noisy.keys.tolist() == [1, 5, 8]
    assert np.array_equal(plain.items, noisy.items)


def test_a_warm_start_keeps_what_was_learnt_and_takes_in_new_items():
    histories, als_params = random_log(), AlsParams(16, sweeps=1)
    before = train(histories.take(np.arange(40)), replace(als_params, sweeps=10))
    keys = train(histories, als_params).keys
    items, known = initial_items(keys, als_params, before), np.isin(keys, before.keys)
    assert np.array_equal(items[known], before.items) and items[~known].any()
    assert np.array_equal(initial_items(keys, AlsParams(8), before), initial_items(keys, AlsParams(8)))


@pytest.mark.parametrize("regularization", [1e-9, 1, 1e9])
@pytest.mark.parametrize("strength", [1, 1000, -1000, 10**7, 10**18])
@pytest.mark.parametrize("size", [1, 10])
def test_degenerate_logs_give_a_model_no_worse_than_none(size, strength, regularization):
    users, items = np.random.default_rng(0).integers(size, size=(2, 3 * size))
    histories, als_params = (
        histories_of(users, items, strength // 4 or 1),
        AlsParams(64, 40, regularization, confidence="linear"),
    )
    factors = train(histories, als_params)
    c, p = dense(histories, factors.keys, als_params)
    assert loss(factors, histories) <= (c * p).sum() * (1 + 1e-6)


@pytest.mark.parametrize("histories", [Histories.empty(0), Histories.empty(3), histories_of([0, 1], 4, 0)])
def test_a_log_with_nothing_to_learn_from_is_refused(histories):
    with pytest.raises(StreamrecError, match="nothing to train on"):
        train(histories, AlsParams())


def test_progress_is_reported_after_each_sweep():
    reports = []
    train(random_log(), AlsParams(4, sweeps=2), lambda *report: reports.append(report))
    assert reports == [("fitting", 0.5), ("fitting", 1.0)]


@pytest.mark.parametrize("seed", range(6))
def test_more_factors_than_items_and_almost_no_penalty_fit_perfectly(seed):
    histories = histories_of(*np.random.default_rng(seed).integers(10, size=(2, 30)))
    assert loss(train(histories, AlsParams(64, alpha=0.1, regularization=1e-9)), histories) < 0.01
