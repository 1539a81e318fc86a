"""Adding events to the log and to their users' histories, for workers and imports alike."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.catalog.item import records_of
from streamrec.events.batch import count_values
from streamrec.events.retention import EXPIRED, unexpired
from streamrec.events.terms import NO_WEIGHT, Rejection
from streamrec.history.histories import Events
from streamrec.history.observations import OBSERVATION, observe
from streamrec.services.runtime import metrics
from streamrec.services.writing import histories
from streamrec.services.writing.histories import TooManyEntries
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings.events import EventSettings
from streamrec.store import aliases, erasures, item_changes, log, trend, users
from streamrec.store.activity import LOGGED
from streamrec.store.database import Transaction
from streamrec.store.erasures import Erasure
from streamrec.store.log import LogRows
from streamrec.store.state import State
from streamrec.store.users import Users, UsersChangedError

ERASED, DUPLICATE = "erased user", "already logged"


@dataclass(frozen=True)
class PreparedEvents:
    """Events ready for the log, but for their users' keys."""

    user_ids: list[str]  # as they were sent, so some may be devices; distinct, in byte order
    rows: LogRows  # `user_key` is a position in `user_ids`, and rises
    untimed: NDArray[np.bool_]
    dropped: Counter[str]
    unweighted: Counter[str]  # the types of those dropped for having no weight
    assumed: State  # which their item keys and types rest on

    def split(self, parts: list[NDArray[np.intp]]) -> list[PreparedEvents]:
        """By sets of users, given as rising positions in `user_ids`. The last part accounts for what was dropped."""
        pieces = []
        for part in parts:
            which = np.isin(self.rows.user_key, part)
            rows = self.rows.take(which)._replace(user_key=np.searchsorted(part, self.rows.user_key[which]))
            dropped = (self.dropped, self.unweighted) if part is parts[-1] else (Counter(), Counter())
            ids = [self.user_ids[position] for position in part.tolist()]
            pieces.append(PreparedEvents(ids, rows, self.untimed[which], *dropped, self.assumed))
        return pieces


class Locked(NamedTuple):
    """A batch whose users are locked."""

    prepared: PreparedEvents
    users: Users
    state: State
    allowed: int  # how many of its events no erasure covers
    new: LogRows  # those of them that are not known to be resends, with their users' keys


class Merged(NamedTuple):
    """A batch's effects, in memory."""

    touched: Users  # those with new events
    observations: NDArray[np.void]
    unused_keys: NDArray[np.int64]  # of rows that were made for the lock, and got no event
    rows: LogRows  # the new events
    events: Events  # the same, by position in `Locked.users`

    @property
    def logged(self) -> int:
        return len(self.rows.at)


