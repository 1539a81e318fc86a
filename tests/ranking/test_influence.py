"""What one user, a few users, a gap in the log and a dislike can do to lists."""

import numpy as np
import pytest

from streamrec.history.histories import Histories
from streamrec.history.observations import latest_likes, observe
from streamrec.ranking.pipeline import rank
from streamrec.signals.snapshot import HalfLives
from tests import planted
from tests.planted import ALL, DAY, DISLIKE, GENRE, HOUR, LIKE, MINUTE, SECOND, SKIP, START, events, joined

END, MADE_UP, QUICK = START + 10 * DAY, 1000, HalfLives(600.0, 9600.0)
DEFAULT = planted.rules()


@pytest.fixture(scope="module")
def honest():
    log, users = planted.playlists()
    return log, users, planted.model_of(log, users, half_lives=QUICK)


def lists_after(honest, more, now):
    """The lists of the honest users and of a newcomer, once `more` events have come one at a time."""
    log, users, model = honest
    counts, theirs = planted.counts_of(log, users, QUICK, clock=lambda: now), Histories.empty(more.user.max() + 1)
    for one in np.array_split(np.arange(len(more.user)), min(len(more.user), 50)):
        counts.add(observe(theirs, more.take(one)))
        theirs = theirs.merge(more.take(one))
    return rank(Histories.of(log, users + 1), model, counts.snapshot(), DEFAULT, ALL).items


@pytest.mark.parametrize("clicks", [20, 2000])
@pytest.mark.parametrize(
    ("when", "now"),
    [(END, END), (END + DAY, END + DAY), (END + 400 * DAY, END + 400 * DAY), (END + HOUR, END)],
    ids=["busy", "after a lull", "after a year", "dated ahead"],
)
def test_one_users_own_items_reach_no_other_list(honest, clicks, when, now):
    steps = np.arange(clicks)
    own = events(0, MADE_UP + steps % 200, when + steps * SECOND)
    after_every_item = events(0, np.stack([np.arange(240), np.full(240, MADE_UP)], 1).ravel(), when + np.arange(480))
    assert lists_after(honest, joined(own, after_every_item), now).max() < MADE_UP


def test_last_years_log_serves_until_there_is_enough_new(honest):
    later = END + 365 * DAY
    before = lists_after(honest, events(0, 0, START), END)
    after = lists_after(honest, events(np.arange(5), np.arange(5) * 50, later + np.arange(5) * MINUTE), later + HOUR)
    latest = latest_likes(Histories.of(*honest[:2]))[:, 0]
    assert (after[:-1, 0] == (latest + 1) % 240).mean() > 0.95
    assert len(set(before[-1]) & set(after[-1])) >= 15


@pytest.mark.parametrize("last", [SKIP, DISLIKE])
def test_only_a_positive_event_makes_an_item_recent(last):
    played = events(0, [5] * 10 + [65, 5], END + MINUTE * np.arange(12), [LIKE] * 11 + [last])
    assert latest_likes(Histories.of(played, 1))[0, :2].tolist() == [65, 5 if last == SKIP else -1]


@pytest.mark.parametrize("plain_fold_in", [False, True])
def test_an_item_played_often_and_then_disliked_is_not_offered_and_pulls_nothing_up(plain_fold_in):
    log = planted.tastes()
    played = events(0, [65] + [5] * 11, END + MINUTE * np.arange(12), [LIKE] * 11 + [DISLIKE])
    rules = planted.rules(allow_repeats=True, plain_fold_in=plain_fold_in, list_length=240)
    lists = rank(Histories.of(played, 1), planted.model_of(*log), planted.trend_of(*log), rules, ALL)
    assert (lists.lengths[0], 5 in lists.items) == (239, False)
    assert set(lists.items[0, :15] // GENRE) == {2}
