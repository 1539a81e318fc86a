"""Adding events to the log and to their users' vectors. Workers and imports both come through here."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.events.batch import NO_WEIGHT
from streamrec.history.histories import Events
from streamrec.history.observations import OBSERVATION, observe
from streamrec.services.runtime import metrics
from streamrec.services.runtime.background import in_background
from streamrec.services.writing.item_cache import ItemCache
from streamrec.store import erasures, items, log, state, trend, users
from streamrec.store.activity import LOGGED
from streamrec.store.database import ContentionError, Database, Transaction
from streamrec.store.log import LogRows
from streamrec.store.state import State
from streamrec.store.users import Users

ERASED, DUPLICATE = "erased user", "already logged"


@dataclass(frozen=True)
class PreparedEvents:
    """Events ready for the log, but for their users' keys."""

    user_ids: list[str]  # distinct, in byte order
    rows: LogRows  # `user_key` is a position in `user_ids`
    untimed: NDArray[np.bool_]
    dropped: Counter[str]
    assumed: State  # which their item keys and types rest on


class EventWriter:
    """Threads may prepare and record at the same time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._expect_resends = False
        self._assumed: State | None = None
        self.catalog = ItemCache(database)

    def state(self, tx: Transaction, assumed: State | None = None) -> State:
        """Read the state row, and fail the transaction if what it has assumed so far no longer holds."""
        assumed, now = assumed or self._assumed, state.read(tx)
        if self._assumed and self._assumed.database_epoch != now.database_epoch:
            self.catalog = ItemCache(self._database)
        self._assumed = now
        if assumed and assumed.database_epoch != now.database_epoch:
            raise ContentionError("the database has been restarted or restored")
        if assumed and assumed.weights_version != now.weights_version:
            raise ContentionError("the event weights have changed")
        return now

    def forget(self) -> None:
        self._assumed, self.catalog = None, ItemCache(self._database)

    def assume(self) -> State:
        """The state as last read. `state` checks it inside the transaction."""
        if self._assumed is None:
            with self._database.transaction() as tx:
                self._assumed = state.read(tx)
        return self._assumed

    def prepare(self, events: pl.DataFrame, now: int) -> PreparedEvents:
        """What comes before the transaction: drop repeats and types without a weight, and give new items their keys."""
        assumed = self.assume()
        kinds, kind_of_row = _distinct(events["type"])
        codes = [assumed.event_types.index(kind) if kind in assumed.weights else -1 for kind in kinds]
        types = np.array(codes, np.int16)[kind_of_row]
        counted = events.filter(types >= 0) if -1 in codes else events
        (user_ids, user_of_row), (item_ids, item_of_row) = _distinct(counted["user_id"]), _distinct(counted["item_id"])
        times = counted["time"]
        rows = LogRows(
            user_key=user_of_row,
            identity=counted["identity"].to_numpy(),
            at=(times.fill_null(now) if times.has_nulls() else times).to_numpy(),
            value=counted["value"].to_numpy(),
            item_key=self.catalog.keys(item_ids)[item_of_row],
            type=types[types >= 0],
            skipped=counted["skipped"].to_numpy(),
        )
        kept, untimed = rows.distinct(), times.is_null().to_numpy()
        dropped = Counter({NO_WEIGHT: len(events) - len(counted), DUPLICATE: len(counted) - len(kept)})
        return PreparedEvents(user_ids, rows.take(kept), untimed[kept], dropped, assumed)

    def record(
        self, tx: Transaction, entries: PreparedEvents, rank: Callable[[Users], None] | None = None
    ) -> tuple[Users, Counter[str]]:
        """Lock, append, merge. Returns the users with something new, not yet saved, and what became of the events.

        `rank` works on those users while Postgres appends. It must change nothing else, as it may be called again.
        """
        # Lock first. Appending first deadlocks on resent events, and lets an erasure miss one.
        with metrics.LOCK_WAIT_SECONDS.time():
            locked = users.lock(tx, entries.user_ids, (*users.HISTORY, "revision"))
        now = self.state(tx, entries.assumed)
        recompute_outdated(tx, locked, now)
        allowed = _not_erased(tx, entries)
        rows = allowed._replace(user_key=locked.key[allowed.user_key])
        # Resends are rare and come in runs, so look for them only after meeting one.
        for look_first in (self._expect_resends, True):
            new = log.not_logged(tx, rows) if look_first else rows
            with in_background(log.append, tx, new) as appended:
                events, merged = new.as_events(locked.key, now), copy(locked)
                observations = observe(locked.vector, _without_bots(events, locked))
                touched = merged.where(add_events(merged, events, now))
                if rank:
                    rank(touched)
            if appended.result():
                break
        else:
            raise RuntimeError("an event was logged by someone who did not hold its user's lock")
        self._expect_resends = len(new.at) < len(rows.at)
        trend.enqueue(tx, observations.tobytes(), OBSERVATION.itemsize)
        users.delete(tx, merged.key[merged.event_count == 0])
        logged, resent, erased = len(new.at), len(rows.at) - len(new.at), len(entries.rows.at) - len(rows.at)
        return touched, entries.dropped + Counter({LOGGED: logged, DUPLICATE: resent, ERASED: erased})

    def prepare_items(self, rows: pl.DataFrame) -> None:
        self.assume()
        self.catalog.keys(rows["item_id"].to_list())

    def record_items(self, tx: Transaction, rows: pl.DataFrame) -> None:
        """The last word on each title, and on each item's availability, wins."""
        self.state(tx)
        titles, availability = (
            dict(rows.select("item_id", name).drop_nulls().rows()) for name in ("title", "available")
        )
        items.update(tx, titles, availability)


