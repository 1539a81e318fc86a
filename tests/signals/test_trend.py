import math
from collections import Counter

import numpy as np
import pytest

from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.history.observations import observe
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives, Trend
from streamrec.signals.transitions import counts
from tests import planted
from tests.planted import DAY, DISLIKE, HOUR, LIKE, MINUTE, SECOND, SKIP, START, events, joined, trend_of

QUICK = HalfLives(60.0, 960.0)
FOREVER = HalfLives(1e15, 1e15)


def followers_of(trend, item):
    table = planted.followers(trend)
    row = slice(table.starts[item], table.starts[item + 1])
    return dict(zip(table.items[row].tolist(), (table.shares[row] * table.support[item]).tolist(), strict=True))


def crowd(items, time, each=40):
    """`each` users for the first item, one fewer for the next, and so on."""
    return joined(*(events(np.arange(each - place), item, time) for place, item in enumerate(items)))


@pytest.mark.parametrize("batches", [1, 9])
def test_counts_are_the_users_who_like_each_item_decayed_since_they_last_liked_it(batches):
    log, users = planted.noise(users=60, items=30, strengths=(LIKE, LIKE, LIKE, SKIP, DISLIKE))
    log = joined(log, events(np.arange(40), 30, START + 10 * DAY, 100 * LIKE))
    counts, histories = TrendCounts(HalfLives(86_400.0, 864_000.0)), Histories.empty(users)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(log.user)), batches):
        counts.add(observe(histories, log.take(rows)))
        histories = histories.merge(log.take(rows))
    trend, liked = counts.snapshot(), histories.entries[histories.entries["opinion"] > 0]

    assert trend.as_of == START + 10 * DAY
    for log_counts, half_life in zip(trend.log_counts, (DAY, 10 * DAY, math.inf), strict=True):
        expected = np.bincount(liked["item"], 0.5 ** ((trend.as_of - liked["last_liked"]) / half_life))
        np.testing.assert_allclose(np.exp2(log_counts), expected, rtol=1e-4, atol=1e-6)


def test_followers_match_their_definition():
    rng = np.random.default_rng(0)
    plays = rng.random((50, 20)).argsort(axis=1)[:, :14]
    trend = trend_of(events(np.arange(50)[:, None], plays, START + MINUTE * np.arange(14)), 50, FOREVER)
    counts = Counter()
    for row in plays.tolist():
        place = row.index(3) if 3 in row else len(row)
        counts.update({item: 1 / distance for distance, item in enumerate(row[place + 1 : place + 11], 1)})
    assert followers_of(trend, 3) == pytest.approx({b: c / (counts.total() + 1) for b, c in counts.items()}, rel=1e-4)


def test_order_and_batching_of_observations_do_not_matter():
    log, users = planted.playlists()
    observations = observe(Histories.empty(users), log)
    counts = TrendCounts(DEFAULT_HALF_LIVES)
    for part in np.array_split(np.random.default_rng(0).permutation(observations), 200):
        counts.add(part)
        shuffled = counts.snapshot()
    whole = trend_of(log, users)

    assert shuffled.as_of == whole.as_of
    np.testing.assert_allclose(shuffled.log_counts, whole.log_counts, atol=1e-4)
    assert followers_of(shuffled, 7) == pytest.approx(followers_of(whole, 7), rel=1e-4)


def test_observing_in_batches_equals_observing_at_once():
    log, users = planted.noise(users=30, count=600, strengths=(LIKE, LIKE, SKIP))
    log, histories, parts = log.take(np.argsort(log.time)), Histories.empty(users), []
    for rows in np.array_split(np.arange(600), 40):
        parts.append(observe(histories, log.take(rows)))
        histories = histories.merge(log.take(rows))
    assert sorted(map(bytes, np.concatenate(parts))) == sorted(map(bytes, observe(Histories.empty(users), log)))


@pytest.mark.parametrize("strengths", [[LIKE], [5 * LIKE, 5 * LIKE, DISLIKE, DISLIKE]])
def test_one_user_cannot_outweigh_two(strengths):
    honest = events([[1], [2]], [0, 1], [START, START + SECOND])
    spam = events(0, np.tile([0, 2], 2000), START + 1000 * np.arange(4000), np.resize(np.repeat(strengths, 2), 4000))
    trend = trend_of(joined(honest, spam), 3)
    assert trend.log_counts[0, 1] > trend.log_counts[0, 2]
    assert followers_of(trend, 0)[1] > followers_of(trend, 0).get(2, 0)


def test_skips_and_dislikes_add_nothing_but_a_like_after_a_skip_counts():
    trend = trend_of(events(0, [0, 1, 2, 2], START + MINUTE * np.arange(4), [SKIP, DISLIKE, SKIP, LIKE]), 1)
    assert trend.order.tolist() == [2]


