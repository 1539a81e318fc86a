"""Which items a user may be offered. This module alone decides it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.simd import read_only
from streamrec.history.histories import Histories
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.als.factors import ALL_AVAILABLE
from streamrec.signals.protocol import Candidates, Proposals

_NO_LIMIT = 2**31 - 1


class Eligibility(NamedTuple):
    """A user may be offered any item that is not in their row of `excluded`, and not `unavailable`."""

    excluded: Histories
    unavailable: NDArray[np.bool_]  # by item key; keys past its end are available

    @classmethod
    def of(
        cls, histories: Histories, settings: RankingSettings, unavailable: NDArray[np.bool_] = ALL_AVAILABLE
    ) -> Self:
        """Items that the user has had are excluded or, where repeats are allowed, those that they dislike."""
        if settings.allow_repeats:
            histories = histories.where(histories.entries["opinion"] < 0)
        return cls(histories, read_only(unavailable, np.bool_))

    def gather(self, proposals: Sequence[Proposals], keys: int = _NO_LIMIT, most: int = _NO_LIMIT) -> Candidates:
        """Each user's first `most` distinct eligible proposals with keys under `keys`, in the order proposed.

        `votes` is (proposals, candidates).
        """
        offsets = np.cumsum([0, *(len(each.items) for each in proposals)])
        items, votes = np.concatenate([each.items for each in proposals], dtype="i4"), np.zeros(offsets[-1], "f4")
        for each, offset in zip(proposals, offsets, strict=False):
            votes[offset : offset + len(each.votes)] = each.votes
        spans = np.array([each[:2] for each in proposals], np.int64) + offsets[:-1, None, None]
        limits = np.array([each.most for each in proposals], np.int64)
        room = np.minimum(spans[:, 1] - spans[:, 0], limits[:, None]).sum()
        rows = *self.excluded.arrays, self.unavailable
        places = np.zeros(min(keys, items.max(initial=-1) + 1), np.int32)
        return Candidates(*_gather(*rows, spans, limits, most, items, votes, places, room))


@kernel
def _gather(
    excluded_starts: NDArray,
    excluded: NDArray,
    unavailable: NDArray,
    spans: NDArray,
    limits: NDArray,
    most: int,
    proposed: NDArray,
    votes: NDArray,
    places: NDArray,
    room: int,
) -> tuple[NDArray, NDArray, NDArray]:
    starts, items = np.zeros(len(excluded_starts), np.int64), np.empty(room, np.int32)
    sums, filled = np.zeros((len(spans), room), np.float32), 0
    # places[item] is 1 + its place in `items`, or -1 - user where excluded, so it needs no clearing between users.
    for user in range(len(starts) - 1):
        first, is_excluded = filled, -1 - user
        for entry in excluded[excluded_starts[user] : excluded_starts[user + 1]]:
            if entry["item"] < len(places):
                places[entry["item"]] = is_excluded
        for source in range(len(spans)):
            full = min(filled + limits[source], first + most)
            for at in range(np.uint64(spans[source, 0, user]), np.uint64(spans[source, 1, user])):
                item = np.uint32(proposed[at])  # padding becomes too large a key
                if item >= len(places):
                    continue
                if places[item] > first:
                    sums[source, np.uint32(places[item] - 1)] += votes[at]
                elif filled == full:
                    break
                elif places[item] != is_excluded and not (item < len(unavailable) and unavailable[item]):
                    items[np.uint64(filled)], sums[source, np.uint64(filled)] = item, votes[at]
                    places[item] = filled = filled + 1
        starts[user + 1] = filled
    return starts, items[:filled], sums[:, :filled]
