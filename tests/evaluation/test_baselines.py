"""Each baseline against a plain reference, and the shares of new and rare items."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from streamrec.evaluation.backtest import Plan, run_backtest
from streamrec.evaluation.exposure import Exposure
from streamrec.evaluation.methods.frequent import OwnFrequent
from streamrec.evaluation.methods.item_knn import ItemKnn, Similarity
from streamrec.evaluation.methods.likes import Likes
from streamrec.evaluation.methods.models import followers, followers_params, popularity, weighted_fold_in
from streamrec.evaluation.methods.query import Query
from streamrec.evaluation.methods.session_knn import Neighbourhood, SessionKnn
from streamrec.evaluation.scorecard import scorecard
from streamrec.evaluation.trends import TrendKind, Trends
from streamrec.history.recency import Recency
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import rank
from streamrec.settings import Settings
from streamrec.signals.als.reference import fold_in_reference
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.training.timeline import Timeline
from tests import planted
from tests.planted import DAY, DISLIKE, HOUR, LIKE, MINUTE, SECOND, SKIP, START, events

USERS, ITEMS, K = 40, 60, 8
TICK, LATER = START + 30 * HOUR, START + 31 * HOUR  # other users' events are known until the one, own until the other


def visits_and_baskets():
    """Each user comes a dozen times for up to 40 minutes, some of them across the tick. Many events share a time."""
    rng, shape = np.random.default_rng(0), (USERS, 12, 5)
    times = START + 10 * MINUTE * (rng.integers(240, size=(USERS, 12, 1)) + rng.integers(5, size=shape))
    strengths = rng.choice([LIKE, 3 * LIKE, SKIP, DISLIKE], shape, p=[0.8, 0.1, 0.07, 0.03])
    return events(np.arange(USERS)[:, None, None], ITEMS * rng.random(shape) ** 2, times, strengths)


TIMELINE = Timeline(visits_and_baskets(), USERS + 1)  # the last user has no event
LIKES = Likes(TIMELINE.events)
PLAIN_LIKES = list(
    dict.fromkeys((u, i, t) for u, i, s, t in zip(*(c.tolist() for c in TIMELINE.events[:4]), strict=True) if s > 0)
)


def query_with(**rules):
    users, known = np.arange(USERS + 1, dtype=np.int32), np.full(USERS + 1, LATER)
    trend, histories = planted.trend_of(TIMELINE.before(TICK), USERS), TIMELINE.histories(users, known)
    return Query(users, known, histories, TICK, trend, planted.rules(list_length=K, **rules), Context())


def own_likes(user):
    return [(item, time) for who, item, time in PLAIN_LIKES if who == user and time < LATER]


def sessions(gap):
    """In the order of their starts, each as {item: the number of its first like there}."""
    found, latest = [], {}
    for number, (user, item, time) in enumerate(PLAIN_LIKES):
        if time < TICK:
            if user not in latest or time - latest[user][0] > gap:
                found.append({})
                latest[user] = time, found[-1]
            latest[user] = time, latest[user][1]
            latest[user][1].setdefault(item, number)
    return found


def assert_ranked_by(scores_of, lists, query, tolerance=1e-4):
    """Each list holds the best eligible items by `scores_of(user)`, and then the trend's."""
    repeats = query.rules.slot.allow_repeats
    for user, found in enumerate(lists.tolist()):
        entries = query.histories.row(user)
        had, disliked = set(entries["item"].tolist()), set(entries["item"][entries["opinion"] < 0].tolist())
        eligible = (had if repeats == "only" else set(range(ITEMS))) - (disliked if repeats else had)
        scores = {item: score for item, score in scores_of(user).items() if item in eligible and score > 0}
        best = sorted(scores.values(), reverse=True)[:K]
        assert [scores.get(item) for item in found[: len(best)]] == pytest.approx(best, rel=tolerance)
        rest = [item for item in query.trend.order.tolist() if item in eligible and item not in scores]
        assert found[len(best) :] == [*rest, *[-1] * K][: K - len(best)]


