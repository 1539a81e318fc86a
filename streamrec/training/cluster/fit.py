"""Distributed iALS: the sweeps of `signals.als.ials`, with one shard of users and one of items on each worker."""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise

import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray

from streamrec.errors import OutageError
from streamrec.progress import Progress, no_progress
from streamrec.signals.als.basis import gram_of, serial_blas, transform
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.ials import HalfSweep, even_edges, initial_items, next_half_sweep
from streamrec.signals.als.params import AlsParams
from streamrec.training.cluster import shards
from streamrec.training.cluster.shards import ShardReader, WorkerLost
from streamrec.training.cluster.workers import DaskWorkers

CONNECT_SECONDS = 10
_ATTEMPTS = 6


def train(address: str, read_shard: ShardReader, als_params: AlsParams, progress: Progress = no_progress) -> Factors:
    """Fit on the cluster whose scheduler is at `address`.

    `read_shard(i, n)` runs on a worker, and returns the i-th of n disjoint sets of users. When a worker is lost, the
    rest read new shards and go on from the last finished sweep.
    """
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OutageError(f"cannot reach the Dask scheduler at {address}: {error}") from error
    latest, done = None, 0
    try:
        for _ in range(_ATTEMPTS):
            try:
                with serial_blas():
                    for factors in _ShardedFit(DaskWorkers(client), read_shard, als_params).sweeps(latest, done):
                        latest, done = factors, done + 1
                        progress("fitting", done / als_params.sweeps)
                return Factors.of(als_params, factors.keys, factors.items)
            except Exception as error:
                # Dask reports a lost scheduler in many ways, a bare Exception among them.
                if client.status != "running":
                    raise OutageError(f"lost the Dask scheduler at {address}") from error
                if not isinstance(error, WorkerLost):
                    raise
        raise OutageError(f"gave up after losing Dask workers {_ATTEMPTS} times; they may be short of memory")
    finally:
        client.close()


class _ShardedFit:
    """Loads the interactions onto the workers, by user and by item. This process sees only item factors and counts."""

    def __init__(self, cluster: DaskWorkers, read_shard: ShardReader, als_params: AlsParams) -> None:
        self.cluster, self.als_params, self.workers = cluster, als_params, range(len(cluster))
        self.keys, self.by_user = self._read(read_shard)
        counts = cluster.results(
            [cluster.run(i, shards.count_entries, self.by_user[i], len(self.keys)) for i in self.workers]
        )
        self.users = sum(users for users, _ in counts)
        starts = np.cumsum(np.append(0, sum(entries for _, entries in counts)))
        self.spans = list(pairwise(even_edges(starts, len(cluster)).tolist()))
        self.by_item, self.wanted = [], []
        for j, (start, stop) in enumerate(self.spans):
            blocks = [cluster.run(i, shards.item_block, self.by_user[i], start, stop) for i in self.workers]
            self.by_item.append(cluster.run(j, shards.join_blocks, blocks, stop - start))
            self.wanted.append([cluster.run(i, shards.users_of, self.by_user[i], start, stop) for i in self.workers])

    def _read(self, read_shard: ShardReader) -> tuple[NDArray[np.int32], list[Future]]:
        run = self.cluster.run
        loaded = [run(i, shards.read, read_shard, i, len(self.cluster)) for i in self.workers]
        found, stamps = zip(
            *self.cluster.results([run(i, shards.keys_and_stamp, loaded[i]) for i in self.workers]), strict=True
        )
        keys = reduce(np.union1d, found)
        shared = self.cluster.share(keys)
        return keys, [run(i, shards.encode, loaded[i], stamps[i], shared, self.als_params) for i in self.workers]

    def sweeps(self, warm: Factors | None, done: int) -> Iterator[Factors]:
        """Run the sweeps after the first `done`, from `warm`, and yield the item factors of each, in no fixed basis."""
        cluster, items = self.cluster, initial_items(self.keys, self.als_params, warm)
        gram, half_sweep = gram_of(items), None
        users: list[Future | None] = [None] * len(cluster)
        for sweep in range(done, self.als_params.sweeps):
            half_sweep = next_half_sweep(self.als_params, sweep, gram, len(items), half_sweep)
            transform(items, half_sweep.to_basis)
            shared = cluster.share(items)
            users = [
                cluster.run(i, shards.solve_users, half_sweep, self.by_user[i], shared, users[i]) for i in self.workers
            ]
            gram = np.sum(cluster.results([cluster.run(i, shards.gram, users[i]) for i in self.workers]), axis=0)

            half_sweep = next_half_sweep(self.als_params, sweep, gram, self.users, half_sweep)
            users = [cluster.run(i, shards.in_basis, half_sweep, users[i]) for i in self.workers]
            solved = cluster.results([self._solve_items(j, half_sweep, users, shared) for j in self.workers])
            items = np.concatenate([each.rows for each in solved])
            gram = np.sum([each.gram for each in solved], axis=0)
            yield Factors(self.als_params, self.keys, items.copy())

    def _solve_items(self, j: int, half_sweep: HalfSweep, users: list, items: Future) -> Future:
        blocks = [self.cluster.run(i, shards.select, users[i], self.wanted[j][i]) for i in self.workers]
        return self.cluster.run(j, shards.solve_items, half_sweep, self.by_item[j], blocks, items, self.spans[j][0])