def test_items_of_one_basket_do_not_follow_each_other():
    trend = trend_of(events(0, [0, 1, 2], [START, START, START + DAY]), 1)
    assert list(followers_of(trend, 0)) == list(followers_of(trend, 1)) == [2]


@pytest.mark.parametrize("stray", [0, -(10**17), START + HOUR])
def test_a_stray_time_does_not_take_over_the_trend(stray):
    trend = trend_of(joined(crowd([0, 1, 2], START), events(0, 3, stray)), 40, QUICK)
    assert trend.order.tolist() == [0, 1, 2, 3]
    assert trend.strength[0, :3] == pytest.approx([1, 38 / 39, 37 / 39], abs=1e-4)
    assert np.isfinite(planted.followers(trend).shares).all() and np.isfinite(planted.followers(trend).support).all()


def test_many_events_ahead_of_the_clock_count_as_now():
    ahead = events(0, 10 + np.arange(200), START + HOUR)
    trend = trend_of(joined(crowd([0, 1], START), ahead), 40, QUICK, clock=lambda: START)
    assert trend.as_of == START
    assert trend.strength[0, [0, 10]] == pytest.approx([1, 0], abs=1e-4)


def test_a_follower_ahead_of_the_clock_counts_as_now():
    log = events([[0], [1], [2]], [[0, 1], [0, 1], [0, 2]], [[START - SECOND, START]] * 2 + [[START, START + HOUR]])
    assert followers_of(trend_of(log, 3, QUICK, clock=lambda: START), 0) == pytest.approx({1: 2 / 4, 2: 1 / 4})


def test_items_keep_their_order_across_a_gap_of_years():
    counts = planted.counts_of(crowd([5, 4, 3], START, each=3), 40, QUICK)
    counts.add(observe(Histories.empty(40), crowd([0], START + 1500 * DAY, each=5)))
    trend = counts.snapshot()
    assert trend.order.tolist() == [0, 5, 4, 3]
    assert np.isfinite(trend.strength).all()


def test_a_crowd_after_a_long_gap_leads_the_trend_but_a_few_do_not():
    def leader(users):
        later = events(40 + np.arange(users), 1, START + 30 * DAY + MINUTE * np.arange(users))
        return trend_of(joined(crowd([0], START), later), 80).order[0]

    assert (leader(1), leader(5), leader(30)) == (0, 0, 1)


def test_a_crowded_row_keeps_its_strong_followers_and_admits_a_new_one():
    seconds = np.concatenate([np.full(50, 1), 10 + np.arange(3000), np.full(40, 2)])
    pairs = np.stack([np.zeros_like(seconds), seconds], axis=1)
    users = np.arange(len(seconds))[:, None]
    strongest = followers_of(
        trend_of(events(users, pairs, START + SECOND * (2 * users + [0, 1])), len(users), FOREVER), 0
    )
    assert list(strongest)[:2] == [1, 2]
    assert len(strongest) == counts.KEPT


def test_crowded_rows_are_the_same_counted_by_user_or_as_events_arrive():
    log, users = planted.noise(users=40, items=200, count=6000)
    log, histories, counts = log.take(np.argsort(log.time)), Histories.empty(users), TrendCounts(DEFAULT_HALF_LIVES)
    for rows in np.array_split(np.arange(6000), 30):
        counts.add(observe(histories, log.take(rows)))
        histories = histories.merge(log.take(rows))
    np.testing.assert_equal(tuple(planted.followers(counts.snapshot())), tuple(planted.followers(trend_of(log, users))))


def test_items_that_share_a_row_do_not_mix_their_followers():
    rival = counts._MOST_ROWS + 1
    log = events(np.arange(4)[:, None], [[1, 2], [rival, 3], [rival, 3], [rival, 3]], [START, START + MINUTE])
    trend = trend_of(log, 4)
    assert (list(followers_of(trend, 1)), list(followers_of(trend, rival))) == ([], [3])


def test_a_snapshot_over_its_budget_keeps_the_best_supported_pairs(monkeypatch):
    monkeypatch.setattr(counts, "MOST_KEPT", 240)
    trend = trend_of(*planted.playlists(users=3000), FOREVER)
    assert len(planted.followers(trend).items) == 240
    assert sum(list(followers_of(trend, item)) == [item + 1] for item in range(239)) > 220


@pytest.mark.parametrize("count", [0, 500])
def test_a_snapshot_survives_bytes(count):
    trend = trend_of(*planted.noise(count=count))
    copy = Trend.from_bytes(trend.to_bytes())
    assert copy.as_of == trend.as_of
    np.testing.assert_equal([copy.log_counts, *planted.followers(copy)], [trend.log_counts, *planted.followers(trend)])
    with pytest.raises(StreamrecError, match="damaged"):
        Trend.from_bytes(trend.to_bytes()[:-30])
