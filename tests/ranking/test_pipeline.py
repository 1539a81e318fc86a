from dataclasses import replace

import numpy as np
import pytest

from streamrec.arrays.packing import pack, unpack
from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.history.observations import observe
from streamrec.history.recency import Recency
from streamrec.ranking.blend import Blend
from streamrec.ranking.eligibility import Context
from streamrec.ranking.explain import explain
from streamrec.ranking.model import Model
from streamrec.ranking.params import RankingParams
from streamrec.ranking.pipeline import rank
from tests import planted
from tests.planted import ALL, DAY, DISLIKE, GENRE, HOUR, LIKE, MINUTE, SKIP, START, events, history, only

DEFAULT, PLAIN = planted.rules(), planted.rules(plain_fold_in=True)


def explained(history, model, trend, rules):
    return explain(rank(history, model, trend, rules, ALL), history, model, trend, rules, ALL)


@pytest.fixture(scope="module")
def genres():
    return planted.model_of(*planted.tastes()), planted.trend_of(*planted.tastes())


@pytest.fixture(scope="module")
def mixed():
    """A model of the earlier events, and vectors and a trend of all, with skips, dislikes and very long histories."""
    log, users = planted.noise(users=300, items=80, strengths=(LIKE, LIKE, LIKE, SKIP, DISLIKE))
    gluttons = [events(user, np.arange(77 - user), START, SKIP if user % 2 else LIKE) for user in range(6)]
    log = planted.joined(log._replace(item=log.item * 2), *(part._replace(item=part.item * 2) for part in gluttons))
    away = Blend((1.0, 0.5, 1.0, -0.7, 0.2, 0.3, 0.5, 0.0, 0.4), (0.2, 0.01, 0.05, 0.02, *[0.1] * 5))
    model = planted.model_of(log.take((log.time < START + 8 * DAY) & (log.item % 10 != 0)), users, away=away)
    return Histories.of(log, users + 1), model, planted.trend_of(log.take(log.item % 14 != 0), users)


