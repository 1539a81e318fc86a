"""What requests share: the loaded model, a recent status and the producers."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Literal, Self

from streamrec.broker.publisher import Publisher
from streamrec.errors import BadRequestError, NotFoundError
from streamrec.events.topics.posted import BodyChecker, Checked
from streamrec.ranking.request import Request
from streamrec.services.admin.erase import Erased, erase
from streamrec.services.queries.inputs import check_id
from streamrec.services.queries.lists import Recommendations, recommend, recommend_each
from streamrec.services.queries.status import Status, read_status
from streamrec.services.queries.warming import prepare_for_requests
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.health import Health
from streamrec.services.runtime.snapshot import RankingSnapshot, SnapshotLoader
from streamrec.services.writing import histories
from streamrec.settings import Settings
from streamrec.settings.sources import Source
from streamrec.signals.trend.counts import wall_clock
from streamrec.store import state
from streamrec.web.batching import Batcher
from streamrec.web.outbox import Outbox

type Kind = Literal["events", "items"]

_SHORTEST_REUSE, _LONGEST_REUSE = 1.0, 5.0
_REUSE_PER_SECOND_READING = 5


class SharedStatus:
    """Caches the status, which counts every user: for 1 to 5 s, and longer the longer that took."""

    def __init__(self, read: Callable[[], Status]) -> None:
        self._read = read
        self._reading: asyncio.Task[Status] | None = None
        self._good_until = 0.0
        self._outdated = False

    async def get(self) -> Status:
        if self._outdated and self._reading:  # one that is under way may have begun before the change
            await asyncio.wait([self._reading])
        if self._reading is None or (self._reading.done() and (self._outdated or time.monotonic() > self._good_until)):
            self._outdated, self._good_until = False, math.inf
            self._reading = asyncio.create_task(asyncio.to_thread(self._timed_read))
        return await asyncio.shield(self._reading)

    def outdate(self) -> None:
        """So that whoever changed something sees the change."""
        self._outdated = True

    def _timed_read(self) -> Status:
        started, reuse = time.monotonic(), _SHORTEST_REUSE
        try:
            status = self._read()
            reuse = min(max(reuse, (time.monotonic() - started) * _REUSE_PER_SECOND_READING), _LONGEST_REUSE)
            return status
        finally:
            self._good_until = time.monotonic() + reuse


class Backend:
    def __init__(self, deployment: Deployment, services: Callable[[], list[Health]]) -> None:
        self.deployment = deployment
        self.services = services
        self.status = SharedStatus(partial(read_status, deployment))
        slots = deployment.settings.all_rules
        self._loader = SnapshotLoader(deployment.database, True, slots, partial(prepare_for_requests, slots))
        self._publisher = Publisher(deployment.settings)
        # The publisher's one thread. While Kafka is down, erasures queue here and leave the others to recommendations.
        self._eraser = ThreadPoolExecutor(1, thread_name_prefix="eraser")
        topics = deployment.settings.topics
        self._outboxes = {"events": Outbox(deployment, topics.events), "items": Outbox(deployment, topics.items)}
        # One thread checks all bodies, so that large ones take none from the lists.
        self._checking = ThreadPoolExecutor(1, thread_name_prefix="checker")
        self._checker = cache(partial(_checker, deployment.settings))
        self._lists = Batcher(self._recommend_each)
        self._warm = False

    def __enter__(self) -> Self:
        self._loader.__enter__()
        return self

    def __exit__(self, *failure: object) -> None:
        self._eraser.shutdown(cancel_futures=True)
        self._checking.shutdown(cancel_futures=True)
        for outbox in self._outboxes.values():
            outbox.close()
        self._loader.__exit__()

    @property
    def snapshot(self) -> RankingSnapshot:
        return self._loader.current

    async def recommend(self, user_id: str | None, request: Request) -> Recommendations:
        if user_id is not None:
            check_id("a user", user_id)
        return await self._lists.ask(request.kind, (user_id or "", request))

    def _recommend_each(self, asked: list[tuple[str, Request]]) -> list[Recommendations]:
        user_ids, requests = zip(*asked, strict=True)
        return recommend_each(self.deployment, self.snapshot, list(user_ids), requests)

    async def erase(self, user_id: str) -> Erased:
        def work() -> Erased:
            self.deployment.cluster.require(self.deployment.settings.topics.recommendations)
            return erase(self.deployment, self._publisher, user_id)

        return await asyncio.wrap_future(self._eraser.submit(work))

    async def send(self, kind: Kind, source: str | None, body: bytes) -> Checked:
        """Check a body's records, and return once Kafka has them all."""
        checking = self._checking.submit(self._checker(kind, source).check, body, wall_clock())
        if (checked := await asyncio.wrap_future(checking)).records:
            await self._outboxes[kind].send(checked.records)
        return checked

    def check_database(self) -> None:
        with self.deployment.database.transaction() as tx:
            state.read(tx)

    def warm_up(self) -> None:
        """Compile the kernels that read from Postgres. The loader sees to those that rank."""
        snapshot = self.snapshot  # raises if the loader has failed
        if not self._warm:
            histories.warm_up()
            recommend(self.deployment, snapshot, "anyone", request=Request(exclude=("anything",)))
            self._warm = True


def _checker(settings: Settings, kind: Kind, name: str | None) -> BodyChecker:
    if name is not None and name not in settings.sources:
        raise NotFoundError(f"there is no source {name}")
    if (source := Source(kind=kind) if name is None else settings.sources[name]).kind != kind:
        raise BadRequestError(f"the source {name} reads {source.kind}, not {kind}")
    reader = (settings.event_topics | settings.item_topics)[getattr(settings.topics, kind)]
    return BodyChecker(source, reader, settings.events)
