"""Exact top-k by inner product, without scoring most of the catalogue.

Items are sorted by falling norm and cut into tiles. Users are scored against one tile after another, and a user leaves
once ‖x‖·‖y‖ cannot beat their k-th score.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba import config
from numba.core.codegen import get_host_cpu_features
from numpy.typing import NDArray

from streamrec.arrays.jit import in_chunks, kernel, read_only
from streamrec.arrays.simd import above, as_rows, load, lowest_bit, store, zero, zero_rows
from streamrec.history.histories import Histories
from streamrec.signals.als.interactions import positions_of

# What numba compiles for and keys its cache by, so that a cached kernel has the same tile as this process.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Items in a tile: as many as let four users' scores stay in registers.
_TILE = 64 if "+avx512f" in _FEATURES else 16
_USERS_PER_TASK = 256
_NOTHING = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Scan:
    """The item matrix, laid out for the scan."""

    keys: NDArray[np.int32]  # by position, which is by falling norm
    position_of_key: NDArray[np.int32]
    tiles: NDArray[np.void]  # row t·d + j holds coordinate j of tile t's items
    norms: NDArray[np.float64]  # the greatest in each tile, with room for rounding

    @classmethod
    def of(cls, keys: NDArray[np.int32], items: NDArray[np.float32], scale: NDArray[np.float32]) -> Self:
        """A scan of `items / scale`. Columns past the end of `scale` are padding."""
        used = items[:, : len(scale)]
        norms = np.sqrt(np.einsum("ij,ij,j->i", used, used, 1 / scale.astype(np.float64) ** 2))
        order = np.argsort(-norms, kind="stable")
        tiles = zero_rows(-(-len(keys) // _TILE) * len(scale), _TILE)
        _fill_tiles(read_only(items), read_only(scale), order, tiles)
        return cls(keys[order], positions_of(keys[order]), as_rows(tiles), norms[order[::_TILE]] * 1.0001)

    def top(
        self, users: NDArray[np.float32], k: int, exclude: Histories, unavailable: NDArray[np.bool_]
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """As `Factors.top`, for `users` of (users, d) already multiplied by the scale."""
        keys, scores = np.full((len(users), k), -1, np.int32), np.zeros((len(users), k), np.float32)
        catalogue = self.keys, self.position_of_key, self.tiles, self.norms, read_only(unavailable, np.bool_)
        users, starts, entries = read_only(users), *exclude.arrays

        def work(start: int, stop: int) -> None:
            best = _best(*catalogue, users[start:stop], starts[start : stop + 1], entries, min(k, len(self.keys)))
            best.sort()
            _unpack(best, self.keys, keys[start:stop], scores[start:stop])

        if k and len(self.keys):
            in_chunks(work, len(users), _USERS_PER_TASK)
        return keys, scores


@kernel
def _fill_tiles(items: NDArray, scale: NDArray, order: NDArray, tiles: NDArray) -> None:
    for position, item in enumerate(order):
        for j in range(len(scale)):
            tiles[position // _TILE * len(scale) + j, position % _TILE] = items[item, j] / scale[j]


# A candidate is one int64, with its score above its position, such that the best is the least and none are equal.


@kernel
def _pack(score: float, position: int) -> np.int64:
    bits = np.int64(np.float32(score).view(np.int32))
    return ~(bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | position


@kernel
def _score_of(candidate: int) -> np.float32:
    bits = ~(candidate >> 32)
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@kernel
def _unpack(best: NDArray, key_at: NDArray, keys: NDArray, scores: NDArray) -> None:
    for user in range(len(best)):
        for place in range(best.shape[1]):
            if best[user, place] != _NOTHING:
                keys[user, place] = key_at[best[user, place] & 0xFFFFFFFF]
                scores[user, place] = _score_of(best[user, place])


@kernel
def _select(pool: NDArray, user: int, count: int, k: int) -> float:
    """Move the user's k best candidates to the front, and return the k-th score: quickselect without branches."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        pivot = pool[user, middle]
        pool[user, middle] = pool[user, high]
        split = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high)):
            candidate = pool[user, at]
            pool[user, at] = pool[user, split]
            pool[user, split] = candidate
            split += np.uint64(candidate < pivot)
        place = int(np.int64(split))
        pool[user, high] = pool[user, place]
        pool[user, place] = pivot
        low, high = (place + 1 if place <= k - 1 else low), (place - 1 if place >= k - 1 else high)
    return _score_of(pool[user, k - 1])