@pytest.mark.parametrize("rules", [DEFAULT, PLAIN])
def test_a_new_user_gets_the_genre_they_liked(genres, rules):
    lists = rank(history([61, 65, 70]), *genres, rules, ALL)
    assert set(lists.items[0] // GENRE) == {2}
    assert lists.personal[0]


def test_recency_follows_a_change_of_taste_and_plain_fold_in_does_not(genres):
    model, trend = genres
    model = replace(model, params=RankingParams(Recency(0.5, 0.0)))
    switched = history([*range(8), 61, 65])
    assert set(rank(switched, model, trend, DEFAULT, ALL).items[0, :5] // GENRE) == {2}
    assert set(rank(switched, model, trend, PLAIN, ALL).items[0, :5] // GENRE) == {0}


def test_followers_put_the_next_track_first():
    log = planted.playlists()
    assert rank(history([40, 41]), planted.model_of(*log), planted.trend_of(*log), DEFAULT, ALL).items[0, 0] == 42


def test_an_item_newer_than_the_model_is_recommended_through_followers_and_the_trend(genres):
    counts, now = planted.counts_of(*planted.tastes()), START + 10 * DAY + HOUR
    counts.add(observe(Histories.empty(40), events(np.arange(40)[:, None], [5, 999], [now, now + MINUTE])))
    assert 999 in rank(history([5], start=now), genres[0], counts.snapshot(), DEFAULT, ALL).items
    assert 999 in rank(Histories.empty(1), genres[0], counts.snapshot(), DEFAULT, ALL).items


@pytest.mark.parametrize("rules", [DEFAULT, PLAIN])
@pytest.mark.parametrize("vector", [Histories.empty(1), history([5000]), history([5000, 3], SKIP)])
def test_a_user_whom_nothing_places_gets_the_trending_list(genres, rules, vector):
    model, trend = genres
    lists = rank(vector, model, trend, rules, ALL)
    assert lists.items[0].tolist() == [item for item in trend.order if item not in vector.entries["item"]][:20]
    assert not lists.personal[0] and not lists.factors.any()


def test_fold_in_finds_its_own_candidates_while_there_is_no_trend(genres):
    model = replace(genres[0], params=RankingParams(fold_in_candidates=0))
    assert set(rank(history([61, 65]), model, None, DEFAULT, ALL).items[0] // GENRE) == {2}


def test_before_a_first_model_lists_are_trending(genres):
    trend = genres[1]
    lists = rank(history(trend.order[:2]), None, trend, DEFAULT, ALL)
    assert lists.items[0].tolist() == trend.order[2:22].tolist()
    assert lists.factors.shape == (1, 0) and not lists.personal[0]


def test_a_user_who_had_the_whole_top_of_a_long_trend_gets_the_rest():
    trend = planted.trend_of(events(np.arange(30)[:, None], np.arange(3000), START + MINUTE * np.arange(3000)), 30)
    assert rank(history(np.arange(30, 3000)), None, trend, DEFAULT, ALL).items[0].tolist() == [*range(29, 9, -1)]


@pytest.mark.parametrize("has", ["model and trend", "model", "trend", "nothing"])
@pytest.mark.parametrize("rules", [DEFAULT, PLAIN, planted.rules(allow_repeats=True), planted.rules(list_length=100)])
def test_lists_are_full_ordered_finite_and_allowed(mixed, has, rules):
    histories, model, trend = mixed
    model, trend = model if "model" in has else None, trend if "trend" in has else None
    unavailable = np.arange(100) % 6 == 2
    lists = rank(histories, model, trend, rules, Context(unavailable))
    known = {*(model.factors.keys if model else ()), *(trend.order if trend else ())} - {*np.flatnonzero(unavailable)}
    for user, length in enumerate(lists.lengths):
        had = histories.row(user)
        allowed = known - set(had["item"][had["opinion"] < 0] if rules.slot.allow_repeats else had["item"])
        items, scores = lists.items[user, :length], lists.scores[user, :length]
        assert len(set(items)) == length >= min(rules.slot.list_length, len(allowed))
        if rules.slot.allow_repeats:  # the user's own history may name an item that nothing else knows
            allowed |= set(had["item"][had["opinion"] > 0]) - {*np.flatnonzero(unavailable)}
        assert set(items) <= allowed and (lists.items[user, length:] == -1).all()
        assert np.isfinite(scores).all() and (np.diff(scores) <= 0).all()


@pytest.mark.parametrize("rules", [DEFAULT, PLAIN])
def test_a_list_does_not_depend_on_the_batch(mixed, rules):
    histories, model, trend = mixed
    together = rank(histories, model, trend, rules, ALL)
    for users in ([0], [299, 17, 260], []):
        alone = rank(histories.take(users), model, trend, rules, ALL)
        np.testing.assert_equal(tuple(alone), tuple(column[users] for column in together))


@pytest.mark.parametrize("rules", [DEFAULT, PLAIN])
@pytest.mark.parametrize("recency", [Recency(0.25, 0.0), Recency(2.0, 0.1), Recency(64.0, 0.0), Recency(1.0, 1.0)])
def test_the_factor_is_the_exact_fold_in_even_where_the_blend_ignores_it(mixed, rules, recency):
    histories, model, trend = mixed
    model = replace(model, params=RankingParams(recency).without_fold_in())
    factors = rank(histories, model, trend, rules, ALL).factors
    for user in range(0, len(histories), 7):
        exact = model.reference_factor(histories.row(user))
        assert np.linalg.norm(factors[user] - exact) <= 1e-3 * np.linalg.norm(exact)


def test_recency_counts_later_likes_and_a_basket_shares_its_weight():
    vector = Histories.of(events(0, range(5), [1, 2, 2, 3, 4], [LIKE, LIKE, LIKE, LIKE, DISLIKE]), 1)
    assert Recency(1.0, 0.0).weights(vector).tolist() == [1 / 8, 1 / 2, 1 / 2, 1, 1]


def test_a_user_who_has_left_is_ranked_by_the_other_blend(genres):
    model, trend = genres
    model = replace(model, params=RankingParams(present=only("followers"), away=only("fold_in")))
    for start, signal in (trend.as_of, "followers"), (trend.as_of - HOUR, "fold_in"):
        assert list(explained(history([5], start=start), model, trend, DEFAULT)[0].signals) == [signal]


def test_a_model_survives_bytes_and_refuses_factors_that_are_not_finite(mixed):
    histories, model, trend = mixed
    copy = Model.from_bytes(model.to_bytes())
    assert (copy.params, copy.search) == (model.params, model.search)
    np.testing.assert_equal(*(tuple(rank(histories, each, trend, DEFAULT, ALL)) for each in (model, copy)))
    arrays = unpack(model.to_bytes(), "model")
    arrays["items"][0, 0] = np.nan
    with pytest.raises(StreamrecError, match="not finite"):
        Model.from_bytes(pack(arrays))


@pytest.mark.parametrize("rules", [DEFAULT, PLAIN, planted.rules(list_length=100)])
def test_explanations_add_up_to_the_scores_of_the_list(mixed, rules):
    histories, model, trend = mixed
    lists = rank(histories, model, trend, rules, ALL)
    for user in [0, 1, *range(6, len(histories), 21)]:
        explanations = explained(histories.take([user]), model, trend, rules)
        assert [why.item for why in explanations] == lists.items[user, : lists.lengths[user]].tolist()
        for why, score in zip(explanations, lists.scores[user], strict=False):
            assert sum(why.signals.values()) == pytest.approx(score, abs=1e-4)
            assert sum(map(abs, why.shares.values())) == pytest.approx(1 if why.signals else 0)
            personal = sum(why.signals.get(name, 0) for name in ("fold_in", "followers", "predecessors"))
            assert sum(cause.contribution for cause in why.because) == pytest.approx(personal, abs=1e-4)


def test_the_explanation_names_the_past_item_of_the_same_genre(genres):
    explanations = explained(history([3, 65]), *genres, DEFAULT)
    assert {(why.item // GENRE, why.because[0].item) for why in explanations} <= {(0, 3), (2, 65)}
