"""The signals `followers` and `predecessors`: how often an item was liked soon after, or before, each latest like."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.observations import LOOKBACK
from streamrec.signals.protocol import Batch, Candidates, Column, Proposals, Signal
from streamrec.signals.snapshot import HalfLives
from streamrec.signals.transitions.counts import KEPT, Shape, TransitionCounts, Transitions

FOLLOWERS = "followers"

# For each of a user's latest likes: its weight, and how many of its followers count.
_STEP_WEIGHTS = (0.5 * np.arange(1, LOOKBACK + 1) ** -1.5).astype(np.float32)
_STEP_FOLLOWERS = np.array([KEPT, 30, 20, 15, 10, 10, 5, 5, 5, 5])


class Followers(Signal):
    # With no weight at all, users whom only followers place would get the trending list in place of the blend.
    name, columns = FOLLOWERS, (Column(FOLLOWERS, weight=1.0, softness=0.02, least_weight=0.001),)
    steps = LOOKBACK  # of the user's latest likes

    def counter(self, half_lives: HalfLives) -> TransitionCounts:
        return TransitionCounts(half_lives.slow)

    def candidates(self, batch: Batch) -> Proposals | None:
        return self._followers_of(batch.latest, batch)

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return candidates.votes[None]

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        terms, latest = Signal.explain(self, batch, items), batch.latest[0]
        for liked in latest[latest >= 0]:
            if own := self._followers_of(np.where(latest == liked, latest, -1)[None], batch):
                entry = np.searchsorted(batch.histories.row(0)["item"], liked)
                terms[:, entry] = (own.items == items[:, None]) @ own.votes
        return terms

    def _followers_of(self, latest: NDArray[np.int32], batch: Batch) -> Proposals | None:
        if self.name not in batch.trend.counted:
            return None
        starts, items, votes = _propose(
            latest[:, : self.steps].copy(), batch.trend.shared, *Transitions(**batch.trend.counted[self.name])
        )
        return Proposals(starts[:-1], starts[1:], items, len(items), votes)


class Predecessors(Followers):
    """The same backwards, since an album on shuffle or a search for a gift runs either way."""

    name, columns, steps = "predecessors", (Column("predecessors", softness=0.02),), 3

    def counter(self, half_lives: HalfLives) -> TransitionCounts:
        return TransitionCounts(half_lives.slow, Shape(lookback=4, buckets=4, kept=20, backward=True))


@kernel
def _propose(
    latest: NDArray, shared: NDArray, row_starts: NDArray, followers: NDArray, shares: NDArray, support: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """An item that only one user likes is left out, or they could put it after any item they chose."""
    starts, room = np.zeros(len(latest) + 1, np.int64), len(latest) * _STEP_FOLLOWERS.sum()
    items, votes = np.empty(room, np.int32), np.empty(room, np.float32)
    filled = np.uint64(0)
    for user in range(len(latest)):
        for step, liked in enumerate(latest[user]):
            if 0 <= liked < len(support):
                weight, first = _STEP_WEIGHTS[step] * support[liked], row_starts[liked]
                for at in range(np.uint64(first), np.uint64(min(row_starts[liked + 1], first + _STEP_FOLLOWERS[step]))):
                    items[filled], votes[filled] = followers[at], weight * shares[at]
                    filled += np.uint64(shared[np.uint32(followers[at])])
        starts[user + 1] = filled
    return starts, items[:filled], votes[:filled]
