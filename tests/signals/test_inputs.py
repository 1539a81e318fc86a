"""What each signal tells the learned scorer, on histories that are small enough to work out by hand."""

import numpy as np
import pytest

from streamrec.history.activity import activity
from streamrec.history.entry import NEVER
from streamrec.history.histories import Histories
from streamrec.ranking.pipeline import rank
from streamrec.ranking.rules import Rules
from streamrec.ranking.stages import Stages
from streamrec.settings.slots import Slot
from streamrec.signals.attributes import telling_attributes
from streamrec.signals.protocol import Candidates
from streamrec.signals.registry import SIGNALS
from tests import planted
from tests.planted import ALL, DAY, GENRE, HOUR, MINUTE, SECOND, START, events, history

END = START + 10 * DAY
GENRES = planted.catalog_of({key: {"genre": f"g{key // GENRE}", "colour": f"c{key % 5}"} for key in range(240)})


def described(name, histories, items, log, catalog=GENRES, **params):
    """By input name, its values for these items, or for the user."""
    signal = next(signal for signal in SIGNALS if signal.name == name)
    model, rules = planted.model_of(*log, **params), Rules(Slot(allow_repeats=True), catalog)
    batch = Stages(histories, model, planted.trend_of(*log), rules, ALL).batch
    rows = signal.describe_items(batch, Candidates.of_one_user(np.array(items, np.int32)))
    named = (
        zip(signal.item_inputs, rows, strict=False),
        zip(signal.user_inputs, signal.describe_users(batch)[:, 0], strict=False),
    )
    return {each.name: values for pairs in named for each, values in pairs}


def test_activity_equals_a_plain_reading_of_each_items_latest_time():
    rng = np.random.default_rng(0)
    for _ in range(60):
        times = START + np.cumsum(rng.choice([0, MINUTE, 29 * MINUTE, HOUR, DAY], rng.integers(1, 20)))
        now = times[-1] + rng.choice([0, HOUR])
        (found,) = activity(Histories.of(events(0, rng.permutation(len(times)), times), 1), np.array([now]))
        distinct = sorted(set(times), reverse=True)
        steps = next(
            (at for at in range(1, len(distinct)) if distinct[at - 1] - distinct[at] > 30 * MINUTE), len(distinct)
        )
        earlier = distinct[steps] if steps < len(distinct) else NEVER
        assert (found["first"], found["last"], found["steps"]) == (times[0], times[-1], steps)
        assert found["basket"] == np.count_nonzero(times == times[-1])
        assert found["left"] == (earlier if now == times[-1] else times[-1])
        assert found["pause"] == (0 if earlier == NEVER else distinct[steps - 1] - earlier)


def test_sequence_tells_the_next_item_from_later_and_earlier_ones():
    found = described("sequence", history([40, 41]), [42, 43, 39, 200], planted.playlists())
    assert found["next"].tolist() == [pytest.approx(1, abs=0.1), 0, 0, 0]
    assert found["next_of_next"].argmax() == 1 and found["before_last"].argmax() == 2
    assert found["after_last"][0] > found["after_last"][1] > found["after_last"][2] == 0
    assert found["lift_of_last"][0] > 10 and found["lift_of_last"][3] < 1
    assert found["followed"] > 0.1


def test_predecessors_propose_what_others_liked_just_before():
    log = planted.playlists()
    model = planted.model_of(*log, present=planted.only("predecessors"), away=planted.only("predecessors"))
    assert rank(history([41]), model, planted.trend_of(*log), planted.rules()).items[0, :3].tolist() == [40, 39, 38]


def test_age_runs_from_the_first_like():
    log = events(np.arange(60)[:, None], [0, 1, 2], [END - DAY, END - HOUR, END]), 60
    found = described("age", history([0], start=END - 2 * HOUR), [0, 1, 77], log)
    assert found["youth"] == pytest.approx([1 / 86_460, 1 / 3_660, 0])
    assert found["since_last_visit"].tolist() == found["newer_than_last"].tolist() == [0, 1, 0]


def test_repeats_know_the_count_the_rhythm_and_what_is_due():
    own = Histories.of(events(0, [5, 5, 5, 6], END + DAY * np.array([1, 8, 15, 29])), 1)
    found = described("repeats", own, [5, 6, 7], planted.tastes())
    assert found["count"].tolist() == [3, 1, 0]
    assert found["interval"] * SECOND == pytest.approx([7 * DAY, 0, 0])
    assert found["overdue"] == pytest.approx([2, 0, 0], rel=1e-3)
    assert found["lately_by_items"].tolist() == [0.5, 1, 0]


def test_likeness_is_high_within_a_genre():
    found = described("likeness", history([3, 65]), [70, 5, 200, 5000], planted.tastes())
    assert found["last"].round().tolist() == [1, 0, 0, 0] and found["nearest"].round().tolist() == [0, 1, 0, 0]


def test_only_attributes_that_tell_of_taste_are_chosen():
    log, users = planted.tastes()
    assert telling_attributes(Histories.of(log, users), GENRES) == ("genre",)
    assert telling_attributes(Histories.empty(3), GENRES) == ()


def test_attributes_give_the_users_share_of_each_value():
    found = described("attributes", history([1, 2, 3, 65]), [4, 70, 200, 5000], planted.tastes(), attributes=("genre",))
    assert found["0.ever"].tolist() == [0.75, 0.25, 0, 0] and found["0.last"].tolist() == [0, 1, 0, 0]
    assert found["0.ever_lift"][0] == pytest.approx(0.75 * 8, rel=0.3) and "1.ever" not in found


def test_attributes_propose_more_by_the_same_artist_where_nothing_else_links_them():
    log = events(np.arange(480), np.arange(480) % 240, START), 480
    model = planted.model_of(
        *log, attributes=("genre",), present=planted.only("attributes"), away=planted.only("attributes")
    )
    lists = rank(history([200]), model, planted.trend_of(*log), Rules(Slot(), GENRES))
    assert set(lists.items[0] // GENRE) == {200 // GENRE} and lists.personal[0]
