"""Auditing a live system: histories against the log, factors against histories, and lists against the topic."""

import copy
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import xxhash

from streamrec.broker.reader import TopicReader
from streamrec.progress import Progress
from streamrec.ranking.model import Model
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import staleness
from streamrec.services.runtime.snapshot import load_model
from streamrec.services.writing.event_writer import recompute
from streamrec.services.writing.records import list_records, mark_of
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import items, log, users
from streamrec.store.database import Transaction, retrying
from streamrec.store.models import DamagedModelError
from streamrec.store.state import State
from streamrec.store.users import Users

FACTOR_TOLERANCE = 1e-3
_PAGE_USERS = 2_000
_LOCKED_USERS = 500
_PUBLISHED = (*users.LIST, "event_count")


@dataclass(frozen=True)
class Difference:
    user_id: str | None
    check: str  # vector, factor, topic, log or model
    detail: str


@dataclass
class Audit:
    users: int = 0
    events: int = 0
    pending: int = 0  # users whom a worker has yet to refresh, after an import, a swap or a rebuild
    differences: list[Difference] = field(default_factory=list)


def verify(deployment: Deployment, progress: Progress) -> Audit:
    """Check every user. Raises OutageError if Postgres or Kafka does not answer."""
    name, cluster = deployment.settings.topics.recommendations, deployment.cluster
    starts = cluster.first_offsets(cluster.require(name)[name].partitions)
    with closing(TopicReader(deployment.settings, starts)) as reader:
        return _Auditor(deployment, reader).run(progress)


class _Auditor:
    def __init__(self, deployment: Deployment, reader: TopicReader) -> None:
        self._deployment, self._database, self._reader = deployment, deployment.database, reader
        self._cache = StoreCache(self._database)
        self._last: dict[str, int] = {}  # a hash of each user's last record; none after a tombstone
        self._model = lru_cache(2)(self._load_model)
        self._audit = Audit()

    def run(self, progress: Progress) -> Audit:
        progress("reading the topic", 0)
        self._catch_up()
        unmatched, after = set(self._last), 0
        suspects: set[str] = set()
        while True:
            with self._database.long_transaction(snapshot=True) as tx:
                now, last_key = self._cache.confirm(tx), users.last_key(tx)
                rows = users.page(tx, after, _PAGE_USERS, {"id", *users.HISTORY, *users.RANKING})
                if not len(rows):
                    orphans = log.orphans(tx)
                    break
                self._check_rows(tx, rows, now)
                expected = self._expected(tx, rows, now)
            suspects.update(user for user, digest in expected.items() if self._last.get(user) != digest)
            unmatched.difference_update(rows.id)
            after = int(rows.key[-1])
            progress("checking users", after / last_key)
        doubtful = sorted(suspects | unmatched)
        for start in range(0, len(doubtful), _LOCKED_USERS):
            self._catch_up()
            self._audit.differences += self._settle(doubtful[start : start + _LOCKED_USERS])
            progress("rechecking users who changed meanwhile", start / len(doubtful))
        if orphans:
            self._audit.differences.append(Difference(None, "log", f"{orphans:,} logged events belong to no user"))
        return self._audit

    def _check_rows(self, tx: Transaction, rows: Users, now: State) -> None:
        current = rows.weights_version == now.weights_version
        fresh = ~staleness(rows, now, items.unavailable(tx), self._deployment.settings.ranking.list_length).any
        self._audit.users += len(rows)
        self._audit.events += int(rows.event_count.sum())
        self._audit.pending += int((~fresh).sum())
        self._audit.differences += _check_vectors(tx, rows.where(current), now)
        if now.active_version and (model := self._model(now.active_version)):
            self._audit.differences += _check_factors(rows.where(fresh), model)

    def _load_model(self, version: int) -> Model | None:
        try:
            with self._database.long_transaction() as tx:
                return load_model(tx, version)
        except DamagedModelError as error:
            self._audit.differences.append(Difference(None, "model", str(error)))
            return None

    def _expected(self, tx: Transaction, rows: Users, now: State) -> dict[str, int]:
        rows = rows.where(~rows.stale & (rows.revision >= now.output_lost))
        records = list_records(tx, rows, self._cache.items)
        return dict(zip(rows.id, (xxhash.xxh3_64_intdigest(value or b"") for _, value, _ in records), strict=True))

    def _catch_up(self) -> None:
        for records in self._reader.read_until(self._deployment.cluster.end_offsets(self._reader.positions)):
            for record in records:
                user, value = (record.key() or b"").decode(errors="replace"), record.value()
                if value is None:
                    self._last.pop(user, None)
                elif user in self._last or mark_of(record):  # another producer's keys are not ours to judge
                    self._last[user] = xxhash.xxh3_64_intdigest(value)

    @retrying
    def _settle(self, ids: list[str]) -> list[Difference]:
        """Under their locks nobody may publish for these users, so what differs now is not just under way."""
        with self._database.transaction() as tx:
            rows = users.lock(tx, ids, _PUBLISHED)
            self._catch_up()
            absent = rows.where(rows.event_count == 0)
            users.delete(tx, absent.key)
            expected = self._expected(tx, rows, self._cache.confirm(tx))
        return [
            Difference(user, "topic", "the last record is not the stored list" if user in self._last else "no list")
            for user, digest in expected.items()
            if self._last.get(user) != digest
        ] + [Difference(user, "topic", "a list, but no such user") for user in absent.id if user in self._last]


def _check_vectors(tx: Transaction, rows: Users, now: State) -> Iterator[Difference]:
    logged = copy.deepcopy(rows)
    recompute(tx, logged, np.ones(len(rows), bool), now)
    for row, user in enumerate(rows.id):
        if (count := rows.event_count[row]) != logged.event_count[row]:
            yield Difference(user, "vector", f"counts {count} events, but the log has {logged.event_count[row]}")
        elif rows.vector.row(row).tobytes() != logged.vector.row(row).tobytes() or rows.bot[row] != logged.bot[row]:
            yield Difference(user, "vector", "is not the sum of the logged events")


def _check_factors(rows: Users, model: Model) -> Iterator[Difference]:
    for row, user in enumerate(rows.id):
        exact, stored = model.reference_factor(rows.vector.row(row)), rows.factor.row(row)
        error = np.linalg.norm(stored - exact) if stored.shape == exact.shape else np.inf
        if not error <= FACTOR_TOLERANCE * np.linalg.norm(exact) + np.finfo(np.float32).tiny:
            yield Difference(
                user, "factor", f"is {error:.2g} away from the exact solution, of length {np.linalg.norm(exact):.2g}"
            )
