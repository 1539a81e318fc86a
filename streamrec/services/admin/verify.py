"""Auditing a live system: histories against the log, factors against histories, and lists against the topic."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from streamrec.progress import Progress
from streamrec.services.admin.row_checks import Difference, check_factors, check_histories, check_lists
from streamrec.services.admin.topic_check import TopicCheck
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.freshness import staleness
from streamrec.services.runtime.snapshot import RankingSnapshot, SnapshotLoader
from streamrec.services.writing import histories
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings import Settings
from streamrec.settings.slots import SlotRules, differing_settings
from streamrec.store import aliases, log, retrains, users
from streamrec.store.database import Database, Transaction
from streamrec.store.users import Users

_PAGE_USERS = 2_000


@dataclass
class Audit:
    users: int = 0
    events: int = 0
    pending: int = 0  # users whom a worker has yet to refresh, after an import, a swap or a rebuild
    differences: list[Difference] = field(default_factory=list)


def verify(deployment: Deployment, progress: Progress) -> Audit:
    """Check every user. Raises OutageError if Postgres or Kafka does not answer."""
    histories.warm_up()
    cache, settings = StoreCache(deployment.database), deployment.settings
    progress("reading the topics", 0)
    with ExitStack() as stack:
        topics = [stack.enter_context(closing(TopicCheck(deployment, cache, slot))) for slot in cache.assumed().slots]
        return _Auditor(deployment.database, settings, cache).run(topics, progress)


class _Auditor:
    def __init__(self, database: Database, settings: Settings, cache: StoreCache) -> None:
        self._database, self._settings, self._cache = database, settings, cache
        self._loader = SnapshotLoader(database)
        self._overall: dict[str, Difference] = {}  # of the whole deployment, by check
        self._audit = Audit()

    def run(self, topics: list[TopicCheck], progress: Progress) -> Audit:
        after = 0
        while True:
            with self._database.long_transaction(snapshot=True) as tx:
                now, last_key = self._cache.confirm(tx), users.last_key(tx)
                rows = users.page(tx, after, _PAGE_USERS, {"id", *users.SUMMARY, *users.RANKING})
                if not len(rows):
                    orphans, misplaced = log.orphans(tx), aliases.misplaced(tx)
                    break
                self._check_rows(tx, rows, self._loader.as_of(tx))
                for topic in topics:
                    topic.compare(tx, rows, now)
            after = int(rows.key[-1])
            progress("checking users", after / last_key)
        for done, topic in enumerate(topics):
            progress("rechecking users who changed meanwhile", done / len(topics))
            self._audit.differences += topic.differences()
        if orphans:
            self._audit.differences.append(Difference(None, "log", f"{orphans:,} logged events belong to no user"))
        for device, what in misplaced:
            self._audit.differences.append(Difference(device, "alias", f"is a device, but has {what} of its own"))
        self._audit.differences += self._overall.values()
        return self._audit

    def _check_rows(self, tx: Transaction, page: Users, snapshot: RankingSnapshot) -> None:
        now, audit = snapshot.state, self._audit
        self._overall |= {found.check: found for found in self._check_snapshot(tx, snapshot)}
        for rows in histories.in_parts(tx, page, now):
            stale = staleness(rows, now, snapshot.unavailable, snapshot.pushed.values()).any
            fresh = rows.where(~stale & now.trend_fits_model)
            audit.users, audit.events = audit.users + len(rows), audit.events + int(rows.event_count.sum())
            audit.pending += len(rows) - len(fresh)
            audit.differences += check_histories(tx, rows.where(rows.weights_version == now.weights_version), now)
            if snapshot.is_active(now):
                audit.differences += check_factors(fresh, snapshot.model) if snapshot.model else ()
                audit.differences += check_lists(tx, fresh, snapshot)

    def _check_snapshot(self, tx: Transaction, snapshot: RankingSnapshot) -> Iterator[Difference]:
        now, own = snapshot.state, self._settings
        if not snapshot.is_active(now):
            yield Difference(None, "model", f"model {now.active_version} is damaged, and cannot serve")
        if not now.trend_fits_model and not retrains.leader(tx):
            yield Difference(None, "trend", "has another model's half-lives; start a scheduler, which recounts it")
        # Settings that were not given say nothing: `verify` may be run without the workers' file.
        given = own.ranking.model_fields_set & {*SlotRules.model_fields, "plain_fold_in"} or own.slots
        if given and now.list_settings and (names := differing_settings(own.list_settings, now.list_settings)):
            yield Difference(
                None, "settings", f"lists are made with other values of {', '.join(names)}; restart the workers"
            )
