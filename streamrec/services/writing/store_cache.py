"""What a writer remembers of the database between transactions, and the check that it still holds."""

from streamrec.services.writing.item_cache import ItemCache
from streamrec.store import state
from streamrec.store.database import ContentionError, Database, Transaction
from streamrec.store.state import State


class StoreCache:
    """The state row as last read, and item keys. Threads may share one."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._assumed: State | None = None
        self.items = ItemCache(database)

    def assumed(self) -> State:
        """The state as last read. Work that rests on it calls `confirm` inside its transaction."""
        if self._assumed is None:
            with self.database.transaction() as tx:
                self._assumed = state.read(tx)
        return self._assumed

    def confirm(self, tx: Transaction, assumed: State | None = None) -> State:
        """Read the state. Raises ContentionError if a restore or new weights have outdated what was assumed."""
        assumed, now = assumed or self._assumed, state.read(tx)
        if self._assumed and self._assumed.database_epoch != now.database_epoch:
            self.items = ItemCache(self.database)
        self._assumed = now
        if assumed and assumed.database_epoch != now.database_epoch:
            raise ContentionError("the database has been restarted or restored")
        if assumed and assumed.weights_version != now.weights_version:
            raise ContentionError("the event weights have changed")
        return now

    def forget(self) -> None:
        self._assumed, self.items = None, ItemCache(self.database)
