"""Loading, recomputing and changing the histories of stored users, in bounded memory."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from streamrec.history.entry import HIDE
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import observe
from streamrec.history.stored import from_stored, to_stored
from streamrec.store import log, state, users
from streamrec.store.columns import Array
from streamrec.store.database import Transaction
from streamrec.store.state import State
from streamrec.store.users import Users

MOST_ENTRIES = 600_000  # of histories and lists together, in one transaction; each takes some 250 bytes at the peak
_SHARD_PAGE = 5_000


class TooManyEntries(Exception):
    """These users' histories do not fit in memory together. Those at each of `parts` do."""

    def __init__(self, parts: list[NDArray[np.intp]]) -> None:
        self.parts = parts


def parts_of(rows: Users, now: State) -> list[NDArray[np.intp]]:
    """Positions of rows that hold `users.SUMMARY`, in runs whose histories and lists fit in memory together."""
    unknown = np.minimum(rows.event_count, now.max_items_per_user)
    lengths = np.where(rows.weights_version == now.weights_version, rows.history_length, unknown)
    part = np.cumsum(lengths + sum(slot.list_length for slot in now.pushed_rules)) // MOST_ENTRIES
    return np.split(np.arange(len(part)), np.flatnonzero(np.diff(part)) + 1)


def lock_with_histories(tx: Transaction, ids: list[str], *also: str) -> Users:
    """As `users.lock`, with `users.SUMMARY` and those histories that are sure to fit. `load` reads the others."""
    return users.lock(tx, ids, (*users.HISTORY, *also), longest=MOST_ENTRIES // max(len(ids), 1))


def load(tx: Transaction, rows: Users, now: State) -> None:
    """Give rows their histories, recomputing any that other weights made. They are locked, or `tx` is a snapshot.

    Raises TooManyEntries, having read nothing more.
    """
    if len(parts := parts_of(rows, now)) > 1:
        raise TooManyEntries(parts)
    if "history" not in vars(rows):
        rows.history = users.histories(tx, rows)
    elif len(lacking := np.flatnonzero(rows.history.lengths < rows.history_length)):
        read = users.histories(tx, Users({"ctid": rows.ctid[lacking]}))
        sources = np.arange(len(rows))
        sources[lacking] = len(rows) + np.arange(len(lacking))
        rows.history = Histories.joined([rows.history, read]).take(sources)
    recompute_outdated(tx, rows, now)


def in_parts(tx: Transaction, rows: Users, now: State) -> Iterator[Users]:
    """The rows, a part at a time, each with its histories as stored."""
    for part in parts_of(rows, now):
        some = rows.take(part)
        some.history = users.histories(tx, some)
        yield some


def shard(tx: Transaction, index: int, shards: int) -> Histories:
    """The histories of the `index`th of `shards` disjoint sets of users, without bots. `tx` is a snapshot."""
    parts, after, now = [Histories.empty(0)], 0, state.read(tx)
    while len(rows := users.page(tx, after, _SHARD_PAGE, users.SUMMARY, index, shards)):
        for some in in_parts(tx, rows, now):
            recompute_outdated(tx, some, now)
            parts.append(some.where(~some.bot).history)
        after = int(rows.key[-1])
    return Histories.joined(parts)


def add_events(rows: Users, events: Events, now: State) -> NDArray[np.bool_]:
    """Give these rows new columns with the events merged in, and say which changed. A bot keeps only its dislikes."""
    added = np.bincount(events.user, minlength=len(rows))
    rows.event_count, rows.last_active = rows.event_count + added, rows.last_active.copy()
    np.maximum.at(rows.last_active, events.user, events.time)
    merged = rows.history.merge(
        events.take(~rows.bot[events.user] | (events.strength < 0) | (events.type == HIDE))
        if rows.bot.any()
        else events
    )
    rows.bot = rows.bot | (merged.lengths > now.max_items_per_user)
    rows.history = merged.dislikes_only(rows.bot)
    rows.history_length = rows.history.lengths.astype(np.int32)
    return added > 0


def recompute(tx: Transaction, rows: Users, which: NDArray[np.bool_], now: State) -> None:
    """Derive the marked rows afresh from the log, in memory."""
    positions = np.flatnonzero(which).astype(np.int32)
    rows.event_count[which], rows.last_active[which], rows.bot[which], rows.history_length[which] = 0, 0, False, 0
    rows.weights_version[which] = now.weights_version
    rows.history = rows.history.cleared(which)
    for events in log.read(tx, rows.key[which], now):
        add_events(rows, events._replace(user=positions[events.user]), now)


def recompute_outdated(tx: Transaction, rows: Users, now: State) -> None:
    """Recompute the rows that were made with other weights, so that no history ever mixes old weights with new."""
    rows.weights_version[rows.event_count == 0] = now.weights_version
    if (outdated := rows.weights_version != now.weights_version).any():
        recompute(tx, rows, outdated, now)


def save_unranked(tx: Transaction, rows: Users, *also: str) -> None:
    """Store changed histories, and the columns in `also`. Workers will rank and publish their lists."""
    if len(rows):
        rows.stale = np.ones(len(rows), bool)
        users.save(tx, rows, (*users.HISTORY, "stale", *also))
        state.mark(tx, "vectors_changed")


@cache
def warm_up() -> None:
    """Compile the kernels that writing needs. Inside a transaction, that would hold its locks for many seconds."""
    events = Events.untyped(np.zeros(2, np.int32), np.arange(2, dtype=np.int32), np.array([1, -1]), np.arange(2))
    histories = Histories.of(events, 1).dislikes_only(np.ones(1, bool))
    observe(from_stored(to_stored(histories.take(np.zeros(1)))), events)
    Array(["text"])
