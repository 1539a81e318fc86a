"""Each fast route against the plain statement of its family."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.sparse import csr_array

from streamrec.evaluation.families import als, bpr, ease, funk, gram, knn, nmf, popularity, slim, svdpp, timesvdpp
from streamrec.evaluation.families.data import Interactions, Ratings
from streamrec.evaluation.families.fitted import starting_factors
from streamrec.evaluation.families.neighbours import Neighbours
from streamrec.evaluation.families.registry import families
from streamrec.history.histories import Events
from streamrec.settings.model import ModelSettings
from tests.evaluation.families.planted import interactions_of, low_rank, ratings_of, rmse


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def liked(rng):
    return low_rank(rng, 90, 25, 3) > 0.4


@pytest.mark.parametrize("similarity", ["cosine", "jaccard", "pearson"])
def test_neighbours_are_the_most_similar_rows(liked, similarity):
    rows = liked.T * 1.0
    met, sizes = rows @ rows.T, rows.sum(axis=1)
    expected = {
        "cosine": met / np.sqrt(np.outer(sizes, sizes)),
        "jaccard": met / (sizes[:, None] + sizes - met),
        "pearson": np.corrcoef(rows),
    }[similarity].clip(0) * (1 - np.eye(25))
    found = Neighbours.of(csr_array(rows, dtype="f4"), similarity).nearest(np.arange(25), 5).toarray()
    assert found[found > 0] == pytest.approx(expected[found > 0], abs=1e-5)
    assert np.sort(found)[:, -6:] == pytest.approx(np.sort(expected)[:, -6:] * [0, 1, 1, 1, 1, 1], abs=1e-5)


@pytest.mark.parametrize("by_item", [False, True])
def test_knn_rating_is_the_mean_plus_weighted_deviations_of_rated_neighbours(rng, by_item):
    values, seen = rng.uniform(1, 5, (30, 20)), rng.random((30, 20)) < 0.5
    means = values.mean(axis=1, where=seen)
    deviations = (values - means[:, None]) * seen
    users, items = np.nonzero(~seen)
    if by_item:
        weights, votes = np.corrcoef(deviations.T).clip(0)[items] * seen[users], deviations[users]
    else:
        weights, votes = np.corrcoef(deviations).clip(0)[users] * seen.T[items], deviations.T[items]
    weights *= weights >= np.sort(weights)[:, [-3]]
    expected = means[users] + (weights * votes).sum(axis=1) / weights.sum(axis=1).clip(1e-9)
    model = knn.fit_ratings(ratings_of(values, seen), "pearson", 3, by_item)
    assert model.predict(users, items, None) == pytest.approx(expected, abs=1e-4)


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(liked):
    scores = ease.fit(interactions_of(liked), 7).scores(np.arange(90))
    for item in range(25):
        others = np.delete(liked * 1.0, item, axis=1)
        weights = np.linalg.solve(others.T @ others + 7 * np.eye(24), others.T @ liked[:, item])
        assert scores[:, item] == pytest.approx(others @ weights, abs=1e-4)


def test_slim_is_a_non_negative_elastic_net_of_each_item_on_the_others(liked):
    weights = slim.fit(interactions_of(liked), l1=2, l2=9).weights.toarray()
    assert not weights.diagonal().any()
    for item in range(25):
        # The rows √l2·I with target −l1/√l2 add both penalties to a least-squares problem.
        design = np.vstack([np.delete(liked, item, axis=1), 3 * np.eye(24)])
        expected = nnls(design, np.concatenate([liked[:, item], np.full(24, -2 / 3)]))[0]
        assert np.delete(weights[:, item], item) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", families(ModelSettings(), ["ease", "slim"]), ids=lambda family: family.name)
def test_linear_models_keep_to_the_most_liked_items(monkeypatch, family):
    monkeypatch.setattr(gram, "MOST_ITEMS", 4)
    data = interactions_of(np.tri(12, 12, dtype=bool)[:, ::-1])
    scores = family.fit(data, **family.trials[0]).scores(np.arange(12))
    assert np.flatnonzero(scores.any(axis=0)).tolist() == [8, 9, 10, 11]


def test_als_fold_in_solves_the_normal_equations(rng):
    items = rng.normal(size=(20, 6)).astype(np.float32)
    values, seen = rng.normal(size=(12, 20)), np.tri(12, 20, dtype=bool)
    rows, scaled = ratings_of(values, seen).matrix, np.sqrt(seen.sum(axis=1))
    solved = als.fold_in(rows, items, als.penalties(rows, 2, 0.5))
    for user, rated in enumerate(seen):
        left = items[rated].T @ items[rated] + 2 * scaled[user] / scaled.mean() * np.eye(6)
        assert solved[user] == pytest.approx(np.linalg.solve(left, items[rated].T @ values[user, rated]), abs=1e-4)


def test_svdpp_matches_updating_every_implicit_factor_at_every_rating(rng):
    ratings, rate, penalty = ratings_of(rng.uniform(1, 5, (8, 10)), rng.random((8, 10)) < 0.7), 0.05, 0.1
    draws = np.random.default_rng(0)
    p, q = starting_factors(draws, ratings.user, 8, 3, 0.1), starting_factors(draws, ratings.item, 10, 3, 0.1)
    y, b_u, b_i = np.zeros((10, 3)), np.zeros(8), np.zeros(10)
    for u in np.concatenate([draws.permutation(8) for _ in range(20)]):
        rated = ratings.item[ratings.user == u]
        for i, value in zip(rated, ratings.value[ratings.user == u], strict=True):
            taste, q_i = p[u] + y[rated].sum(axis=0) / np.sqrt(len(rated)), q[i].copy()
            error = value - ratings.mean - b_u[u] - b_i[i] - taste @ q_i
            b_u[u] += rate * (error - penalty * b_u[u])
            b_i[i] += rate * (error - penalty * b_i[i])
            p[u] += rate * (error * q_i - penalty * p[u])
            q[i] += rate * (error * taste - penalty * q_i)
            y[rated] += rate * (error * q_i / np.sqrt(len(rated)) - penalty * y[rated])
    model = svdpp.fit(ratings, 3, penalty, rate, epochs=20)
    assert model.factors.item_factors == pytest.approx(q, abs=1e-3)
    assert model.biases.user_bias == pytest.approx(b_u, abs=1e-3)


def test_timesvdpp_follows_a_drift_that_svdpp_misses(rng):
    age = rng.random((150, 100))
    values = 3 + rng.normal(size=(150, 1)) * (2 * age - 1) + rng.normal(0, 0.2, age.shape)
    past, future = (
        ratings_of(values, part, (1000 * age * timesvdpp.DAY).astype(int)) for part in (age < 0.8, age >= 0.8)
    )
    assert rmse(timesvdpp.fit(past, 4, 0.02), future) < 0.7 * rmse(svdpp.fit(past, 4, 0.02), future)


def test_funk_svd_without_biases_reaches_the_map_estimate_of_pmf(rng):
    values = low_rank(rng, 40, 30, 3)
    left, spectrum, right = np.linalg.svd(values, full_matrices=False)
    # On a full matrix, the prior λ‖·‖² at each cell lowers every singular value by λ√(users·items).
    expected = left * np.maximum(spectrum - 0.1 * np.sqrt(40 * 30), 0) @ right
    model = funk.fit(ratings_of(values), 5, 0.1, rate=0.002, epochs=1000, biased=False)
    assert model.predict(*np.indices(values.shape).reshape(2, -1), None) == pytest.approx(expected.ravel(), abs=0.03)


def test_bpr_stays_bounded_when_a_crowd_likes_one_item():
    liked = np.zeros((60_000, 30), bool)
    liked[:, 0] = liked[0] = True
    model = bpr.fit(interactions_of(liked), 4, 0.001, epochs=4)
    assert np.abs(model.item_factors).max() < 100
    assert np.all(model.scores(np.arange(1, 1000)).argmax(axis=1) == 0)


def test_nmf_stays_non_negative_and_never_raises_its_error(rng, liked):
    ratings = ratings_of(rng.uniform(0, 5, liked.shape), liked)
    of_likes = [nmf.fit_likes(interactions_of(liked), 3, sweeps) for sweeps in range(1, 12)]
    of_ratings = [nmf.fit_ratings(ratings, 3, 0, sweeps) for sweeps in range(1, 12)]
    assert np.all(np.diff([np.sum((model.scores(np.arange(90)) - liked) ** 2) for model in of_likes]) < 0)
    assert np.all(np.diff([rmse(model, ratings) for model in of_ratings]) < 0)
    for model in of_likes[-1], of_ratings[-1].factors:
        assert model.user_factors.min() >= 0 and model.item_factors.min() >= 0


def test_counts_take_each_user_once_and_leave_out_skips_and_dislikes():
    user, item = np.int32([0, 1, 2, 0, 0, 0, 1, 2]), np.int32([0, 0, 0, 1, 1, 1, 2, 2])
    data = Interactions.of(
        Events.untyped(user, item, np.array([1, 1, 1, 1, 1, 1, 0, -1]), np.repeat([0, 100], [3, 5])), 3, 3
    )
    assert popularity.fit_popularity(data).counts.tolist() == [3, 1, 0]
    assert popularity.fit_trending(data, half_lives=2).counts.tolist() == [0.75, 1, 0]


def test_the_latest_rating_of_an_item_counts_even_when_it_is_zero():
    ratings = Ratings.of(np.array([0, 0, 0]), np.array([1, 1, 0]), np.array([0, 5, 3]), np.array([9, 2, 4]), 1, 2)
    assert ratings.matrix.data.tolist() == [3, 0]