@pytest.mark.parametrize("repeats", [True, "only"])
@pytest.mark.parametrize("decayed", [False, True])
def test_own_most_frequent_counts_each_like_at_its_own_time(decayed, repeats):
    def scores(user):
        counts = Counter()
        for item, time in own_likes(user):
            counts[item] += 2 ** ((time - LATER) / (5 * HOUR)) if decayed else 1
        return counts

    query = query_with(allow_repeats=repeats)
    lists = OwnFrequent(LIKES, 5 * HOUR / SECOND, decayed).lists(query)
    assert_ranked_by(scores, lists, query)


@pytest.mark.parametrize(
    ("similarity", "recency", "repeats"),
    [
        (Similarity(0, 0.5, ITEMS, 0, 0), Recency(1, 1), False),
        (Similarity(1, 0.25, 5, 10, 1, itself=1), Recency(2, 0.1), True),
        (Similarity(1, 0.75, 3, 3, 0.5), Recency(0.25, 0), "only"),
    ],
)
def test_item_knn_sums_the_similarities_of_each_likes_nearest_items(similarity, recency, repeats):
    held = np.array(
        [np.isin(range(ITEMS), list(s)) for s in sessions(np.inf if similarity.by_user else 30 * MINUTE)], float
    )
    shared, counts = held.T @ (held / held.sum(1, keepdims=True) ** similarity.length_power), held.sum(0)
    counts = np.maximum(counts + similarity.shrinkage, 1)
    table = shared / np.outer(counts ** (1 - similarity.rarity), counts**similarity.rarity)
    table[np.diag_indices(ITEMS)] *= similarity.itself
    np.put_along_axis(table, np.argsort(-table, axis=1)[:, similarity.neighbours :], 0, axis=1)
    query = query_with(allow_repeats=repeats)

    def scores(user):
        entries = query.histories.row(user)
        return dict(enumerate((recency.reference_weights(entries) * (entries["opinion"] > 0)) @ table[entries["item"]]))

    knn = ItemKnn(LIKES, TICK, similarity)
    few = np.arange(3)
    first = knn.lists(query._replace(users=few, histories=query.histories.take(few)), recency)
    assert_ranked_by(scores, lists := knn.lists(query, recency), query)
    np.testing.assert_equal(lists[few], first)


@pytest.mark.parametrize(
    ("values", "repeats"),
    [
        (Neighbourhood(), False),
        (Neighbourhood(0, 25, 4, 6, 0, 0, 0, 1), True),
        (Neighbourhood(2, 60, 30, 10, 2, 1, 0.3, 0.25), False),
        (Neighbourhood(0.5, 3, 30, 10, 1, 0.5, 0, 0), "only"),
    ],
)
def test_v_sknn_votes_with_the_nearest_of_the_visits_so_far(values, repeats):
    visits, query = sessions(30 * MINUTE), query_with(allow_repeats=repeats)

    def scores(user):
        latest, steps, shares, step, share = own_likes(user)[::-1][: values.latest], {}, {}, 0, 1
        for (item, time), (_, later) in zip(latest, [(0, None), *latest], strict=False):
            step += time != later
            share = values.earlier_visits if later and later - time > 30 * MINUTE else share
            if share and item not in steps:
                steps[item], shares[item] = step, share
        sample = [
            (number, at, item) for at, visit in enumerate(visits) for item, number in visit.items() if item in steps
        ]
        shared = defaultdict(list)
        for _, at, item in sorted(sample)[-values.sample :]:
            shared[at].append(item)
        similarity = {
            at: sum(shares[i] / steps[i] ** values.step_power for i in items) / len(visits[at]) ** values.length_power
            for at, items in shared.items()
        }
        votes = Counter()
        for at in sorted(shared, key=lambda at: (round(similarity[at], 12), at))[-values.neighbours :]:
            for item in visits[at]:
                vote = similarity[at] / min(steps[i] for i in shared[at]) ** values.score_power
                votes[item] += vote / max(2 ** query.trend.log_counts[-1, item], 1) ** values.rarity
        return votes

    assert_ranked_by(scores, SessionKnn(LIKES, values).lists(query), query)


@pytest.fixture(scope="module")
def model():
    return Model(planted.model_of(TIMELINE.before(TICK), USERS).factors, followers_params(DEFAULT_HALF_LIVES))


