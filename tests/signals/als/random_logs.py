"""Seeded histories for the tests of the model's core."""

import numpy as np

from streamrec.history.histories import Events, Histories
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.params import AlsParams


def histories_of(users, items, strengths=1000, rows=None):
    users, items, strengths = (np.array(each) for each in np.broadcast_arrays(users, items, strengths))
    events = Events.untyped(
        users.astype(np.int32), items.astype(np.int32), strengths.astype(np.int64), np.arange(len(users))
    )
    return Histories.of(events, users.max() + 1 if rows is None else rows)


def random_log(users=400, items=150, events=6000, seed=0):
    """Five tastes, skewed popularity, gaps between keys, and some skips and dislikes. Item key 3i has taste i % 5."""
    rng = np.random.default_rng(seed)
    user = rng.integers(users, size=events)
    taste = np.where(rng.random(events) < 0.9, user, rng.integers(5, size=events)) % 5
    item = (rng.random(events) ** 2 * (items // 5)).astype(int) * 5 + taste
    return histories_of(user, 3 * item, rng.choice([1000, 5000, 0, -5000], events, p=[0.8, 0.1, 0.05, 0.05]), users)


def random_factors(items, als_params=AlsParams(16), seed=0):  # noqa: B008
    """Norms and spectrum spread out, as in a fitted model. Item i has key 3i."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(items, als_params.factors)) * rng.lognormal(-2, 1, (items, 1))
    return Factors.of(als_params, 3 * np.arange(items), matrix / np.arange(1, als_params.factors + 1) ** 0.5)
