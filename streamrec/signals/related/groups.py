"""The lift between groups of items, such as categories. It stands in where two items' own counts are too few."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streamrec.arrays.ragged import Ragged
from streamrec.catalog.attributes import Attribute
from streamrec.signals.related.pairs import Pairs

_PRIOR = 20.0  # expected pairs, at a lift of 1, that are added to each two groups
_NEARLY = 0.8
_PARTNER_GROUPS, _MOST_MEMBERS, _ROUNDS = 10, 200, 50


@dataclass(frozen=True, eq=False)
class Groups:
    """Items grouped by the values of one attribute. An item with several values is in the group of its commonest."""

    group: NDArray[np.int32]  # by item key. The last stands for later keys; it and the last group are for no value
    counts: csr_array  # (groups, groups): the sampled pairs between different groups
    scale: NDArray[np.float64]  # by group. Popularity explains a count of the product of two
    within: NDArray[np.float64]  # by group, the lift between two of its own items
    members: Ragged  # each group's most popular item keys

    @classmethod
    def best(cls, pairs: Pairs, columns: Iterable[Attribute]) -> Self | None:
        """By the attribute whose lifts, from half the sample, best predict the other half. None if none does.

        Of those that do about as well, the one with the fewest values is taken.
        """
        gains = [(_gain(group, pairs.sample), group) for group in map(_group_of, columns)]
        enough = _NEARLY * max((gain for gain, _ in gains), default=0)
        best = min((group for gain, group in gains if gain >= enough), key=lambda group: group[-1], default=None)
        if best is None or enough <= 0:
            return None
        popular = np.argsort(-pairs.share, kind="stable")[: np.count_nonzero(pairs.share)].astype(np.int32)
        theirs = best.take(popular, mode="clip")
        members = Ragged.from_lengths(
            np.bincount(theirs, minlength=best[-1] + 1), popular[np.argsort(theirs, kind="stable")]
        )
        return cls(best, *_counted(best, pairs.sample), _within(best, pairs.sample), members)

    def lifts(self, item: int, others: NDArray[np.int32]) -> NDArray[np.float64]:
        """Between the item's group and each other item's. It is 1 for an item in none."""
        own, theirs = int(self.group.take(item, mode="clip")), self.group.take(others, mode="clip")
        (groups, counts), row = self._row(own), np.zeros(len(self.scale))
        row[groups] = counts
        return np.where(theirs == own, self.within[own], _lift(row[theirs], self.scale[own] * self.scale[theirs]))

    def places(self, others: NDArray[np.int32], scores: NDArray) -> NDArray[np.intp]:
        """For each of the others, how many of its group score higher. It is 0 for an item in none."""
        theirs = self.group.take(others, mode="clip")
        order, places = np.lexsort((-scores, theirs)), np.empty(len(others), np.intp)
        places[order] = np.arange(len(order)) - np.searchsorted(theirs[order], theirs[order])
        return places * (theirs != self.group[-1])

    def partners_of(self, item: int) -> list[NDArray[np.int32]]:
        """The members of the item's group, and of each that goes best with it, the most popular first."""
        groups, counts = self._row(own := int(self.group.take(item, mode="clip")))
        expected = self.scale[own] * self.scale[groups]
        best = np.argsort((expected - counts) / np.sqrt(expected + _PRIOR))[:_PARTNER_GROUPS]
        return [self.members.row(group)[:_MOST_MEMBERS] for group in (own, *groups[best]) if group != self.group[-1]]

    def _row(self, group: int) -> tuple[NDArray[np.integer], NDArray[np.float64]]:
        span = slice(*self.counts.indptr[group : group + 2])
        return self.counts.indices[span], self.counts.data[span]


def _group_of(column: Attribute) -> NDArray[np.int32]:
    sizes = np.bincount(column.codes)
    firsts = np.flatnonzero(np.diff(column.keys, prepend=-1))
    group = np.full(column.keys[-1] + 2, len(sizes), np.int32)
    group[column.keys[firsts]] = np.maximum.reduceat(sizes[column.codes] << 32 | column.codes, firsts) & 0xFFFFFFFF
    return group


def _across(group: NDArray[np.int32], sample: NDArray[np.int32]) -> NDArray[np.int32]:
    """The groups of the pairs whose items are in two different ones."""
    groups = group.take(sample, mode="clip")
    return groups[(groups[:, 0] != groups[:, 1]) & (groups != group[-1]).all(axis=1)]


def _counted(group: NDArray[np.int32], sample: NDArray[np.int32]) -> tuple[csr_array, NDArray[np.float64]]:
    across, size = _across(group, sample), int(group[-1]) + 1
    counts = csr_array((np.ones(across.size), (across.ravel(), across[:, ::-1].ravel())), (size, size))
    # No group is paired with itself, so the scales that give each group its total are found by iteration.
    totals = counts.sum(axis=1)
    scale = totals / np.sqrt(max(across.size, 1))
    for _ in range(_ROUNDS):
        scale = np.sqrt(scale * totals / np.maximum(scale.sum() - scale, 1e-9))
    return counts, scale


def _within(group: NDArray[np.int32], sample: NDArray[np.int32]) -> NDArray[np.float64]:
    """Each group's lift with itself, drawn toward that of all groups."""
    groups, size = group.take(sample, mode="clip"), int(group[-1]) + 1
    counts = np.bincount(groups[groups[:, 0] == groups[:, 1], 0], minlength=size)[:-1]
    expected = (np.bincount(groups.ravel(), minlength=size)[:-1] / 2) ** 2 / len(sample)
    overall = (counts.sum() + _PRIOR) / (expected.sum() + _PRIOR)
    return np.append(np.add(counts, _PRIOR) / np.add(expected, _PRIOR / overall), 1)


def _gain(group: NDArray[np.int32], sample: NDArray[np.int32]) -> float:
    """The log-likelihood of the sample's second half under the first half's lifts, over that under none."""
    first, second = np.array_split(sample, 2)  # of different users, so that habits predict nothing
    (counts, scale), (one, other) = _counted(group, first), _across(group, second).T
    return float(np.log(_lift(counts[one, other], scale[one] * scale[other])).sum()) if len(one) else 0.0


def _lift(counts: NDArray, expected: NDArray) -> NDArray[np.float64]:
    return (counts + _PRIOR) / (expected + _PRIOR)
