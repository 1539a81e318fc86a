"""What each retrain learns for `together`: the pairs of items that share baskets more often than chance would have."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import allowed_cores, in_chunks, kernel
from streamrec.signals.related.baskets import Baskets

PAIRS = "pairs"  # their name in `Model.fitted`
_MOST_PARTNERS, _MOST_PAIRS = 64, 4_000_000  # for one item, and for all
_SAMPLED_PAIRS = 500_000


class Pairs(NamedTuple):
    """Item a's best partners are `partners[starts[a]:starts[a + 1]]`. Other arrays are by item key, but for `sample`.

    By chance, b would have a count of `exposure[a] * share[b]` with a. A user's n baskets with a count 1/√n each, so
    that one household's habit is not taken for everyone's.
    """

    starts: NDArray[np.int64]
    partners: NDArray[np.int32]
    counts: NDArray[np.float32]  # for each of `partners`, the baskets that hold both
    exposure: NDArray[np.float32]  # the other items in the item's baskets
    share: NDArray[np.float32]  # of all places beside another item, those that the item takes
    sample: NDArray[np.int32]  # (pairs, 2): drawn from all baskets, so that any catalogue's groups can be counted

    @classmethod
    def of(cls, baskets: Baskets) -> Self:
        matrix, by_item = baskets.items, baskets.items.tocsc()
        keys, beside = matrix.shape[1], by_item.T @ (np.diff(matrix.indptr) - 1.0)
        share, exposure = (beside / np.maximum(beside.sum() - beside, 1)).astype(np.float32), np.zeros(keys, np.float32)
        held_in = np.diff(by_item.indptr)
        room = np.minimum(np.ceil(held_in * (_MOST_PAIRS / max(matrix.nnz, 1))), _MOST_PARTNERS) * (held_in > 1)
        starts = np.concatenate([[0], np.cumsum(room, dtype=np.int64)])
        partners, counts = np.full(starts[-1], -1, np.int32), np.zeros(starts[-1], np.float32)
        given = matrix.indptr, matrix.indices, by_item.indptr, by_item.indices, baskets.user, share, starts

        def work(first: int, last: int) -> None:
            _count(first, last, *given, partners, counts, exposure)

        in_chunks(work, keys, 1 + max(keys // (8 * allowed_cores()), 1_000))
        kept = np.flatnonzero(partners >= 0)
        sample = baskets.random_pairs(_SAMPLED_PAIRS)
        return cls(np.searchsorted(kept, starts), partners[kept], counts[kept], exposure, share, sample)

    def partners_of(self, item: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Their keys, rising, and their counts."""
        span = slice(*self.starts.take([item, item + 1], mode="clip"))
        return self.partners[span], self.counts[span]

    def observed(self, item: int, others: NDArray[np.int32]) -> NDArray[np.float32]:
        """The count of each of the others with the item, or 0 if it is not one of its partners."""
        partners, counts = self.partners_of(item)
        return np.append(counts, np.float32(0))[np.searchsorted(partners, others)] * np.isin(others, partners)

    def expected(self, item: int, others: NDArray[np.int32]) -> NDArray[np.float32]:
        """The counts that popularity and the sizes of the item's baskets explain."""
        exposure = self.exposure[item] if item < len(self.exposure) else np.float32(0)
        return exposure * self.share.take(others, mode="clip") * (others < len(self.share))


@kernel
def _count(
    first: int,
    last: int,
    basket_starts: NDArray,
    items: NDArray,
    item_starts: NDArray,
    baskets: NDArray,
    user: NDArray,
    share: NDArray,
    starts: NDArray,
    partners: NDArray,
    counts: NDArray,
    exposure: NDArray,
) -> None:
    """Fill in these items' rows. A partner needs two users, or one could put any item beside any other."""
    sums, first_user = np.zeros(len(share), np.float32), np.empty(len(share), np.int32)
    shared, found = np.zeros(len(share), np.bool_), np.empty(len(share), np.int32)
    for item in range(first, last):
        own, length, run_end, weight = baskets[item_starts[item] : item_starts[item + 1]], 0, 0, 1.0
        for at, basket in enumerate(own):
            if at == run_end:
                while run_end < len(own) and user[own[run_end]] == user[basket]:
                    run_end += 1
                weight = 1 / np.sqrt(run_end - at)
            exposure[item] += weight * (basket_starts[basket + 1] - basket_starts[basket] - 1)
            for other in items[basket_starts[basket] : basket_starts[basket + 1]]:
                if sums[other] == 0:
                    found[length], first_user[other] = other, user[basket]
                    length += 1
                sums[other] += weight
                shared[other] = first_user[other] != user[basket]
        shared[item], met = False, found[:length]
        kept, room = met[shared[met]], starts[item + 1] - starts[item]
        if len(kept) > room:
            expected = exposure[item] * share[kept]
            kept = kept[np.argsort((expected - sums[kept]) / np.sqrt(expected + 1))[:room]]
        for place, partner in enumerate(np.sort(kept), starts[item]):
            partners[place], counts[place] = partner, sums[partner]
        sums[met] = 0