def test_weighted_fold_in_ranks_by_a_direct_solve(model):
    query, recency = query_with(ranker="fold_in"), Recency(2, 0.02)
    lists = weighted_fold_in(model, recency, query)
    for user in range(USERS):
        entries = query.histories.row(user)
        scores = model.factors.vectors(np.arange(ITEMS)) @ fold_in_reference(
            model.factors, entries, recency.reference_weights(entries)
        )
        assert scores[lists[user]] == pytest.approx(np.sort(np.delete(scores, entries["item"]))[::-1][:K], abs=1e-4)
    assert (lists != rank(query.histories, model, query.trend, query.rules).items).mean() > 0.5


def test_followers_alone_needs_no_fold_in(model):
    query = query_with()
    np.testing.assert_equal(followers(model, query), rank(query.histories, model, query.trend, query.rules).items)


def test_the_baselines_trend_has_the_schedulers_counts_though_its_half_life_changes():
    trends = Trends(TIMELINE)
    for time, fast in (TICK, 1e3), (LATER, 1e4):
        kinds = [TrendKind(HalfLives(fast, 1e5), for_baselines) for for_baselines in (True, False)]
        trends.move_to(time, kinds)
        lean, full = map(trends.snapshot, kinds)
        assert lean.as_of == full.as_of
        np.testing.assert_equal(lean.log_counts, full.log_counts)
        np.testing.assert_equal(lean.counted, {"followers": full.counted["followers"]})


def test_popularity_counts_the_users_who_like_an_item():
    entries, query = TIMELINE.histories(np.arange(USERS), np.full(USERS, TICK)).entries, query_with()
    counts = Counter(entries["item"][entries["opinion"] > 0].tolist())
    assert_ranked_by(lambda user: counts, popularity(query), query)


def test_tuning_finds_how_fast_habits_change_and_the_best_baseline_is_the_best_of_all():
    """Each user keeps to five items for four days, and then to five others."""
    rng, user = np.random.default_rng(0), np.arange(150)[:, None]
    times = START + SECOND * rng.integers(20 * 86_400, size=(150, 150))
    habit = (times - START + user * HOUR) // (4 * DAY)
    items = rng.integers(300, size=(150, 7, 5))[user, habit, rng.integers(5, size=times.shape)]
    settings = Settings(model={"factors": 8, "sweeps": 4}, ranking={"allow_repeats": True, "list_length": 5})
    card = scorecard(run_backtest(events(user, items, times), 150, settings, plan=Plan(START + 19 * DAY, 1e6, 1e6)))
    ndcg = {name: scores["ndcg"]["value"] for name, scores in card["methods"].items()}
    assert card["best_baseline"] == "own decayed counts" and ndcg["own decayed counts"] > 2 * ndcg["own most frequent"]
    assert card["retrains"][0]["baselines"]["own_half_life_seconds"] < 2 * 86_400
    assert ndcg["recency-weighted fold-in"] > ndcg["plain fold-in"]


def test_new_and_rare_go_by_the_events_before_each_list():
    rng, log = np.random.default_rng(0), Timeline(planted.headlines()[0], 1500).events
    at = rng.choice(log.time, 50)
    lists = ((at - START) // (30 * MINUTE))[:, None] + rng.integers(-90, 30, size=(50, 6))
    lists = lists.clip(-1).astype(np.int32)
    new, rare = [], []
    for time, row in zip(at, lists, strict=True):
        known = log.take(log.time < time)
        older = known.item[np.arange(len(known.item)) < 0.9 * len(known.item)]
        new += [item not in older for item in row[row >= 0]]
        rare += [len(set(known.user[known.item == item])) < 10 for item in row[row >= 0]]
    assert 0.2 < np.mean(new) < 0.9 and 0.2 < np.mean(rare) < 0.9
    assert Exposure.of(log).shares(lists, at) == {"new_share": np.mean(new), "rare_share": np.mean(rare)}
    assert Exposure.of(log).shares(np.full((1, 3), -1), at[:1]) == {"new_share": None, "rare_share": None}
