"""A cache of items' keys and ids. Keys never change, short of a restore."""

import threading

import numpy as np
from numpy.typing import NDArray

from streamrec.store import items
from streamrec.store.database import Database, Transaction

_MOST_CACHED_KEYS = 1_000_000


class ItemCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys: dict[str, int] = {}
        self._naming = threading.Lock()  # two threads inserting one item would waste a key
        self._ids = np.empty(0, object)  # by key
        self._loaded = np.zeros(0, np.bool_)

    def keys(self, ids: list[str]) -> NDArray[np.int32]:
        """New ids get their keys in a transaction of their own, so that a batch holds no locks on items."""
        with self._naming:
            known = self._keys = {} if len(self._keys) > _MOST_CACHED_KEYS else self._keys
            if new := set(ids).difference(known):
                with self._database.transaction() as tx:
                    given = items.give_keys(tx, list(new))
                known.update(given)
        return np.fromiter(map(known.__getitem__, ids), np.int32, len(ids))

    def undescribed(self, most: int) -> NDArray[np.int32]:
        """As `items.undescribed`, and never cached, since a batch may just have added some."""
        with self._database.transaction() as tx:
            return items.undescribed(tx, most)

    def ids(self, tx: Transaction, keys: NDArray[np.int32]) -> list[str]:
        """The id of each of these keys."""
        size = int(keys.max(initial=-1)) + 1
        self._ids, self._loaded = _grown(self._ids, size), _grown(self._loaded, size)
        if len(missing := np.unique(keys[~self._loaded[keys]])):
            found = items.by_key(tx, missing)
            self._ids[missing], self._loaded[missing] = [found[key].id for key in missing.tolist()], True
        return self._ids[keys].tolist()


def _grown(array: NDArray, length: int) -> NDArray:
    """With room for `length` rows, doubling so that growth stays cheap."""
    return array if length <= len(array) else np.concatenate([array, np.zeros((length, *array.shape[1:]), array.dtype)])
