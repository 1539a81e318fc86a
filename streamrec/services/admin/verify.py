"""Auditing a live system: histories against the log, factors against histories, and lists against the topic."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

import xxhash

from streamrec.broker.reader import TopicReader
from streamrec.progress import Progress
from streamrec.services.admin.row_checks import Difference, check_factors, check_histories, check_lists
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import staleness
from streamrec.services.runtime.snapshot import RankingSnapshot, SnapshotLoader
from streamrec.services.writing import histories
from streamrec.services.writing.records import list_records, mark_of
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import log, retrains, users
from streamrec.store.database import Transaction, retrying
from streamrec.store.state import State
from streamrec.store.users import Users

_PAGE_USERS = 2_000
_LOCKED_USERS = 500
_PUBLISHED = (*users.LIST, "event_count")


@dataclass
class Audit:
    users: int = 0
    events: int = 0
    pending: int = 0  # users whom a worker has yet to refresh, after an import, a swap or a rebuild
    differences: list[Difference] = field(default_factory=list)


def verify(deployment: Deployment, progress: Progress) -> Audit:
    """Check every user. Raises OutageError if Postgres or Kafka does not answer."""
    histories.warm_up()
    name, cluster = deployment.settings.topics.recommendations, deployment.cluster
    starts = cluster.first_offsets(cluster.require(name)[name].partitions)
    with closing(TopicReader(deployment.settings, starts)) as reader:
        return _Auditor(deployment, reader).run(progress)


class _Auditor:
    def __init__(self, deployment: Deployment, reader: TopicReader) -> None:
        self._deployment, self._database, self._reader = deployment, deployment.database, reader
        self._cache = StoreCache(self._database)
        self._last: dict[str, int] = {}  # a hash of each user's last record; none after a tombstone
        self._foreign: set[str] = set()  # keys whose last record this deployment did not mark
        self._loader = SnapshotLoader(self._database)
        self._overall: dict[str, Difference] = {}  # of the whole deployment, by check
        self._audit = Audit()

    def run(self, progress: Progress) -> Audit:
        progress("reading the topic", 0)
        self._catch_up()
        unmatched, after = set(self._last) - self._foreign, 0
        suspects: set[str] = set()
        while True:
            with self._database.long_transaction(snapshot=True) as tx:
                now, last_key = self._cache.confirm(tx), users.last_key(tx)
                rows = users.page(tx, after, _PAGE_USERS, {"id", *users.SUMMARY, *users.RANKING})
                if not len(rows):
                    orphans = log.orphans(tx)
                    break
                self._check_rows(tx, rows, self._loader.as_of(tx))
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
        self._audit.differences += self._overall.values()
        return self._audit

    def _check_rows(self, tx: Transaction, page: Users, snapshot: RankingSnapshot) -> None:
        now, audit, settings = snapshot.state, self._audit, snapshot.list_settings(self._deployment.settings.ranking)
        self._overall |= {found.check: found for found in self._check_snapshot(tx, snapshot)}
        for rows in histories.in_parts(tx, page, now):
            fresh = rows.where(~staleness(rows, now, snapshot.unavailable).any & now.trend_fits_model)
            audit.users, audit.events = audit.users + len(rows), audit.events + int(rows.event_count.sum())
            audit.pending += len(rows) - len(fresh)
            audit.differences += check_histories(tx, rows.where(rows.weights_version == now.weights_version), now)
            if snapshot.is_active(now):
                audit.differences += check_factors(fresh, snapshot.model) if snapshot.model else ()
                audit.differences += check_lists(fresh, snapshot, settings)

    def _check_snapshot(self, tx: Transaction, snapshot: RankingSnapshot) -> Iterator[Difference]:
        now, own = snapshot.state, self._deployment.settings.ranking
        if not snapshot.is_active(now):
            yield Difference(None, "model", f"model {now.active_version} is damaged, and cannot serve")
        if not now.trend_fits_model and not retrains.leader(tx):
            yield Difference(None, "trend", "has another model's half-lives; start a scheduler, which recounts it")
        # A setting that was not given says nothing: `verify` may be run without the workers' file.
        for name in sorted(own.model_fields_set & now.list_settings.keys()):
            if (theirs := now.list_settings[name]) != getattr(own, name):
                detail = f"lists are made with ranking.{name} = {theirs}, not {getattr(own, name)}; restart the workers"
                yield Difference(None, "settings", detail)

    def _expected(self, tx: Transaction, rows: Users, now: State) -> dict[str, int]:
        rows = rows.where(~rows.stale & (rows.revision >= now.output_lost))
        records = list_records(tx, rows, self._cache.items, now.deployment_id)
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
