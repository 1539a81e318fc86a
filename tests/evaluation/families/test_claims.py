"""The claims of docs/families.md, on planted data."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy.sparse import csr_array

from streamrec.errors import StreamrecError
from streamrec.evaluation.families import als, ials, svd
from streamrec.evaluation.families.fitted import LowRank
from streamrec.evaluation.families.neighbours import Neighbours
from tests.evaluation.families.planted import interactions_of, low_rank, ratings_of, top_mask


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def after_sweeps(count, ratings, factors, regularization):
    return next(islice(als.sweeps(ratings, factors, regularization, frequency_scaling=0), count - 1, None))


def error(model, ratings):
    return np.sqrt(np.mean((model.cells(ratings.user, ratings.item) - ratings.value) ** 2))


def test_factors_relate_rare_items_that_neighbours_cannot(rng):
    liked = np.zeros((20_000, 43), bool)
    liked[:10_000, 3:23] = rng.random((10_000, 20)) < 0.3
    liked[10_000:, 23:] = rng.random((10_000, 20)) < 0.3
    liked[:300, 0] = liked[288:588, 1] = liked[10_000:10_300, 2] = True
    assert (liked[:, 0] & liked[:, 1]).sum() == 12

    nearest = Neighbours.of(interactions_of(liked).likes.T.tocsr(), "cosine").nearest([0], 43).toarray()[0]
    assert nearest[1] == pytest.approx(0.04)
    assert nearest[2] == 0

    pca = svd.fit_ratings(ratings_of(liked * 1.0), factors=2).factors
    loadings = pca.item_factors * np.linalg.norm(pca.user_factors, axis=0)
    same, also_same, other = loadings[:3] / np.linalg.norm(loadings[:3], axis=1, keepdims=True)
    assert same @ also_same == pytest.approx(0.98, abs=0.02)
    assert same @ other == pytest.approx(-1, abs=0.03)


def test_fold_in_finds_most_of_an_unseen_users_true_top_items(rng):
    taste = low_rank(rng, 2200, 300, 8)
    liked = top_mask(taste + rng.normal(0, 0.7, taste.shape), 25)
    model = ials.fit(interactions_of(liked[:2000]), factors=8, alpha=10, regularization=10)
    scores = replace(model, histories=interactions_of(liked[2000:]).histories).scores(np.arange(200))
    truth = top_mask(taste[2000:], 25)
    found = (top_mask(scores, 25) & truth).sum(axis=1).mean()
    assert found == pytest.approx(17, abs=1.5)
    assert found > (liked[2000:] & truth).sum(axis=1).mean()  # more than the interactions themselves hold


def errors_by_rank(values, seen, ranks, regularization):
    train, held_out = ratings_of(values, seen), ratings_of(values, ~seen)
    models = [after_sweeps(12, train, rank, regularization) for rank in ranks]
    return [error(model, train) for model in models], [error(model, held_out) for model in models]


def test_training_error_falls_with_rank_while_held_out_error_turns_at_the_true_rank(rng):
    values, ranks = low_rank(rng, 200, 120, 4) + rng.normal(0, 0.5, (200, 120)), [1, 2, 3, 4, 6, 8, 16]
    training, held_out = errors_by_rank(values, rng.random(values.shape) < 0.3, ranks, 0.1)
    assert np.all(np.diff(training) < 0)
    assert np.all(np.diff(held_out[:4]) < 0) and np.all(np.diff(held_out[3:]) > 0)


def test_more_regularisation_moves_the_turn_to_a_higher_rank(rng):
    fading = sum(0.75**k * low_rank(rng, 200, 120, 1) for k in range(12))
    values, ranks = fading + rng.normal(0, 0.5, fading.shape), [2, 3, 4, 6, 8, 12]
    seen = rng.random(values.shape) < 0.3
    weak, strong = (np.argmin(errors_by_rank(values, seen, ranks, penalty)[1]) for penalty in (0.1, 5))
    assert 0 < weak < strong


@pytest.mark.parametrize("frequency_scaling", [0, 0.5, 1])
def test_als_never_raises_its_loss_and_settles_in_about_ten_sweeps(rng, frequency_scaling):
    values = low_rank(rng, 200, 120, 4) + rng.normal(0, 0.5, (200, 120))
    ratings = ratings_of(values, rng.random(values.shape) < rng.uniform(0.1, 0.6, (200, 1)))
    by_user, by_item = (
        als.penalties(rows, 5, frequency_scaling) for rows in (ratings.matrix, ratings.matrix.T.tocsr())
    )
    losses = np.array(
        [
            len(ratings.value) * error(model, ratings) ** 2
            + by_user @ (model.user_factors**2).sum(axis=1)
            + by_item @ (model.item_factors**2).sum(axis=1)
            for model in islice(als.sweeps(ratings, 4, 5, frequency_scaling), 40)
        ]
    )
    assert np.all(np.diff(losses) <= 1e-6 * losses[-1])
    assert losses[0] > 1.5 * losses[-1]
    assert losses[9] < 1.01 * losses[-1]


def test_without_regularisation_a_sparse_user_is_singular(rng):
    items, sparse_user = rng.normal(size=(30, 8)).astype(np.float32), csr_array(np.arange(30)[None] < 3, dtype="f4")
    assert np.linalg.matrix_rank(items[:3].T @ items[:3]) == 3
    with pytest.raises(StreamrecError, match="singular"):
        als.fold_in(sparse_user, items, np.zeros(1))
    assert np.isfinite(als.fold_in(sparse_user, items, np.full(1, 0.1))).all()


def test_scores_do_not_change_when_both_matrices_are_rotated(rng):
    ratings = ratings_of(low_rank(rng, 60, 40, 4), rng.random((60, 40)) < 0.4)
    items, penalty, users = after_sweeps(5, ratings, 6, 1).item_factors, np.ones(60), np.arange(60)
    rotation = np.linalg.qr(rng.normal(size=(6, 6))).Q.astype(np.float32)
    plain, rotated = (LowRank(als.fold_in(ratings.matrix, q, penalty), q) for q in (items, items @ rotation))
    assert rotated.user_factors == pytest.approx(plain.user_factors @ rotation, abs=1e-4)
    assert rotated.scores(users) == pytest.approx(plain.scores(users), abs=1e-4)


def test_item_norm_grows_with_popularity(rng):
    appeal = low_rank(rng, 2000, 200, 8) + rng.normal(0, 0.7, (2000, 200)) + np.linspace(-1, 1, 200)
    data = interactions_of(top_mask(appeal, 10))
    norms = np.linalg.norm(ials.fit(data, factors=8, alpha=10, regularization=10).factors.items, axis=1)
    by_popularity = [
        fifth.mean() for fifth in np.array_split(norms[np.argsort(data.popularity[data.popularity > 0])], 5)
    ]
    assert np.all(np.diff(by_popularity) > 0)


@pytest.mark.parametrize("rank", [1, 5, 30])
def test_truncated_svd_is_the_best_approximation_of_its_rank(rng, rank):
    values = (low_rank(rng, 80, 50, 8) + rng.normal(0, 0.3, (80, 50))).astype(np.float32)
    truncated, rival = svd.truncate(csr_array(values), rank), after_sweeps(3, ratings_of(values), rank, 0.1)
    residual, rival_residual = (np.sum((model.scores(np.arange(80)) - values) ** 2) for model in (truncated, rival))
    assert residual == pytest.approx(np.sum(np.linalg.svdvals(values)[rank:] ** 2), rel=1e-4)
    assert residual < rival_residual


@pytest.mark.parametrize(("regularization", "effective_rank"), [(3, 5), (12, 3), (30, 1)])
def test_with_enough_factors_regularisation_sets_the_effective_rank(rng, regularization, effective_rank):
    spectrum = np.array([40, 24, 16, 9, 5, 2, 1])
    left, right = (np.linalg.qr(rng.normal(size=(rows, 7))).Q for rows in (50, 40))
    model = after_sweeps(40, ratings_of(left * spectrum @ right.T), 12, regularization)
    fitted = np.linalg.svdvals(model.scores(np.arange(50)))
    assert np.sum(fitted > 0.01) == effective_rank
    assert fitted[:7] == pytest.approx(np.maximum(spectrum - regularization, 0), abs=0.01)