def add_events(rows: Users, events: Events, now: State) -> NDArray[np.bool_]:
    """Give these rows new columns with the events merged in, and say which changed. A bot keeps only a count."""
    added = np.bincount(events.user, minlength=len(rows))
    rows.event_count, rows.last_active = rows.event_count + added, rows.last_active.copy()
    np.maximum.at(rows.last_active, events.user, events.time)
    merged = rows.vector.merge(_without_bots(events, rows))
    rows.bot = rows.bot | (merged.lengths > now.max_items_per_user)
    rows.vector = merged.cleared(rows.bot)
    return added > 0


def recompute(tx: Transaction, rows: Users, which: NDArray[np.bool_], now: State) -> None:
    """Derive these rows afresh from the log, in memory."""
    positions = np.flatnonzero(which)
    parts = log.split_by_events(rows.event_count[positions], log.EVENTS_PER_PART)
    rows.event_count[which], rows.last_active[which], rows.bot[which] = 0, 0, False
    rows.weights_version[which] = now.weights_version
    rows.vector = rows.vector.cleared(which)
    for part in (positions[part] for part in parts):
        events = log.read(tx, rows.key[part], now)
        add_events(rows, events._replace(user=part[events.user].astype(np.int32)), now)


def recompute_outdated(tx: Transaction, rows: Users, now: State) -> None:
    """So that no vector ever mixes old weights with new."""
    rows.weights_version[rows.event_count == 0] = now.weights_version
    if (outdated := rows.weights_version != now.weights_version).any():
        recompute(tx, rows, outdated, now)


def save_unranked(tx: Transaction, rows: Users, *also: str) -> None:
    """Store changed vectors, and leave their lists to the workers."""
    if len(rows):
        rows.stale = np.ones(len(rows), bool)
        users.save(tx, rows, (*users.HISTORY, "stale", *also))
        state.mark(tx, "vectors_changed")


def _distinct(texts: pl.Series) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct texts in byte order, and each row's place among them."""
    distinct = pl.Enum(texts.unique().sort())
    return distinct.categories.to_list(), texts.cast(distinct).to_physical().to_numpy().astype(np.int64)


def _without_bots(events: Events, rows: Users) -> Events:
    return events.take(~rows.bot[events.user]) if rows.bot.any() else events


def _not_erased(tx: Transaction, entries: PreparedEvents) -> LogRows:
    erased = erasures.find(tx, entries.user_ids)
    if not erased:
        return entries.rows
    never = np.iinfo(np.int64).min
    until = np.array([erased.get(user, never) for user in entries.user_ids], np.int64)[entries.rows.user_key]
    # A row with no time of its own cannot show that it came after the erasure.
    return entries.rows.take((until == never) | (entries.rows.at > until) & ~entries.untimed)
