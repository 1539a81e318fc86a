"""What `verify` checks of one slot's topic: that each user's last record is their stored list."""

from collections.abc import Iterator

import xxhash

from streamrec.broker.reader import TopicReader
from streamrec.services.admin.row_checks import Difference
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import unpublished
from streamrec.services.writing.records import list_records, mark_of
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.store import users
from streamrec.store.database import Transaction, retrying
from streamrec.store.slot_lists import in_slot
from streamrec.store.state import State
from streamrec.store.users import Users

_LOCKED_USERS = 500
_PUBLISHED = (*users.LIST, "event_count", "weights_version", "basis")


class TopicCheck:
    """Reads the topic when it is made. Give it every row, and then ask for its differences."""

    def __init__(self, deployment: Deployment, cache: StoreCache, slot: str) -> None:
        self._deployment, self._cache, self._slot = deployment, cache, slot
        name, cluster = deployment.settings.topics.of_slot(slot), deployment.cluster
        self._reader = TopicReader(deployment.settings, cluster.first_offsets(cluster.require(name)[name].partitions))
        self._last: dict[str, int] = {}  # a hash of each user's last record; none after a tombstone
        self._foreign: set[str] = set()  # keys whose last record this deployment did not mark
        self._catch_up()
        self._doubtful = set(self._last) - self._foreign

    def close(self) -> None:
        self._reader.close()

    def compare(self, tx: Transaction, rows: Users, now: State) -> None:
        self._doubtful.difference_update(rows.id)
        expected = self._expected(tx, rows, now)
        self._doubtful.update(user for user, digest in expected.items() if self._last.get(user) != digest)

    def differences(self) -> Iterator[Difference]:
        doubtful = sorted(self._doubtful)
        for start in range(0, len(doubtful), _LOCKED_USERS):
            self._catch_up()
            for user, detail in self._settle(doubtful[start : start + _LOCKED_USERS]):
                yield Difference(user, "topic", detail + f", in the slot {self._slot}" * (self._slot != DEFAULT_SLOT))

    def _expected(self, tx: Transaction, rows: Users, now: State) -> dict[str, int]:
        _, rows = in_slot(rows.where(~unpublished(rows, now)), self._slot)
        records = list_records(tx, rows, self._slot, self._cache.items, now)
        return dict(zip(rows.id, (xxhash.xxh3_64_intdigest(value or b"") for _, value, _ in records), strict=True))

    def _catch_up(self) -> None:
        own = self._cache.assumed().deployment_id.encode()
        for records in self._reader.read_until(self._deployment.cluster.end_offsets(self._reader.positions)):
            for record in records:
                user, value = (record.key() or b"").decode(errors="replace"), record.value()
                if value is None:
                    self._last.pop(user, None)
                else:
                    self._last[user] = xxhash.xxh3_64_intdigest(value)
                    (self._foreign.discard if mark_of(record, own) else self._foreign.add)(user)

    @retrying
    def _settle(self, ids: list[str]) -> list[tuple[str, str]]:
        """Under their locks nobody may publish for these users, so what differs now is not just under way."""
        with self._deployment.database.transaction() as tx:
            rows = users.lock(tx, ids, _PUBLISHED)
            self._catch_up()
            absent = rows.where(rows.event_count == 0)
            users.delete(tx, absent.key)
            expected = self._expected(tx, rows, self._cache.confirm(tx))
        return [
            (user, "the last record is not the stored list" if user in self._last else "no list")
            for user, digest in expected.items()
            if self._last.get(user) != digest
        ] + [(user, "a list, but no such user") for user in absent.id if user in self._last]
