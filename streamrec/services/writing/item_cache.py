"""A cache of item keys and of each item's id as JSON. Keys never change, short of a restore."""

import threading

import msgspec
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
        self.json = np.empty(0, np.uint8)
        self.spans = np.zeros((0, 2), np.int64)  # by key: start and size in `json`; size 0 until loaded
        self._filled = 0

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

    def load_json(self, tx: Transaction, keys: NDArray[np.int32]) -> None:
        """Make sure that `spans` covers these keys."""
        self.spans = _grown(self.spans, int(keys.max(initial=-1)) + 1)
        missing = np.unique(keys[self.spans[keys, 1] == 0])
        if not len(missing):
            return
        found = items.by_key(tx, missing)
        texts = [msgspec.json.encode(found[key].id) for key in missing.tolist()]
        sizes = np.fromiter(map(len, texts), np.int64)
        start, self._filled = self._filled, self._filled + int(sizes.sum())
        self.json = _grown(self.json, self._filled)
        self.json[start : self._filled] = np.frombuffer(b"".join(texts), np.uint8)
        self.spans[missing] = np.column_stack([start + np.cumsum(sizes) - sizes, sizes])


def _grown(array: NDArray, length: int) -> NDArray:
    """With room for `length` rows, doubling so that growth stays cheap."""
    return array if length <= len(array) else np.concatenate([array, np.zeros((length, *array.shape[1:]), array.dtype)])
