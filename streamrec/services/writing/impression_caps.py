"""`max_impressions` for stored users: what they have been shown in vain, and whose lists that has outdated."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import NEVER
from streamrec.history.histories import Histories
from streamrec.ranking.eligibility import SHOWN
from streamrec.settings.slots import Slot
from streamrec.store import impressions, shown_items, state, users
from streamrec.store.database import Transaction
from streamrec.store.impressions import Held
from streamrec.store.state import State


def lowest(rules: Iterable[Slot]) -> int | None:
    """The lowest `max_impressions` among these rules, if any has one."""
    return min((each.max_impressions for each in rules if each.max_impressions), default=None)


def unanswered(tx: Transaction, ids: list[str], histories: Histories, cap: int | None) -> Ragged | None:
    """`Context.shown` for these users and their histories, good for any cap from `cap` up. None without a cap."""
    if not cap:
        return None
    rows = [Ragged.from_lengths([], np.empty(0, SHOWN))]
    for part in impressions.parts_of(impressions.counts(tx, ids)):
        held = impressions.read(tx, ids[part])
        held = held.take(_times_shown(held) >= cap)
        item = shown_items.in_catalog(tx, held.records["item"])
        known = item != shown_items.UNKNOWN
        pairs, times = held.user[known] << 32 | item[known], held.records["time"][known]
        pairs, counts = np.unique_counts(pairs[times > _last_seen(histories.take(np.r_[part]), pairs)])
        shown = np.asarray(np.rec.fromarrays([pairs & 0xFFFFFFFF, counts], SHOWN))
        rows.append(Held(pairs >> 32, shown).rows(len(ids[part])))
    return Ragged.joined(rows)


def reached(tx: Transaction, ids: list[str], held: Held, added: NDArray[np.bool_], now: State) -> dict[str, set[int]]:
    """By user, the keys of the items that the `added` impressions may have put past the cap of a pushed slot."""
    found: dict[str, set[int]] = {}
    if cap := lowest(now.pushed_rules):
        held = held.take(added & (_times_shown(held) >= cap))
        items = shown_items.in_catalog(tx, held.records["item"])
        known = items != shown_items.UNKNOWN
        for user, item in zip(held.user[known].tolist(), items[known].tolist(), strict=True):
            found.setdefault(ids[user], set()).add(item)
    return found


def outdate_lists(tx: Transaction, items: dict[str, set[int]]) -> None:
    """Have workers rank again the users whose lists hold any of their `items`. Only a changed list is published."""
    if not items:
        return
    # Under their locks, so that a worker either has written its list already, or will see these impressions.
    rows = users.lock_existing(tx, users.read(tx, list(items), []).key, ("list", "slot_lists"), wait=True)
    outdated = [
        any(not items[user_id].isdisjoint(lists.row(row)["item"].tolist()) for lists in (rows.list, rows.slot_lists))
        for row, user_id in enumerate(rows.id)
    ]
    if len(rows := rows.where(np.array(outdated, np.bool_))):
        rows.basis = np.full(len(rows), -1)
        users.save(tx, rows, ("basis",))
        state.mark(tx, "vectors_changed")


def _times_shown(held: Held) -> NDArray[np.intp]:
    """For each impression, how many its user has of its item."""
    _, pair, counts = np.unique(held.user << 32 | held.records["item"], return_inverse=True, return_counts=True)
    return counts[pair]


def _last_seen(histories: Histories, pairs: NDArray[np.int64]) -> NDArray[np.int64]:
    """The time in µs of the latest event, or NEVER, for each `user << 32 | item`."""
    own = Held.of_rows(histories)
    known, times = np.append(own.user << 32 | own.records["item"], -1), np.append(own.records["last_seen"], NEVER)
    place = np.searchsorted(known[:-1], pairs)
    return np.where(known[place] == pairs, times[place], NEVER)
