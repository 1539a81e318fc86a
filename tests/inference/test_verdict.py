import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrec.inference.estimates import Sample
from streamrec.inference.verdict import judge
from tests.inference.simulation import experiment, first_wins, sample, verdicts

EVEN, HOLDOUT, THREE = {"a": 1, "b": 1}, {"a": 90, "b": 10}, {"a": 45, "b": 45, "c": 10}
WEEK = 7 * 86_400


def verdict(shares=None, **samples):
    return judge(experiment(**shares or dict.fromkeys(samples, 1)), "clicks", samples, WEEK)


def clickers(users, share):
    return Sample(users, users * share, users * share)


@pytest.mark.parametrize(("shares", "goal"), [(EVEN, "clicks"), (HOLDOUT, "revenue"), (THREE, "revenue")])
def test_equal_variants_read_every_day_seldom_give_a_winner(shares, goal):
    wins = first_wins(150, shares, 2_000, 30, goal)
    assert sum(map(bool, wins)) / len(wins) < 0.05


@pytest.mark.parametrize(("users", "goal", "runs"), [(25_000, "clicks", 20), (200_000, "revenue", 5)])
def test_a_lift_of_a_tenth_is_found(users, goal, runs):
    winners = [win[1] for win in first_wins(runs, EVEN, users, 30, goal, lift=0.1) if win]
    assert set(winners) == {"b"} and len(winners) >= 0.8 * runs


def test_a_lead_that_the_data_cannot_bound_gets_no_range():
    assert "than b (too few to give a range);" in verdict(a=clickers(20, 0.1), b=clickers(20, 0.05)).reason


def test_the_interval_holds_the_true_lift_on_every_day():
    def holds(each):
        low, high = each.lift.low + 1, np.inf if each.lift.high is None else each.lift.high + 1
        return (low <= 1.3 <= high) if each.leader == "b" else (low <= 1 / 1.3 <= high)

    held = [all(map(holds, verdicts(seed, EVEN, 3_000, 20, "clicks", lift=0.3))) for seed in range(60)]
    assert np.mean(held) >= 0.95


def test_lost_users_are_flagged_and_a_fair_split_is_not():
    assert not any(
        each.state == "mismatch" for seed in range(30) for each in verdicts(seed, THREE, 2_000, 20, "clicks")
    )
    *_, last = verdicts(0, THREE, 30_000, 5, "clicks", lift=0.5, lost=0.15)
    assert (last.state, last.winner) == ("mismatch", None)
    assert "does not match shares: b has 4" in last.reason and "should have 45.0%" in last.reason


def test_a_winner_beats_every_other_variant():
    best, near, poor = clickers(5_000, 0.3), clickers(5_000, 0.29), clickers(5_000, 0.2)
    undecided = verdict(a=near, b=best, c=poor)
    assert (undecided.winner, undecided.leader, undecided.rival) == (None, "b", "a")
    assert "b has 3.4% more clicks per user than a" in undecided.reason and "it beats c" in undecided.reason
    won = verdict(a=clickers(5_000, 0.25), b=best, c=poor)
    assert won.winner == "b" and won.reason.startswith("b wins, with 20.0% more clicks per user than a (+")


def test_the_wait_is_as_long_as_the_same_lead_needs():
    def after(growth):
        return verdict(a=clickers(round(1_000 * growth), 0.3), b=clickers(round(1_000 * growth), 0.33))

    growth = 1 + after(1).seconds_to_wait / WEEK
    assert (after(growth * 0.95).winner, after(growth * 1.01).winner) == (None, "b")
    assert after(1).reason.endswith(f"more users, or {np.ceil((growth - 1) * 7):.0f} days at this rate.")


def test_evidence_is_needed_and_days_are_not():
    assert judge(experiment(**EVEN), "clicks", {"a": clickers(50, 0), "b": clickers(50, 0.9)}, 1).winner == "b"
    assert verdict(a=sample([1, 1, 1]), b=sample([9, 9, 9])).winner is None
    assert verdict(a=clickers(10**6, 0.5), b=clickers(10**6, 0.501)).state == "tied"


def test_a_large_lift_over_a_small_holdout_has_a_useful_interval():
    lift = verdict({"a": 4, "b": 1}, a=clickers(800, 0.6), b=clickers(200, 0.15)).lift
    assert 1 < lift.low < lift.value == pytest.approx(3) and lift.high < 9


def test_one_big_spender_in_a_small_variant_wins_nothing():
    assert verdict({"a": 99, "b": 1}, a=clickers(9_900, 0.1), b=sample([10_000] + [0] * 99)).winner is None


@given(st.lists(st.lists(st.sampled_from([-3, 0, 0, 1, 2.5, 1e9]), max_size=40), min_size=2, max_size=4))
def test_any_counts_give_one_sentence_that_agrees_with_the_interval(totals):
    found = verdict(**{f"v{number}": sample(each) for number, each in enumerate(totals)})
    assert found.reason.endswith(".") and ". " not in found.reason and "nan" not in found.reason
    if found.lift:
        assert (found.lift.low > 1e-9) == (found.state == "won")
