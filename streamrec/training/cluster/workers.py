"""The workers that one attempt at a fit is pinned to."""

import asyncio
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker

from streamrec.errors import OutageError
from streamrec.training.cluster.shards import WorkerLost

WORKER_WAIT_SECONDS = 60


class DaskWorkers:
    """The workers present now, numbered from 0. Every method raises `WorkerLost` once one of them has gone."""

    def __init__(self, client: Client) -> None:
        try:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise OutageError(f"the Dask cluster has had no workers for {WORKER_WAIT_SECONDS} s") from None
        self._client, self._addresses = client, sorted(client.nthreads())
        if not self._addresses:
            raise WorkerLost

    def __len__(self) -> int:
        return len(self._addresses)

    def run(self, worker: int, task: Callable[..., Any], *arguments: Any) -> Future:
        """Submit a task, pinned to one worker, since Dask would otherwise move shards to even out the load."""
        try:
            return self._client.submit(task, *arguments, workers=[self._addresses[worker]], pure=False)
        except CancelledError as error:
            raise WorkerLost from error

    def run_all(self, task: Callable[..., Any], *arguments: Any) -> list[Future]:
        """Run a task on every worker. An argument that is a list holds one value for each; others go to all."""
        return [self.run(i, task, *(a[i] if isinstance(a, list) else a for a in arguments)) for i in range(len(self))]

    def share(self, value: Any) -> Future:
        """Hand a value to one worker, from which the others fetch it."""
        try:
            return self._client.scatter([value], self._addresses[:1], direct=False, hash=False, timeout=2)[0]
        except OSError as error:
            raise WorkerLost from error

    def results(self, futures: list[Future]) -> list[Any]:
        """Wait for the futures, and return their values."""
        return self._client.sync(self._results, futures)

    async def _results(self, futures: list[Future]) -> list[Any]:
        gathering = asyncio.ensure_future(self._client.gather(futures, asynchronous=True))
        try:
            # A task pinned to a dead worker would wait for ever, so keep checking that all are there.
            while not (await asyncio.wait([gathering], timeout=0.5))[0]:
                if self._client.status != "running":
                    raise ConnectionError("the scheduler has gone")
                if set(self._addresses) - set(await self._client.nthreads(asynchronous=True)):
                    raise WorkerLost
            return gathering.result()
        except (CancelledError, asyncio.CancelledError, KilledWorker) as error:
            raise WorkerLost from error
        finally:
            gathering.cancel()
