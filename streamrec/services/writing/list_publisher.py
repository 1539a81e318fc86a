"""Ranking and publishing lists. Only the holder of a user's row lock may, and Kafka acknowledges before the commit."""

import numpy as np

from streamrec.arrays.ragged import Ragged
from streamrec.broker.publisher import Publisher
from streamrec.services.runtime.background import in_background
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing import impression_caps, records
from streamrec.services.writing.records import list_records
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings import Settings
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.store import slot_lists, state, users
from streamrec.store.database import ContentionError, Transaction
from streamrec.store.slot_lists import SlotLists, in_slot
from streamrec.store.state import State
from streamrec.store.users import SCORED_ITEM, Users


class ListPublisher:
    """Ranks locked rows, saves them and puts their lists on the output topic."""

    def __init__(self, settings: Settings, cache: StoreCache, publisher: Publisher) -> None:
        self._topics = settings.topics
        self._cache, self._publisher = cache, publisher
        self._ranked_under: State | None = None  # lists name the variants that they were ranked by
        records.warm_up()

    def rank(self, rows: Users, snapshot: RankingSnapshot) -> None:
        """Give the rows new factors and lists, in memory."""
        if snapshot.state.database_epoch != self._cache.assumed().database_epoch:
            raise ContentionError("the model is being reloaded after a restart or restore of the database")
        self._ranked_under = snapshot.state
        by_slot = snapshot.rank_pushed(
            rows.id, rows.history, self._cache.items.undescribed, self._shown(rows, snapshot)
        )
        rows.incomplete = np.logical_or.reduce([each.incomplete for each in by_slot.values()])
        lists = by_slot.pop(DEFAULT_SLOT)
        others = {name: SlotLists(each.items, each.scores, each.personal) for name, each in by_slot.items()}
        rows.slot_lists = slot_lists.pack(others, len(rows))
        filled = lists.items >= 0
        listed = np.empty(np.count_nonzero(filled), SCORED_ITEM)
        listed["item"], listed["score"] = lists.items[filled], lists.scores[filled]
        count, width = lists.factors.shape
        rows.list = Ragged.from_lengths(lists.lengths, listed)
        rows.factor = Ragged(np.arange(count + 1) * width, lists.factors.ravel())
        rows.personal = lists.personal
        rows.stale = np.zeros(count, bool)
        rows.model_version = np.full(count, snapshot.version, np.int32)
        rows.ranked_at = np.full(count, snapshot.ranked_at, np.int64)
        rows.basis = np.full(count, snapshot.state.basis, np.int64)

    def _shown(self, rows: Users, snapshot: RankingSnapshot) -> Ragged | None:
        """In a transaction of its own, since the batch's may be busy with the log."""
        if not (cap := impression_caps.lowest(snapshot.state.pushed_rules)) or not len(rows):
            return None
        with self._cache.database.transaction() as tx:
            return impression_caps.unanswered(tx, rows.id, rows.history, cap)

    def publish(self, tx: Transaction, rows: Users, columns: tuple[str, ...]) -> None:
        """Save `columns` of the locked rows under a new revision, and put their lists on their slots' topics."""
        if not len(rows):
            return
        rows.revision = next_revisions(tx, rows)
        now, items = self._cache.assumed(), self._cache.items
        outgoing = {
            self._topics.of_slot(name): list_records(tx, in_slot(rows, name)[1], name, items, self._ranked_under or now)
            for name in now.list_settings or [DEFAULT_SLOT]
        }
        with in_background(self._publisher.deliver_to_each, outgoing):
            users.save(tx, rows, [name for name in columns if now.ever_pushed or name != "slot_lists"])


def next_revisions(tx: Transaction, rows: Users) -> np.ndarray:
    """For each row, the database's clock in µs, or one more than its last revision if that is higher.

    A counter would give out the same revision again after an abort or a restore.
    """
    return np.maximum(rows.revision + 1, state.clock(tx))
