"""The tasks that Dask workers run. None changes its arguments, which Dask owns."""

from collections.abc import Callable
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.simd import padded, zero_rows
from streamrec.history.histories import Histories
from streamrec.signals.als.basis import serial_blas, transform
from streamrec.signals.als.ials import HalfSweep, run_half_sweep
from streamrec.signals.als.interactions import Interactions, positions_of, rated_keys
from streamrec.signals.als.params import AlsParams

ShardReader = Callable[[int, int], Histories]


class WorkerLost(Exception):
    """A worker has gone, and its shards with it."""


class Shard(NamedTuple):
    """One worker's users, with a stamp that tells this read of them from any other."""

    histories: Histories
    stamp: str


class Solved(NamedTuple):
    """Factors of shape (rows, padded factors), and their Gram matrix."""

    rows: NDArray[np.float32]
    gram: NDArray[np.float64]


def read(read_shard: ShardReader, shard: int, shards: int) -> Shard:
    return Shard(read_shard(shard, shards), uuid4().hex)


def keys_and_stamp(shard: Shard) -> tuple[NDArray[np.int32], str]:
    return rated_keys(shard.histories), shard.stamp


def encode(shard: Shard, stamp: str, keys: NDArray[np.int32], als_params: AlsParams) -> Interactions:
    """Turn a shard into a users-by-items matrix, whose columns are positions in `keys`."""
    # Dask repeats lost tasks by itself, but the log has moved on, and a second reading would not fit the other shards.
    if shard.stamp != stamp:
        raise WorkerLost
    return Interactions.of(shard.histories, positions_of(keys), als_params).without_empty_rows()


def count_entries(by_user: Interactions, items: int) -> tuple[int, NDArray[np.int64]]:
    """The number of users, and of entries for each item."""
    return by_user.rows, np.bincount(by_user.columns, minlength=items)


def _item_range(by_user: Interactions, start: int, stop: int) -> Interactions:
    """The columns from `start` to `stop`, numbered from 0."""
    kept = np.flatnonzero((by_user.columns >= start) & (by_user.columns < stop))
    return Interactions(np.searchsorted(kept, by_user.starts), by_user.columns[kept] - start, by_user.boosts[kept])


def users_of(by_user: Interactions, start: int, stop: int) -> NDArray[np.int32]:
    """The users with an entry for items `start` to `stop`: the only ones whose factors those items need."""
    return np.flatnonzero(np.diff(_item_range(by_user, start, stop).starts)).astype(np.int32)


def item_block(by_user: Interactions, start: int, stop: int) -> Interactions:
    """The entries for items `start` to `stop`, with one row for each of `users_of`."""
    return _item_range(by_user, start, stop).without_empty_rows()


def join_blocks(blocks: list[Interactions], items: int) -> Interactions:
    """Stack the blocks and transpose them: one row for each item, with users numbered in the blocks' order."""
    starts = np.cumsum(np.concatenate([[0], *(np.diff(each.starts) for each in blocks)]))
    columns, boosts = [each.columns for each in blocks], [each.boosts for each in blocks]
    return Interactions(starts, np.concatenate(columns), np.concatenate(boosts)).transposed(items)


def solve_users(half: HalfSweep, by_user: Interactions, items: NDArray[np.float32], before: NDArray | None) -> Solved:
    """Improve one shard's user factors, starting from `before`."""
    users = zero_rows(by_user.rows, items.shape[1]) if before is None else padded(before)
    with serial_blas():
        return Solved(users, run_half_sweep(half, by_user, padded(items), users))


def in_basis(half: HalfSweep, solved: Solved) -> NDArray[np.float32]:
    """A copy of the user factors, in the basis of the next half-sweep."""
    users = padded(solved.rows)
    with serial_blas():
        transform(users, half.to_basis)
    return users


def select(users: NDArray[np.float32], wanted: NDArray[np.int32]) -> NDArray[np.float32]:
    return users[wanted]


def solve_items(half: HalfSweep, by_item: Interactions, blocks: list[NDArray], items: NDArray, start: int) -> Solved:
    """Improve the factors of the items from `start` on, given their users' factors in `blocks`."""
    users = np.concatenate(blocks, out=zero_rows(sum(map(len, blocks)), items.shape[1]))
    own = padded(items[start : start + by_item.rows])
    with serial_blas():
        return Solved(own, run_half_sweep(half, by_item, users, own))
