"""Repeating erasures that the database lacks, from their tombstones: a restore undid them, or they never committed."""

import math
import threading
import time
from collections.abc import Iterable
from contextlib import closing

from streamrec.broker.publisher import Publisher
from streamrec.broker.reader import TopicReader
from streamrec.errors import OutageError
from streamrec.positions import Partition
from streamrec.services.admin.erase import erase_again
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.logs import logger
from streamrec.services.writing.records import Mark, mark_of
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import erasures, offsets
from streamrec.store.state import State

WORKERS_PATIENCE = 20  # seconds, after which a worker must poll and report its health


def repeat(deployment: Deployment, publisher: Publisher, marks: Iterable[Mark]) -> None:
    """Those of these records' erasures that the database lacks."""
    if erased := [(mark.user_id, mark.erasure) for mark in marks if mark.erasure]:
        with deployment.database.transaction() as tx:
            recorded = erasures.find(tx, [user for user, _ in erased])
        for user, erasure in erased:
            is_recorded = user in recorded and recorded[user].includes(erasure)
            if not is_recorded and erase_again(deployment, publisher, user, erasure):
                logger.warning("erasure_repeated")


class LostErasures:
    """Looks for them once after each start or restore of the database, from where the scheduler has checked.

    It comes before links are made or followed, since an event that has moved to an account cannot be told from the
    account's own. Other events need not wait: a later repeat deletes from the log just those that it covers.
    """

    def __init__(self, deployment: Deployment, cache: StoreCache, patience: float = math.inf) -> None:
        self._deployment, self._cache, self._patience = deployment, cache, patience
        self._topic = deployment.settings.topics.recommendations
        self._lock = threading.Lock()
        self._epoch: str | None = None
        self._unread: dict[Partition, range] = {}  # offsets

    def repeat_all(self) -> State:
        """Returns the state that this holds for. Past its patience it raises OutageError, and goes on when called."""
        with self._lock:
            now = self._cache.assumed()
            if now.database_epoch != self._epoch:
                self._unread, self._epoch = self._unchecked(now), now.database_epoch
            if any(self._unread.values()):
                self._read(now)
        return now

    def _unchecked(self, now: State) -> dict[Partition, range]:
        cluster = self._deployment.cluster
        with self._deployment.database.transaction() as tx:
            self._cache.confirm(tx, now)
            stored = offsets.read(tx)
        topic = cluster.require(self._topic)[self._topic]
        starts, ends = cluster.first_offsets(topic.partitions), cluster.end_offsets(topic.partitions)
        for partition, at in stored.items():
            if at.topic_id == topic.id and starts[partition] <= at.next_offset <= ends[partition]:
                starts[partition] = at.next_offset
        return {partition: range(start, ends[partition]) for partition, start in starts.items()}

    def _read(self, now: State) -> None:
        deadline, settings, own = time.monotonic() + self._patience, self._deployment.settings, now.deployment_id
        ends, publisher = {p: unread.stop for p, unread in self._unread.items()}, Publisher(settings)
        with closing(TopicReader(settings, {p: unread.start for p, unread in self._unread.items()})) as reader:
            for records in reader.read_until(ends):
                marks = (mark_of(record, own.encode()) for record in records if record.value() is None)
                repeat(self._deployment, publisher, filter(None, marks))
                self._unread = {p: range(reader.positions[p], end) for p, end in ends.items()}
                if time.monotonic() > deadline:
                    raise OutageError(f"still reading {self._topic} for erasures that a restore may have undone")
        self._unread = {}
