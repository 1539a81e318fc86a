"""The user's own most frequent items."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.evaluation.methods.likes import Likes
from streamrec.evaluation.methods.query import Query, lists_by_sums
from streamrec.evaluation.methods.sums import Spans
from streamrec.history.entry import SECOND

_MOST_HALVINGS = 90  # float32 has little room below this
_TIE_BREAK = np.float32(1 / 256)


class OwnFrequent(NamedTuple):
    """Counts a user's likes of each item. Each like decays by its own age; if not `decayed`, that only breaks ties."""

    likes: Likes
    half_life: float  # seconds
    decayed: bool

    def lists(self, query: Query) -> NDArray[np.int32]:
        firsts, stops = self.likes.spans(query.users, query.known_before)
        edges, own = np.column_stack([firsts, stops]).ravel(), 2 * np.arange(len(firsts))
        items, times = (Ragged(edges, column).take(own) for column in (self.likes.items, self.likes.times))
        # Ages run to the user's latest like, since any other end gives the same order.
        liking = stops > firsts
        ages = np.repeat(self.likes.times[stops[liking] - 1], times.lengths[liking]) - times.entries
        values = np.exp2(-np.minimum(ages / (self.half_life * SECOND), _MOST_HALVINGS).astype(np.float32))
        values = values if self.decayed else 1 + _TIE_BREAK * values
        rows, starts = np.arange(len(firsts) + 1), items.starts
        spans = Spans(rows, starts[:-1], starts[1:], np.ones(len(firsts), np.float32), items.entries, values)
        return lists_by_sums(query, spans, np.ones(self.likes.keys, np.float32))