@kernel
def _exclusions(position_of_key: NDArray, starts: NDArray, entries: NDArray, tiles: int) -> tuple[NDArray, NDArray]:
    """A linked list for each tile: its first link, and rows of (next link, user, place in the tile)."""
    heads, links = np.zeros(tiles, np.int32), np.empty((starts[-1] - starts[0] + 1, 3), np.int32)
    link = 0
    for user in range(len(starts) - 1):
        for at in range(starts[user], starts[user + 1]):
            key = entries[at]["item"]
            if 0 <= key < len(position_of_key) and position_of_key[key] >= 0:
                tile, place = divmod(position_of_key[key], _TILE)
                link += 1
                links[link, 0], links[link, 1], links[link, 2] = heads[tile], user, place
                heads[tile] = link
    return heads, links


@kernel
def _best(
    key_at: NDArray,
    position_of_key: NDArray,
    tiles: NDArray,
    norms: NDArray,
    unavailable: NDArray,
    users: NDArray,
    starts: NDArray,
    entries: NDArray,
    k: int,
) -> NDArray:
    """Each user's k best candidates, in no order. They gather in a pool, which is cut back to k when it fills."""
    count, width = users.shape
    room = 2 * k + 8
    pool, pooled = np.empty((count, room + _TILE), np.int64), np.zeros(count, np.int64)
    threshold, length = np.empty(count, np.float32), np.zeros(count)
    active, remaining = np.empty(count, np.int64), 0
    for user in range(count):
        for j in range(width):
            length[user] += np.float64(users[user, j]) ** 2
        length[user], threshold[user], active[remaining] = np.sqrt(length[user]), -np.inf, user
        remaining += length[user] > 0
    heads, links = _exclusions(position_of_key, starts, entries, len(norms))
    excluded = np.zeros(count, np.int64)
    group_scores, passed = np.empty(4, tiles.dtype), np.empty(4, np.int64)
    flat_scores = group_scores.view(np.float32)

    for tile in range(len(norms)):
        # A threshold rises only when its pool is cut back, so do that at doubling intervals too.
        review = tile * _TILE >= 4 * k and tile & (tile - 1) == 0
        staying = 0
        for user in active[:remaining]:
            if pooled[user] >= room or (review and pooled[user] > k):
                threshold[user], pooled[user] = _select(pool, user, pooled[user], k), k
            active[staying], excluded[user] = user, 0
            staying += length[user] * norms[tile] >= threshold[user]
        remaining = staying
        if not remaining:
            break

        offered = np.int64(0)
        for place in range(min(_TILE, len(key_at) - tile * _TILE)):
            key = key_at[tile * _TILE + place]
            offered |= np.int64(key >= len(unavailable) or not unavailable[key]) << place
        link = heads[tile]
        while link:
            excluded[links[link, 1]] |= 1 << links[link, 2]
            link = links[link, 0]

        for group in range(0, remaining, 4):
            last = remaining - 1
            u0, u1 = active[group], active[min(group + 1, last)]
            u2, u3 = active[min(group + 2, last)], active[min(group + 3, last)]
            s0: Any = zero(tiles)
            s1 = s2 = s3 = s0
            for j in range(width):
                y = load(tiles, tile * width + j)
                s0, s1 = s0 + users[u0, j] * y, s1 + users[u1, j] * y
                s2, s3 = s2 + users[u2, j] * y, s3 + users[u3, j] * y
            passed[0], passed[1] = above(s0, threshold[u0]), above(s1, threshold[u1])
            passed[2], passed[3] = above(s2, threshold[u2]), above(s3, threshold[u3])
            if not passed[0] | passed[1] | passed[2] | passed[3]:
                continue
            store(group_scores, 0, s0)
            store(group_scores, 1, s1)
            store(group_scores, 2, s2)
            store(group_scores, 3, s3)
            for member in range(min(4, remaining - group)):
                user = active[group + member]
                bits, filled = passed[member] & offered & ~excluded[user], pooled[user]
                while bits:
                    place = lowest_bit(bits)
                    pool[user, filled] = _pack(flat_scores[member * _TILE + place], tile * _TILE + place)
                    bits, filled = bits & (bits - 1), filled + 1
                pooled[user] = filled

    best = np.empty((count, k), np.int64)
    for user in range(count):
        if pooled[user] > k:
            _select(pool, user, pooled[user], k)
        for place in range(k):
            best[user, place] = pool[user, place] if place < pooled[user] else _NOTHING
    return best
