"""Simulated shoppers who come back on later days, and an operator who reads the verdict each day."""

import numpy as np

from streamrec.inference.estimates import Sample
from streamrec.inference.verdict import judge
from streamrec.settings import Settings


def experiment(**shares):
    table = {"variants": {name: {} for name in shares}, "shares": shares}
    return Settings.model_validate({"experiments": {"test": table}}).experiment("default")


def sample(totals):
    return Sample(len(totals), float(np.sum(totals)), float(np.square(totals, dtype=float).sum()))


def verdicts(seed, shares, users, days, goal, lift=0.0, lost=0.0):
    """One for each day. The variant `b` has `lift` more of the goal, and `lost` of its users are never counted.

    Activity is log-normal, so the busiest tenth make two fifths of all visits. So are each user's budget and each
    order's value. A user counts from their first visit. Half of all visits have a click, and a fifth an order.
    """
    rng, running = np.random.default_rng(seed), experiment(**shares)
    variant = rng.choice(len(shares), users, p=running.shares)
    treated = variant == running.variants.index("b")
    who = np.repeat(np.arange(users), rng.poisson(days * rng.lognormal(-2, 1, users)))
    who = who[~(treated & (rng.random(users) < lost))[who]]
    who = rng.permutation(who)
    gains = (rng.random(len(who)) < {"clicks": 0.5, "revenue": 0.2}[goal] * (1 + lift * treated[who])).astype(float)
    if goal == "revenue":
        gains *= rng.lognormal(0, 0.5, users)[who] * rng.lognormal(3, 1, len(who))
    totals, seen = np.zeros(users), np.zeros(users, bool)
    for day, (visitors, gained) in enumerate(
        zip(np.array_split(who, days), np.array_split(gains, days), strict=True), 1
    ):
        np.add.at(totals, visitors, gained)
        seen[visitors] = True
        sums = (np.bincount(variant, weights, len(shares)).tolist() for weights in (seen, totals, totals**2))
        samples = [Sample(int(count), total, squares) for count, total, squares in zip(*sums, strict=True)]
        yield judge(running, goal, dict(zip(running.variants, samples, strict=True)), day * 86_400)


def first_wins(runs, *arguments, **options):
    """For each run, the day and name of the first winner, or None."""
    days = (enumerate(verdicts(seed, *arguments, **options), 1) for seed in range(runs))
    return [next(((day, verdict.winner) for day, verdict in run if verdict.winner), None) for run in days]
