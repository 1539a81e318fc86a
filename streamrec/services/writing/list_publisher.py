"""Ranking and publishing lists. Only the holder of a user's row lock may, and Kafka acknowledges before the commit."""

import numpy as np

from streamrec.arrays.ragged import Ragged
from streamrec.broker.publisher import Publisher
from streamrec.services.runtime.background import in_background
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing import records
from streamrec.services.writing.records import list_records
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings import Settings
from streamrec.store import state, users
from streamrec.store.database import ContentionError, Transaction
from streamrec.store.users import SCORED_ITEM, Users


class ListPublisher:
    """Ranks locked rows, saves them and puts their lists on the output topic."""

    def __init__(self, settings: Settings, cache: StoreCache, publisher: Publisher) -> None:
        self._topic, self._ranking = settings.topics.recommendations, settings.ranking
        self._cache, self._publisher = cache, publisher
        records.warm_up()

    def rank(self, rows: Users, snapshot: RankingSnapshot) -> None:
        """Give the rows new factors and lists, in memory."""
        if snapshot.state.database_epoch != self._cache.assumed().database_epoch:
            raise ContentionError("the model is being reloaded after a restart or restore of the database")
        lists = snapshot.rank(rows.history, snapshot.list_settings(self._ranking), self._cache.items.available_keys)
        filled = lists.items >= 0
        listed = np.empty(np.count_nonzero(filled), SCORED_ITEM)
        listed["item"], listed["score"] = lists.items[filled], lists.scores[filled]
        count, width = lists.factors.shape
        rows.list = Ragged.from_lengths(lists.lengths, listed)
        rows.factor = Ragged(np.arange(count + 1) * width, lists.factors.ravel())
        rows.personal, rows.incomplete = lists.personal, lists.incomplete
        rows.stale = np.zeros(count, bool)
        rows.model_version = np.full(count, snapshot.version, np.int32)
        rows.ranked_at = np.full(count, snapshot.ranked_at, np.int64)
        rows.basis = np.full(count, snapshot.state.basis, np.int64)

    def publish(self, tx: Transaction, rows: Users, columns: tuple[str, ...]) -> None:
        """Save `columns` of the locked rows under a new revision, and put their lists on the topic."""
        if not len(rows):
            return
        rows.revision = next_revisions(tx, rows)
        outgoing = list_records(tx, rows, self._cache.items, self._cache.assumed().deployment_id)
        with in_background(self._publisher.deliver, self._topic, outgoing):
            users.save(tx, rows, columns)


def next_revisions(tx: Transaction, rows: Users) -> np.ndarray:
    """For each row, the database's clock in µs, or one more than its last revision if that is higher.

    A counter would give out the same revision again after an abort or a restore.
    """
    return np.maximum(rows.revision + 1, state.clock(tx))