class EventWriter:
    """The steps that add a batch, in the order in which they are taken. Threads may share one."""

    def __init__(self, cache: StoreCache, settings: EventSettings) -> None:
        self._cache, self._settings = cache, settings
        self._expect_resends = False
        self.has_met_devices = False
        histories.warm_up()

    def prepare(self, events: pl.DataFrame, now: int) -> PreparedEvents:
        """Before the transaction: drop old, unweighted and repeated events, and give new items keys. `now` is in µs."""
        assumed, arrived = self._cache.assumed(), len(events)
        events = unexpired(events, self._settings, now)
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
            item_key=self._cache.items.keys(item_ids)[item_of_row],
            type=types[types >= 0],
            skipped=counted["skipped"].to_numpy(),
        )
        kept, untimed = rows.distinct(), times.is_null().to_numpy()
        dropped = Counter({NO_WEIGHT: len(events) - len(counted), DUPLICATE: len(counted) - len(kept)})
        dropped[EXPIRED] = arrived - len(events)
        unweighted = count_values(events["type"].filter(types < 0)) if -1 in codes else Counter()
        return PreparedEvents(user_ids, rows.take(kept), untimed[kept], dropped, unweighted, assumed)

    def lock(self, tx: Transaction, prepared: PreparedEvents) -> Locked:
        """Create, lock and load the users, with its account in each device's place, and leave out erased events.

        Raises ContentionError, or TooManyEntries with positions in `prepared.user_ids`.
        """
        sent = prepared.user_ids
        # Where no device has been met, assume that there is none. Either way, the links are checked under the locks.
        accounts = aliases.accounts_of(tx, sent) if self.has_met_devices else {}
        owners, owner_of = _owners(sent, accounts)
        with metrics.LOCK_WAIT_SECONDS.time():
            rows = histories.lock_with_histories(tx, owners, "revision", "list", "slot_lists")  # for hits
        now = self._cache.confirm(tx, prepared.assumed)
        erased, linked = erasures.find_with_accounts(tx, sent)
        if linked != accounts:
            self.has_met_devices = True
            raise UsersChangedError
        try:
            histories.load(tx, rows, now)
        except TooManyEntries as error:
            raise TooManyEntries([np.flatnonzero(np.isin(owner_of, part)) for part in error.parts]) from None
        allowed = _not_erased(prepared, erased)
        allowed = allowed._replace(user_key=rows.key[owner_of][allowed.user_key])
        new = allowed.take(allowed.distinct()) if accounts else allowed
        # Resends are rare and come in runs, so look for them only after meeting one.
        new = log.not_logged(tx, new) if self._expect_resends else new
        return Locked(prepared, rows, now, len(allowed.at), new)

    def append(self, tx: Transaction, locked: Locked) -> LogRows:
        """Add to the log those of `locked.new` that it lacks, and return them."""
        new = locked.new
        if not log.append(tx, new) and not log.append(tx, new := log.not_logged(tx, new)):
            raise RuntimeError("an event was logged by someone who did not hold its user's lock")
        self._expect_resends = len(new.at) < locked.allowed
        return new

    def merge(self, locked: Locked, new: LogRows) -> Merged:
        """Merge events into copies of their users' rows. It touches no server, so it may run beside `append`."""
        events, rows = new.as_events(locked.users.key, locked.state), copy(locked.users)
        observations = observe(rows.history, _without_bots(events, rows))
        touched = rows.where(histories.add_events(rows, events, locked.state))
        return Merged(touched, observations, rows.key[rows.event_count == 0], new, events)

    def finish(self, tx: Transaction, locked: Locked, merged: Merged) -> Counter[str]:
        """Queue the trend's observations. Returns what became of the events; `merged.touched` is not yet saved."""
        trend.enqueue(tx, merged.observations.tobytes(), OBSERVATION.itemsize)
        users.delete(tx, merged.unused_keys)
        resent, erased = locked.allowed - merged.logged, len(locked.prepared.rows.at) - locked.allowed
        return locked.prepared.dropped + Counter({LOGGED: merged.logged, DUPLICATE: resent, ERASED: erased})

    def prepare_items(self, rows: pl.DataFrame) -> None:
        """Before the transaction: give new items their keys."""
        self._cache.assumed()
        self._cache.items.keys(rows["item_id"].to_list())

    def record_items(self, tx: Transaction, rows: pl.DataFrame) -> list[Rejection]:
        """Apply rows of ITEM_COLUMNS to the catalogue, in order. Returns those that would pass its limits."""
        self._cache.confirm(tx)
        return item_changes.update(tx, records_of(rows))


def _distinct(texts: pl.Series) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct texts in byte order, and each row's place among them."""
    distinct = pl.Enum(texts.unique().sort())
    return distinct.categories.to_list(), texts.cast(distinct).to_physical().to_numpy().astype(np.int64)


def _owners(sent: list[str], accounts: dict[str, str]) -> tuple[list[str], NDArray[np.int64]]:
    """The users whose events these ids' are, in byte order, and each id's place among them."""
    if not accounts:
        return sent, np.arange(len(sent))
    return _distinct(pl.Series([accounts.get(user, user) for user in sent]))


def _without_bots(events: Events, rows: Users) -> Events:
    return events.take(~rows.bot[events.user]) if rows.bot.any() else events


def _not_erased(prepared: PreparedEvents, erased: dict[str, Erasure]) -> LogRows:
    if not erased:
        return prepared.rows
    rows, kept = prepared.rows, np.ones(len(prepared.untimed), bool)
    for position, user_id in enumerate(prepared.user_ids):
        if erasure := erased.get(user_id):
            own = slice(*np.searchsorted(rows.user_key, [position, position + 1]))
            # A row with no time of its own cannot show that it came after the erasure.
            kept[own] = ~prepared.untimed[own] & ~erasure.covers(user_id, rows.at[own], rows.identity[own])
    return rows.take(kept)
