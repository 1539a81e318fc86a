"""The lists that a worker may have written after their snapshot was outdated, and so behind another's refresh."""

import time

import numpy as np
from numpy.typing import NDArray

from streamrec.broker.publisher import Publisher
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.worker.shares import Share
from streamrec.services.writing.list_publisher import ListPublisher
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings import Settings
from streamrec.store.users import Users

NO_KEYS = np.empty(0, np.int64)


class RecentLists(ListPublisher):
    """Remembers whom it has ranked outside the worker's share, until the snapshot is known to have outlasted that."""

    def __init__(self, settings: Settings, cache: StoreCache, publisher: Publisher) -> None:
        super().__init__(settings, cache, publisher)
        self._ranked: list[NDArray[np.int64]] = []
        self._written: list[tuple[float, NDArray[np.int64]]] = []  # each with a time by which it was committed

    def rank(self, rows: Users, snapshot: RankingSnapshot) -> None:
        self._ranked.append(rows.key)
        super().rank(rows, snapshot)

    def note_committed(self, share: Share) -> None:
        """Call it between transactions."""
        if self._ranked and len(others := share.others(np.concatenate(self._ranked))):
            self._written.append((time.monotonic(), others))
        self._ranked.clear()

    def forget_before(self, moment: float) -> None:
        self._written = [(at, keys) for at, keys in self._written if at >= moment]

    @property
    def keys(self) -> NDArray[np.int64]:
        return np.concatenate([NO_KEYS, *(keys for _, keys in self._written)])
