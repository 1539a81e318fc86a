from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from streamrec.arrays import jit
from streamrec.errors import StreamrecError
from streamrec.history.histories import Vectors
from streamrec.signals.als.ials import initial_items, train
from streamrec.signals.als.params import Hyper
from streamrec.signals.als.reference import loss
from tests.signals.als.random_logs import random_log, vectors_of


def dense(vectors, keys, hyper):
    """c and p of the users who rated anything."""
    strength = np.zeros((len(vectors), vectors.entries["item"].max() + 1))
    strength[np.repeat(np.arange(len(vectors)), vectors.lengths), vectors.entries["item"]] = vectors.entries["strength"]
    strength = strength[strength.any(axis=1)][:, keys] / 1000
    return 1 + hyper.alpha * (np.log1p if hyper.confidence == "log" else np.abs)(np.abs(strength)), strength > 0


def ridges(c, hyper):
    return hyper.regularization * ((c > 1).sum(axis=1) + c.shape[1] / hyper.alpha) ** hyper.frequency_scaling


def solved(c, p, y, hyper):
    matrices = np.einsum("ui,ij,ik->ujk", c, y, y) + ridges(c, hyper)[:, None, None] * np.eye(y.shape[1])
    return np.linalg.solve(matrices, ((c * p) @ y)[..., None])[..., 0]


@pytest.mark.parametrize("hyper", [Hyper(6, sweeps=3), Hyper(6, 2, 0.1, 1, "linear", sweeps=3)])
def test_exact_sweeps_and_the_loss_match_dense_algebra(hyper):
    vectors = random_log(users=80, items=40, events=300)
    factors = train(vectors, hyper, exact=True)
    c, p = dense(vectors, factors.keys, hyper)
    y = initial_items(factors.keys, hyper)[:, :6].astype(np.float64)
    for _ in range(hyper.sweeps):
        y = solved(c.T, p.T, solved(c, p, y, hyper), hyper)
    assert factors.items @ factors.items.T == pytest.approx(y @ y.T, abs=2e-3 * (y @ y.T).max())
    x = solved(c, p, y, hyper)
    penalty = ridges(c, hyper) @ (x**2).sum(axis=1) + ridges(c.T, hyper) @ (y**2).sum(axis=1)
    assert loss(factors, vectors) == pytest.approx((c * (p - x @ y.T) ** 2).sum() + penalty, rel=1e-4)


@pytest.mark.parametrize("hyper", [Hyper(16), Hyper(16, 40, 0.1), Hyper(16, 10, 0.3, 1), Hyper(64, 5, 30, 0, "linear")])
def test_the_shortcuts_reach_the_loss_of_exact_sweeps(hyper):
    vectors = random_log()
    assert loss(train(vectors, hyper), vectors) < 1.002 * loss(train(vectors, hyper, exact=True), vectors)


def test_a_new_user_is_offered_their_own_taste():
    factors, newcomer = train(random_log(), Hyper(5)), vectors_of(0, [3 * 2, 3 * 7, 3 * 12])
    keys, _ = factors.top(factors.fold_in(newcomer), 10, newcomer)
    assert set(keys[0] // 3 % 5) == {2}


def test_the_seed_decides_the_model_and_the_number_of_cores_does_not(monkeypatch):
    vectors, hyper, fits = random_log(users=9000, events=60_000), Hyper(16, sweeps=3), []
    for cores in 1, 3:
        with ThreadPoolExecutor(cores) as pool:
            monkeypatch.setattr(jit, "_pool", lambda pool=pool: pool)
            fits.append(train(vectors, hyper).items)
    monkeypatch.undo()
    assert np.array_equal(*fits)
    assert not np.array_equal(fits[0], train(vectors, replace(hyper, seed=1)).items)


def test_skips_and_idle_users_change_nothing():
    hyper = Hyper(4, frequency_scaling=1, regularization=0.01)
    plain = train(vectors_of([0, 0, 1, 2], [1, 5, 5, 8]), hyper)
    noisy = train(vectors_of([1, 1, 1, 2, 4, 6], [1, 5, 8, 99, 5, 8], [1000, 1000, 0, 0, 1000, 1000], rows=9), hyper)
    assert noisy.keys.tolist() == [1, 5, 8]
    assert np.array_equal(plain.items, noisy.items)


def test_a_warm_start_keeps_what_was_learnt_and_takes_in_new_items():
    vectors, hyper = random_log(), Hyper(16, sweeps=1)
    before = train(vectors.take(np.arange(40)), replace(hyper, sweeps=10))
    after = train(vectors, hyper, warm=before)
    assert len(after.keys) > len(before.keys)
    assert loss(after, vectors) < loss(train(vectors, hyper), vectors)
    assert train(vectors, Hyper(8, sweeps=1), warm=before).items.shape == (len(after.keys), 8)


@pytest.mark.parametrize("regularization", [1e-9, 1, 1e9])
@pytest.mark.parametrize("strength", [1, 1000, -1000, 10**7, 10**18])
@pytest.mark.parametrize("size", [1, 10])
def test_degenerate_logs_give_a_model_no_worse_than_none(size, strength, regularization):
    users, items = np.random.default_rng(0).integers(size, size=(2, 3 * size))
    vectors, hyper = vectors_of(users, items, strength // 4 or 1), Hyper(64, 40, regularization, confidence="linear")
    factors = train(vectors, hyper)
    c, p = dense(vectors, factors.keys, hyper)
    assert loss(factors, vectors) <= (c * p).sum() * (1 + 1e-6)


@pytest.mark.parametrize("vectors", [Vectors.empty(0), Vectors.empty(3), vectors_of([0, 1], 4, 0)])
def test_a_log_with_nothing_to_learn_from_is_refused(vectors):
    with pytest.raises(StreamrecError, match="nothing to train on"):
        train(vectors, Hyper())


def test_progress_is_reported_after_each_sweep():
    reports = []
    train(random_log(), Hyper(4, sweeps=2), lambda *report: reports.append(report))
    assert reports == [("fitting", 0.5), ("fitting", 1.0)]


@pytest.mark.parametrize("seed", range(6))
def test_more_factors_than_items_and_almost_no_penalty_fit_perfectly(seed):
    vectors = vectors_of(*np.random.default_rng(seed).integers(10, size=(2, 30)))
    assert loss(train(vectors, Hyper(64, alpha=0.1, regularization=1e-9)), vectors) < 0.01
