"""Logs whose structure is known."""

import numpy as np

from streamrec.evaluation.families.data import Interactions, Ratings
from streamrec.history.entry import STRENGTH_UNIT
from streamrec.history.histories import Events


def interactions_of(liked):
    user, item = (index.astype(np.int32) for index in np.nonzero(liked))
    events = Events.untyped(user, item, np.full(len(user), STRENGTH_UNIT), np.zeros(len(user), np.int64))
    return Interactions.of(events, *liked.shape)


def ratings_of(values, seen=True, times=0):
    seen = np.broadcast_to(seen, values.shape)
    return Ratings.of(*np.nonzero(seen), values[seen], np.broadcast_to(times, values.shape)[seen], *values.shape)


def low_rank(rng, users, items, rank):
    """Entries of unit variance."""
    return rng.normal(size=(users, rank)) @ rng.normal(size=(rank, items)) / np.sqrt(rank)


def top_mask(scores, count):
    return scores >= np.sort(scores)[:, [-count]]


def rmse(model, ratings):
    return np.sqrt(np.mean((model.predict(ratings.user, ratings.item, ratings.time) - ratings.value) ** 2))
