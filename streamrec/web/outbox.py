"""Producing for requests, without holding a thread for each while Kafka is slow."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from streamrec.broker.publisher import Publisher
from streamrec.errors import OutageError
from streamrec.events.topics.posted import HEADERS
from streamrec.services.runtime.deployment import Deployment

_MOST_WAITING_BYTES = 2**25


@dataclass
class _Batch:
    records: list[tuple[bytes, bytes]] = field(default_factory=list)
    size: int = 0  # in bytes
    delivery: asyncio.Task[None] = field(init=False)


class Outbox:
    """For one topic. Requests that come during a delivery share the next, so none waits for more than two."""

    def __init__(self, deployment: Deployment, topic: str) -> None:
        self._deployment, self._topic = deployment, topic
        self._publisher = Publisher(deployment.settings)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="outbox")
        self._turn = asyncio.Lock()
        self._next: _Batch | None = None
        self._topic_exists = False

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def send(self, records: list[tuple[bytes, bytes]]) -> None:
        """Return once Kafka has these keys and values. After an `OutageError`, some may have arrived."""
        if (batch := self._next) is None:
            batch = self._next = _Batch()
            batch.delivery = asyncio.create_task(self._deliver_in_turn(batch))
        elif batch.size > _MOST_WAITING_BYTES:
            raise OutageError(f"too many records are waiting for Kafka to take them for {self._topic}")
        batch.records += records
        batch.size += sum(len(key) + len(value) for key, value in records)
        await asyncio.shield(batch.delivery)

    async def _deliver_in_turn(self, batch: _Batch) -> None:
        async with self._turn:
            self._next = None
            await asyncio.wrap_future(self._thread.submit(self._deliver, batch))

    def _deliver(self, batch: _Batch) -> None:
        if not self._topic_exists:  # the producer would only time out
            self._deployment.cluster.require(self._topic)
        self._topic_exists = False
        self._publisher.deliver(self._topic, ((key, value, HEADERS) for key, value in batch.records))
        self._topic_exists = True
