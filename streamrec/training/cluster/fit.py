"""Distributed iALS: the sweeps of `signals.als.ials`, with one shard of users and one of items on each worker."""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from operator import attrgetter

import numpy as np
from distributed import Client, Future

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
        self.cluster, self.als_params = cluster, als_params
        loaded = cluster.run_all(shards.read, read_shard, list(range(len(cluster))), len(cluster))
        found, stamps = zip(*cluster.results(cluster.run_all(shards.keys_and_stamp, loaded)), strict=True)
        self.keys = reduce(np.union1d, found)
        self.by_user = cluster.run_all(shards.encode, loaded, list(stamps), cluster.share(self.keys), als_params)
        del loaded  # or Dask would keep the histories while the entries are exchanged
        counts = cluster.results(cluster.run_all(shards.count_entries, self.by_user, len(self.keys)))
        self.users = sum(users for users, _ in counts)
        starts = np.cumsum(np.append(0, sum(entries for _, entries in counts)))
        self.spans = list(pairwise(even_edges(starts, len(cluster)).tolist()))
        self.by_item, self.wanted = [], []
        for j, (start, stop) in enumerate(self.spans):
            blocks = cluster.run_all(shards.item_block, self.by_user, start, stop)
            self.by_item.append(cluster.run(j, shards.join_blocks, blocks, stop - start))
            self.wanted.append(cluster.run_all(shards.users_of, self.by_user, start, stop))

    def sweeps(self, warm: Factors | None, done: int) -> Iterator[Factors]:
        """Run the sweeps after the first `done`, from `warm`, and yield the item factors of each, in no fixed basis."""
        cluster, items = self.cluster, initial_items(self.keys, self.als_params, warm)
        gram, half = gram_of(items), None
        users: list[Future] | None = None
        for sweep in range(done, self.als_params.sweeps):
            half = next_half_sweep(self.als_params, sweep, gram, len(items), half)
            transform(items, half.to_basis)
            shared = cluster.share(items)
            users = cluster.run_all(shards.solve_users, half, self.by_user, shared, users)
            gram = np.sum(cluster.results(cluster.run_all(attrgetter("gram"), users)), axis=0)

            half = next_half_sweep(self.als_params, sweep, gram, self.users, half)
            users = cluster.run_all(shards.in_basis, half, users)
            solved = cluster.results([self._solve_items(j, half, users, shared) for j in range(len(cluster))])
            items = np.concatenate([each.rows for each in solved])
            gram = np.sum([each.gram for each in solved], axis=0)
            yield Factors(self.als_params, self.keys, items.copy())

    def _solve_items(self, j: int, half: HalfSweep, users: list, items: Future) -> Future:
        blocks = self.cluster.run_all(shards.select, users, self.wanted[j])
        return self.cluster.run(j, shards.solve_items, half, self.by_item[j], blocks, items, self.spans[j][0])
