"""Item kNN: an item scores the sum of its similarities to the user's likes, weighted by their recency."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.evaluation.methods.likes import Likes
from streamrec.evaluation.methods.query import Query, lists_by_sums
from streamrec.evaluation.methods.sums import Spans, greatest_sums
from streamrec.history.entry import LIKE
from streamrec.history.recency import Recency


class Similarity(NamedTuple):
    """Of b to a: c / ((n(a) + shrinkage)^(1 − rarity) · (n(b) + shrinkage)^rarity).

    n counts the sessions that hold an item. Each that holds both adds its length^−`length_power` to c.
    """

    by_user: float = 0  # 1 takes all of a user's likes as one session, and 0 each visit
    rarity: float = 0.5  # which gives the cosine
    neighbours: float = 100  # kept for each a
    shrinkage: float = 10
    length_power: float = 0.5
    itself: float = 0  # 1 lets a be its own neighbour, which counts only where it may be repeated


class ItemKnn:
    """The similarities that the likes before a time give. An item's neighbours are found when first needed."""

    def __init__(self, likes: Likes, before: int, similarity: Similarity) -> None:
        self._sessions, self._similarity = likes.users if similarity.by_user else likes.visits, similarity
        self._holders, self._lengths = self._sessions.before(likes.place_of(before))
        counts = np.maximum(self._holders.lengths + similarity.shrinkage, 1).astype(np.float32)
        self._own_scale, self._scale = counts ** (similarity.rarity - 1), counts**-similarity.rarity

        # Rows are added in the order of need, so that memory is taken only for those.
        room = np.count_nonzero(self._holders.lengths) * int(similarity.neighbours)
        self._items, self._values, self._filled = np.empty(room, np.int32), np.empty(room, np.float32), 0
        self._firsts, self._stops = np.where(self._holders.lengths, -1, 0), np.zeros(likes.keys, np.int64)

    def lists(self, query: Query, recency: Recency) -> NDArray[np.int32]:
        entries, weights = query.histories.entries, recency.weights(query.histories)
        weights = (entries["opinion"] == LIKE) * (np.float32(1) if weights is None else weights)
        counted = np.flatnonzero(weights)
        liked = entries["item"][counted]
        if len(missing := np.unique(liked[self._firsts[liked] < 0])):
            self._add_rows(missing)
        starts, table = np.searchsorted(counted, query.histories.starts), (self._items, self._values)
        spans = Spans(starts, self._firsts[liked], self._stops[liked], weights[counted], *table)
        return lists_by_sums(query, spans, np.ones(len(self._scale), np.float32))

    def _add_rows(self, keys: NDArray[np.int32]) -> None:
        sessions, holders, width = self._sessions, self._holders.take(keys), int(self._similarity.neighbours)
        firsts, lengths = sessions.starts[holders.entries], self._lengths[holders.entries]
        weights = lengths.astype(np.float32) ** -self._similarity.length_power
        spans = Spans(holders.starts, firsts, firsts + lengths, weights, sessions.items, sessions.ones)
        excluded = Ragged(np.arange(len(keys) + 1), keys).cleared(np.full(len(keys), bool(self._similarity.itself)))
        items, values = greatest_sums(spans, self._scale, width, excluded)

        found = items >= 0
        counts, first = np.count_nonzero(found, axis=1), self._filled
        self._filled += int(counts.sum())
        self._items[first : self._filled] = items[found]
        self._values[first : self._filled] = (values * self._own_scale[keys, None])[found]
        self._stops[keys] = first + np.cumsum(counts)
        self._firsts[keys] = self._stops[keys] - counts
