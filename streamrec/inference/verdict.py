"""What an experiment has shown so far, in one sentence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from streamrec.inference.estimates import LEVEL, Estimate, Sample
from streamrec.inference.sequential import Comparison, split_is_off
from streamrec.settings.experiments import REVENUE, Experiment

CLICKS, POSITIVE = "clicks", "positive events"  # the default goals
NEGLIGIBLE = 0.02  # a lift that is not worth waiting for
_YEAR = 365 * 86_400


@dataclass(frozen=True)
class Verdict:
    experiment: str
    slot: str
    goal: str  # what is compared, per user
    state: Literal["waiting", "won", "tied", "mismatch"]
    reason: str
    winner: str | None = None
    leader: str | None = None
    rival: str | None = None  # the best variant that the leader has yet to beat, or else the second best
    lift: Estimate | None = None  # of the leader over the rival; the interval holds however often it is read
    seconds_to_wait: float | None = None


def judge(experiment: Experiment, goal: str, samples: Mapping[str, Sample], age_seconds: float) -> Verdict:
    """`samples` has each variant's totals of `goal` since the start. A variant with a share of 0 takes no part."""
    verdict = partial(Verdict, experiment.name, experiment.slot, goal)
    shares = {name: share for name, share in zip(experiment.variants, experiment.shares, strict=True) if share}
    users = {name: samples[name].users for name in shares}
    if len(shares) < 2:
        return verdict("waiting", f"Nothing is compared, since shares gives every user to {min(shares)}.")
    if split_is_off(list(users.values()), list(shares.values())):
        return verdict("mismatch", _mismatch(users, shares))
    if empty := [name for name, count in users.items() if not count]:
        return verdict("waiting", f"No winner yet: wait until {_listed(empty)} {_has(empty)} users.")
    leader, *others = sorted(shares, key=lambda name: -samples[name].mean)
    if samples[leader].sum <= 0 or samples[others[-1]].sum < 0:
        source = ", which needs purchases of items with a price" * (goal == REVENUE)
        return verdict("waiting", f"No winner yet: wait until there {'is' if source else 'are'} {goal}{source}.")

    alpha = (1 - LEVEL) / math.comb(len(shares), 2)  # shared among all pairs, any of which might have been named
    against = {name: Comparison(samples[leader], samples[name], alpha) for name in others}
    beaten = [name for name in others if against[name].is_ahead]
    rival = next((name for name in others if name not in beaten), others[0])
    lift = against[rival].lift
    verdict, lead = partial(verdict, leader=leader, rival=rival, lift=lift), _lead(goal, rival, lift)
    if beaten == others:
        return verdict("won", f"{leader} wins, with {lead}{', the next best' * (len(others) > 1)}.", leader)
    besides = f", and it beats {_listed(beaten)}" if beaten else ""
    if lift and lift.low is not None and lift.high is not None and max(-lift.low, lift.high) < NEGLIGIBLE:
        close = f"{leader} is within {NEGLIGIBLE:.0%} of {rival} in {goal} per user"
        return verdict("tied", f"No winner, and no need to wait: {close}{besides}.")
    more = against[rival].growth_needed(NEGLIGIBLE) - 1
    size = f"a lead of {NEGLIGIBLE:.0%}" if lift and lift.value < NEGLIGIBLE else "a lead of this size"
    wait = f"about {_rounded(more * sum(users.values())):,} more users, or {_duration(more * age_seconds)} at this rate"
    reason = f"No winner yet: {leader} has {lead}{besides}; to settle {size}, wait for {wait}."
    return verdict("waiting", reason, seconds_to_wait=more * age_seconds)


def _lead(goal: str, rival: str, lift: Estimate | None) -> str:
    if lift is None:
        return f"{goal} against none for {rival}"
    low = f"{lift.low:+,.1%}"
    bounds = f"at least {low}" if lift.high is None else f"{low} to {lift.high:+,.1%}"
    if lift.low == -1 and lift.high is None:
        bounds = "too few to give a range"
    return f"{lift.value:,.1%} more {goal} per user than {rival} ({bounds})"


def _mismatch(users: Mapping[str, int], shares: Mapping[str, float]) -> str:
    total = sum(users.values())
    fewest = min(users, key=lambda name: (users[name] - total * shares[name]) / math.sqrt(shares[name]))
    return (
        f"No verdict, because the split does not match shares: {fewest} has {users[fewest] / total:.1%} of "
        f"{total:,} users and should have {shares[fewest]:.1%}, so look for lost or mislabelled events and impressions."
    )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _has(names: list[str]) -> str:
    return "has" if len(names) == 1 else "have"


def _rounded(number: float) -> int:
    """Up, to two digits."""
    step = 10 ** max(len(str(math.ceil(number))) - 2, 1)
    return max(math.ceil(number / step), 1) * step


def _duration(seconds: float) -> str:
    if seconds > _YEAR:
        return "over a year"
    unit, size = next(((u, s) for u, s in [("day", 86_400), ("hour", 3_600)] if seconds > s), ("minute", 60))
    count = max(math.ceil(seconds / size), 1)
    return f"{count} {unit}{'s' * (count > 1)}"
