"""Cutting a log into baskets: the items that one user liked in one visit."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.history.histories import Events

MOST_EVENTS = 5_000_000  # about; the newest
MOST_ITEMS = 50  # in a basket. A longer visit is cut up, since its pairs grow with the square of its length
_SAMPLED_TIMES = 100_000


class Baskets(NamedTuple):
    """Each has at least two distinct items. They are in order of user."""

    items: csr_array  # (baskets, item keys): 1 where the basket holds the item
    user: NDArray[np.int32]

    @classmethod
    def of(cls, events: Events, gap: int) -> Self:
        """From events in any order. A visit ends when its user likes nothing for `gap` µs."""
        likes = _newest_likes(events)
        columns = pl.DataFrame({"user": events.user[likes], "item": events.item[likes], "time": events.time[likes]})
        # Items of one moment are shuffled, so that the parts of a large order do not follow their keys.
        shuffled = pl.struct("user", "item").hash()
        user, item, time = (column.to_numpy(writable=True) for column in columns.sort("user", "time", shuffled))
        opens = np.ones(len(user), np.bool_)
        opens[1:] = (np.diff(user) != 0) | (np.diff(time) > gap)
        visits = np.flatnonzero(opens)
        places = np.arange(len(user)) - np.repeat(visits, np.diff(visits, append=len(user)))
        starts = np.flatnonzero(places % MOST_ITEMS == 0)
        shape = len(starts), int(item.max(initial=0)) + 1
        items = csr_array((np.ones(len(item), np.float32), item, np.append(starts, len(item)).astype("i4")), shape)
        items.sum_duplicates()
        items.data[:] = 1
        several = np.flatnonzero(np.diff(items.indptr) > 1)
        return cls(items[several], user[starts[several]])

    def random_pairs(self, most: int) -> NDArray[np.int32]:
        """(pairs, 2): item keys of about `most` pairs at most, in order of user. Each is from one basket."""
        random, starts = np.random.default_rng(0), self.items.indptr
        sizes = np.diff(starts).astype(np.int64)
        pairs = sizes * (sizes - 1) / 2
        basket = np.repeat(np.arange(len(sizes)), random.poisson(pairs * most / max(pairs.sum(), most)))
        first = random.integers(sizes[basket])
        second = (first + random.integers(1, sizes[basket])) % sizes[basket]
        return self.items.indices[np.column_stack([first, second]) + starts[basket, None]].astype(np.int32)


def _newest_likes(events: Events) -> NDArray[np.intp]:
    liked = events.strength > 0
    if len(liked) > MOST_EVENTS:
        times = events.time[:: 1 + len(liked) // _SAMPLED_TIMES]
        liked &= events.time >= np.quantile(times, 1 - MOST_EVENTS / len(liked), method="lower")
    return np.flatnonzero(liked)[-2 * MOST_EVENTS :]  # in case most of them share one time
