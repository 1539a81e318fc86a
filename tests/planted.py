"""Seeded logs in which the right recommendation is known."""

from dataclasses import replace

import numpy as np

from streamrec.catalog.catalog import NO_CATALOG, Catalog
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import observe
from streamrec.ranking.blend import Blend
from streamrec.ranking.eligibility import Context
from streamrec.ranking.model import Model
from streamrec.ranking.network import HIDDEN, Inputs, Network
from streamrec.ranking.params import RankingParams
from streamrec.ranking.rules import Rules
from streamrec.ranking.stages import Stages
from streamrec.settings.ranking import RankingSettings
from streamrec.settings.slots import Slot
from streamrec.signals.als.ials import AlsParams, train
from streamrec.signals.registry import SIGNALS, TrendCounts, column_names
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, NO_TREND
from streamrec.signals.transitions.counts import Transitions

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3_600 * SECOND, 86_400 * SECOND
START = 1_600_000_000 * SECOND
LIKE, SKIP, DISLIKE = 1000, 0, -5000
ALL = Context()
GENRE = 30  # items


def events(user, item, time, strength=LIKE):
    user, item, strength, time = (np.ravel(column) for column in np.broadcast_arrays(user, item, strength, time))
    return Events.untyped(
        user.astype(np.int32), item.astype(np.int32), strength.astype(np.int64), time.astype(np.int64)
    )


def joined(*logs):
    return Events(*map(np.concatenate, zip(*logs, strict=True)))


def history(items, strength=LIKE, start=START + 10 * DAY):
    """One user who had `items` in that order, a minute apart."""
    return Histories.of(events(0, items, start + MINUTE * np.arange(len(items)), strength), 1)


def visit_times(rng, users, length):
    return START + rng.integers(10 * DAY, size=(users, 1)) + MINUTE * np.arange(length)


def tastes(users=600, genres=8, length=10, seed=0):
    """Each user likes random items of one genre."""
    rng = np.random.default_rng(seed)
    picks = rng.random((users, GENRE)).argsort(axis=1)[:, :length] + GENRE * rng.integers(genres, size=(users, 1))
    return events(np.arange(users)[:, None], picks, visit_times(rng, users, length)), users


def playlists(users=600, items=240, length=10, seed=0):
    """Each user plays consecutive items, from a random one on."""
    rng = np.random.default_rng(seed)
    picks = (rng.integers(items, size=(users, 1)) + np.arange(length)) % items
    return events(np.arange(users)[:, None], picks, visit_times(rng, users, length)), users


def two_ways(users=3000, items=240, length=10, seed=0):
    """Each user plays consecutive items, upwards or downwards, and jumps on now and then."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([1, 1, 1, 8], (users, length)) * rng.choice([1, -1], (users, 1))
    picks = (rng.integers(items, size=(users, 1)) + steps.cumsum(axis=1)) % items
    return events(np.arange(users)[:, None], picks, visit_times(rng, users, length)), users


def headlines(users=1500, length=6, seed=0):
    """An item comes out every half hour, and everyone picks among the newest."""
    rng = np.random.default_rng(seed)
    times = visit_times(rng, users, length)
    picks = (times - START) // (30 * MINUTE) + rng.integers(15, size=times.shape)
    return events(np.arange(users)[:, None], picks, times), users


def noise(users=400, items=100, count=4000, seed=0, strengths=(LIKE,)):
    """Items have nothing to do with users or times, though some are more popular."""
    rng = np.random.default_rng(seed)
    picks, times = (items * rng.random(count) ** 2).astype(int), START + SECOND * rng.integers(864_000, size=count)
    return events(rng.integers(users, size=count), picks, times, rng.choice(strengths, count)), users


def model_of(log, users, **params):
    return Model(train(Histories.of(log, users), AlsParams(factors=8, sweeps=5)), RankingParams(**params))


def only(column):
    """A blend of one column."""
    return Blend.default()._replace(weights=tuple(float(name == column) for name in column_names()))


def catalog_of(attributes):
    return Catalog().with_items(list(attributes.items()))


def with_random_networks(model, catalog=NO_CATALOG, attributes=()):
    """The model with every signal in use, and networks that read all their inputs."""
    blend, rng = Blend.default()._replace(weights=(0.5,) * len(column_names())), np.random.default_rng(0)
    away = blend._replace(weights=(0.4,) * len(column_names()))
    fitted = {"repeats": {"by_item": rng.random((3, 50), np.float32)}}
    model = replace(model, params=replace(model.params, present=blend, away=away, attributes=attributes), fitted=fitted)
    batch, networks = Stages(Histories.empty(0), model, NO_TREND, Rules(Slot(), catalog), ALL).batch, {}
    for kind in "new", "repeats":
        inputs = Inputs.offered([signal for signal in SIGNALS if kind == "repeats" or not signal.needs_repeats], batch)
        items, users = 1 + len(inputs.item_names), 1 + len(inputs.user_names)
        shapes = items, (items, HIDDEN), (users, HIDDEN), HIDDEN, HIDDEN
        weights = (rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes)
        networks[kind] = Network(inputs, *weights, np.array([[0] * users, [8] * users], np.float32))
    return replace(model, networks=networks)


def counts_of(log, users, half_lives=DEFAULT_HALF_LIVES, **options):
    counts = TrendCounts(half_lives, **options)
    counts.add(observe(Histories.empty(users), log))
    return counts


def trend_of(log, users, half_lives=DEFAULT_HALF_LIVES, **options):
    return counts_of(log, users, half_lives, **options).snapshot()


def followers(trend):
    return Transitions(**trend.counted["followers"])


def rules(**settings):
    return Rules(RankingSettings(**settings).slot())
