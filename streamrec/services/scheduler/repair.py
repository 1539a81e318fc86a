"""Tailing each output topic, so that each user's last record ends up being the stored one.

A worker can lose its lock, deliver late and die, or be acknowledged and never commit. Both leave a wrong record last.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from streamrec.broker.publisher import Publisher
from streamrec.broker.reader import TopicReader
from streamrec.errors import OutageError
from streamrec.positions import Partition, Position
from streamrec.services.admin import lost_erasures
from streamrec.services.runtime import metrics
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.logs import logger
from streamrec.services.writing import tombstones
from streamrec.services.writing.list_publisher import ListPublisher
from streamrec.services.writing.records import Mark, mark_of
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.store import offsets, state, users

_RECORDS_PER_STEP = 100_000
_USERS_PER_REPAIR = 1_000
_BURST_RECORDS, _LONGEST_WAIT_SECONDS = 5_000, 20  # from one step to the next
_NO_ROW = 0


class Seen(NamedTuple):
    """A user's last record on the output topic, and its place."""

    mark: Mark
    partition: int
    offset: int

    @property
    def expected(self) -> int:
        """The revision that the user's row should have."""
        return _NO_ROW if self.mark.tombstone else self.mark.revision


class OutputRepair:
    """Republishes users whose last record is not their stored list. After any error, make a new one."""

    def __init__(self, deployment: Deployment, slot: str = DEFAULT_SLOT) -> None:
        self._deployment = deployment
        self._database, self._cluster = deployment.database, deployment.cluster
        self._name = deployment.settings.topics.of_slot(slot)
        self._publisher = Publisher(deployment.settings)
        self._cache = StoreCache(self._database)
        self._lists = ListPublisher(deployment.settings, self._cache, self._publisher)
        self._topic = self._cluster.require(self._name)[self._name]
        self._reader = TopicReader(deployment.settings, self._starting_points())
        self._unconfirmed: dict[str, Seen] = {}
        self._size, self._caught_up_at = 0, -math.inf

    def close(self) -> None:
        self._reader.close()

    @property
    def busy(self) -> bool:
        """Whether any record has yet to be compared with its user's row."""
        return bool(self._unconfirmed)

    def step(self) -> None:
        """Read the topic to its end, repair what was wrong at the last step too, and store the position."""
        if self._cluster.require(self._name)[self._name] != self._topic:
            raise OutageError(f"the topic {self._name} has been recreated or has more partitions")
        if self._yields_to_workers():
            return
        # Rows first, then the topic: Kafka had any record that these rows speak of before they were committed.
        stored = self._stored_revisions()
        suspects = {user: seen for user, seen in self._unconfirmed.items() if stored[user] != seen.expected}
        self._unconfirmed = dict(suspects)
        if self._read_to_end():
            self._caught_up_at = time.monotonic()
            wrong = sorted(user for user, seen in suspects.items() if self._unconfirmed[user] is seen)
            for start in range(0, len(wrong), _USERS_PER_REPAIR):
                self._repair({user: stored[user] for user in wrong[start : start + _USERS_PER_REPAIR]})
        self._checkpoint()

    def _yields_to_workers(self) -> bool:
        """Checking a burst of lists would take a seventh of the work that makes them, so it waits a while."""
        before, self._size = self._size, sum(self._cluster.end_offsets(self._topic.partitions).values())
        return self._size > before + _BURST_RECORDS and time.monotonic() < self._caught_up_at + _LONGEST_WAIT_SECONDS

    def _starting_points(self) -> dict[Partition, int]:
        partitions = self._topic.partitions
        firsts, ends = self._cluster.first_offsets(partitions), self._cluster.end_offsets(partitions)
        with self._database.transaction() as tx:
            self._cache.confirm(tx)
            stored = {p: at for p, at in offsets.read(tx).items() if p.topic == self._name}
            if all(
                at.topic_id == self._topic.id and firsts[p] <= at.next_offset <= ends[p] for p, at in stored.items()
            ):
                return firsts | {p: at.next_offset for p, at in stored.items()}
            logger.warning("output_lost", cause=f"{self._name} was recreated or cut; workers will republish every list")
            offsets.remove(tx, stored)
            offsets.add(tx, {p: Position(self._topic.id, first) for p, first in firsts.items()})
            state.mark(tx, "output_lost")
        return firsts

    def _stored_revisions(self) -> dict[str, int]:
        with self._database.transaction() as tx:
            self._cache.confirm(tx)
            rows = users.read(tx, list(self._unconfirmed), ["revision"])
        return dict.fromkeys(self._unconfirmed, _NO_ROW) | dict(zip(rows.id, rows.revision.tolist(), strict=True))

    def _read_to_end(self) -> bool:
        """False when there was too much for one step."""
        count, own = 0, self._cache.assumed().deployment_id.encode()
        for records in self._reader.read_until(self._cluster.end_offsets(self._topic.partitions)):
            marks = []
            for record in records:
                if mark := mark_of(record, own):
                    self._unconfirmed[mark.user_id] = Seen(mark, record.partition() or 0, record.offset() or 0)
                    marks.append(mark)
            lost_erasures.repeat(self._deployment, self._publisher, marks)
            if (count := count + len(records)) >= _RECORDS_PER_STEP:
                return False
        return True

    def _repair(self, stored: dict[str, int]) -> None:
        """Look again under the lock. A row that has changed since has a newer record, which the next step will see."""
        with self._database.transaction() as tx:
            rows = users.lock(tx, list(stored), (*users.LIST, "event_count"))
            own = self._cache.confirm(tx).deployment_id
            absent = rows.event_count == 0
            unchanged = rows.revision == np.array([stored[user] for user in rows.id])
            rows.revision = np.maximum(rows.revision, [self._unconfirmed[user].mark.revision for user in rows.id])
            listed = rows.where(unchanged & ~absent & ~rows.stale)
            self._lists.publish(tx, listed, ("revision",))
            gone = rows.where(absent)
            self._publisher.deliver(self._name, tombstones.of_absent(tx, gone, own))
            users.delete(tx, gone.key)
        for user in rows.where(rows.stale & ~absent).id:  # a worker is bound to publish for these
            del self._unconfirmed[user]
        if repaired := len(listed) + len(gone):
            metrics.REPAIRS.inc(repaired)
            logger.info("output_repaired", users=repaired)

    def _checkpoint(self) -> None:
        checked = {partition.partition: offset for partition, offset in self._reader.positions.items()}
        for seen in self._unconfirmed.values():
            checked[seen.partition] = min(checked[seen.partition], seen.offset)
        positions = {Partition(self._name, number): offset for number, offset in checked.items()}
        with self._database.transaction() as tx:
            self._cache.confirm(tx)
            offsets.put(tx, {p: Position(self._topic.id, offset) for p, offset in positions.items()})
