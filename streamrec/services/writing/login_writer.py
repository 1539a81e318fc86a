"""Applying aliases, for workers and imports alike: each links a device to an account, which takes over its events."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.broker.publisher import Publisher
from streamrec.events.links import KNOWN, Links
from streamrec.history.histories import Histories
from streamrec.history.merging import observe_merge
from streamrec.history.observations import OBSERVATION
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing import histories, tombstones
from streamrec.services.writing.event_writer import DUPLICATE, ERASED
from streamrec.services.writing.list_publisher import next_revisions
from streamrec.services.writing.records import tombstone
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import activity, aliases, erasures, log, outcome_queue, state, trend, users
from streamrec.store.aliases import Link
from streamrec.store.database import Transaction, retrying
from streamrec.store.erasures import Erasure
from streamrec.store.state import State
from streamrec.store.users import Users

_ALIASES_AT_ONCE = 2_000

Save = Callable[[Transaction, Users], None]  # stores accounts' new histories, and sees to their lists


class LoginWriter:
    """`repeat_erasures` runs before each transaction, and returns the state of the database that it has seen to."""

    def __init__(
        self, deployment: Deployment, cache: StoreCache, publisher: Publisher, repeat_erasures: Callable[[], State]
    ) -> None:
        self._deployment, self._cache, self._publisher = deployment, cache, publisher
        self._repeat_erasures = repeat_erasures

    def apply(self, rows: pl.DataFrame, save: Save) -> Counter[str]:
        """Apply rows of ALIAS_COLUMNS in order, in transactions of their own. Returns those dropped, by cause.

        Applying them again changes nothing.
        """
        return sum((self._apply(some, save) for some in rows.iter_slices(_ALIASES_AT_ONCE)), Counter[str]())

    def _apply(self, rows: pl.DataFrame, save: Save) -> Counter[str]:
        if (dropped := self._commit(rows, save)) is not None:
            return dropped
        half = len(rows) // 2
        return self._apply(rows[:half], save) + self._apply(rows[half:], save)

    @retrying
    def _commit(self, rows: pl.DataFrame, save: Save) -> Counter[str] | None:
        """None, with nothing changed, if the histories to merge do not fit in memory together."""
        ids, assumed = list({*rows["user_id"], *rows["previous_id"]}), self._repeat_erasures()
        with self._deployment.database.transaction() as tx:
            locked, now = users.lock(tx, ids, (*users.SUMMARY, "revision")), self._cache.confirm(tx, assumed)
            erased = erasures.find(tx, ids)
            new, renewed, dropped = self._judge(tx, rows, ids, erased)
            place = {user: row for row, user in enumerate(locked.id)}
            devices = np.array([place[link.previous_id] for link in new], np.intp)
            accounts = np.array([place[link.user_id] for link in new], np.intp)
            has_events = locked.event_count[devices] > 0
            givers, takers = devices[has_events], accounts[has_events]
            if len(rows) > 1 and len(histories.parts_of(locked.take(np.union1d(givers, takers)), now)) > 1:
                users.delete(tx, locked.key[locked.event_count == 0])
                return None
            aliases.save(tx, renewed)
            gone = locked.take(devices)
            outcome_queue.note_logins(tx, gone.id)
            revisions = zip(gone.id, next_revisions(tx, gone).tolist(), strict=True)
            # Compaction drops the tombstone of a device's erasure in favour of this one, so it carries that too.
            records = [tombstone(user, at, now.deployment_id, "merged", erased.get(user)) for user, at in revisions]
            if len(givers):
                _merge(tx, locked, givers, takers, now, save)
            tombstones.deliver(self._deployment, self._publisher, now, records)
            unused = np.setdiff1d(np.flatnonzero(locked.event_count == 0), takers)
            users.delete(tx, locked.key[np.union1d(unused, devices)])
        return dropped

    def _judge(
        self, tx: Transaction, rows: pl.DataFrame, ids: list[str], erased: dict[str, Erasure]
    ) -> tuple[list[Link], list[Link], Counter[str]]:
        """The new links; those and the known ones that were named again, at their latest times; and the drops."""
        accounts = aliases.accounts_of(tx, ids)
        links = Links(self._deployment.settings.events.max_devices_per_user, accounts, aliases.device_counts(tx, ids))
        new, latest, dropped, clock = [], dict[str, Link](), Counter[str](), state.clock(tx)
        for user_id, previous_id, time in rows.iter_rows():
            # A row with no time of its own cannot show that it came after an erasure.
            if any(user in erased and (time is None or time <= erased[user].until) for user in (user_id, previous_id)):
                dropped[ERASED] += 1
                continue
            link = Link(previous_id, user_id, clock if time is None else time)
            if cause := links.add(previous_id, user_id):
                dropped[cause] += 1
            else:
                new.append(link)
            if cause in (None, KNOWN):
                latest[previous_id] = max(link, latest.get(previous_id, link))
        return new, list(latest.values()), dropped


def _merge(
    tx: Transaction, locked: Users, devices: NDArray[np.intp], accounts: NDArray[np.intp], now: State, save: Save
) -> None:
    """Give each of `accounts` the events of its counterpart in `devices`. Both are positions in `locked`."""
    distinct, account_of = np.unique(accounts, return_inverse=True)
    before, after = locked.take(np.concatenate([distinct, devices])), locked.take(distinct)
    before.history = users.histories(tx, before)
    histories.recompute_outdated(tx, before, now)
    copies, kept = log.move(tx, locked.key[devices], locked.key[accounts])
    if doubled := len(copies.at):
        events = copies.as_events(locked.key, now)
        senders = [locked.id[device] for device in events.user.tolist()]
        outcome_queue.note_doubles(tx, senders, copies, events.strength > 0, kept)
    after.history = Histories.empty(len(after))
    histories.recompute(tx, after, np.ones(len(after), bool), now)
    seen = observe_merge(before.history, np.concatenate([np.arange(len(after)), account_of]), after.history)
    trend.enqueue(tx, seen.tobytes(), OBSERVATION.itemsize)
    save(tx, after)
    activity.count(tx, "logins", {activity.LOGGED: -doubled, DUPLICATE: doubled})
