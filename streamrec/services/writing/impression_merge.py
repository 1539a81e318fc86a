"""Adding impressions to those that users have, each once, and finding which are clicked."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import SECOND
from streamrec.services.writing.arrivals import RESPONSE, Arrivals
from streamrec.services.writing.user_sums import cells_of
from streamrec.store import impressions, shown_items, user_counts
from streamrec.store.database import Transaction
from streamrec.store.impressions import Held
from streamrec.store.outcome_state import DAY
from streamrec.store.state import State

CLICK_WINDOW = 30 * 60 * SECOND
MOST_A_DAY = 10_000  # impressions of one user
REPEATED, TOO_MANY = "repeated impression", "impression past a user's daily limit"

_NO_TIME = np.iinfo(np.int64).max


class MergedImpressions(NamedTuple):
    held: Held  # all that the users now have
    added: NDArray[np.bool_]  # for each of those, whether it is new to its user
    changed: NDArray[np.bool_]  # or else newly clicked
    cells: Held  # what the users' counts gain and lose
    dropped: Counter[str]


def merge(tx: Transaction, new: Arrivals, own: Held, moved: Held, now: State) -> MergedImpressions:
    """`own` is what the users have, and `moved` what their devices have. Of a repeat the first stored stays."""
    every = Held.joined(own, moved, new.impressions)
    position = np.arange(len(every.user))
    added, arrived = position >= len(own.user), position >= len(own.user) + len(moved.user)
    first, allowed = _first_and_allowed(every, added, arrived)
    lost, dropped = every.take(~first & ~arrived), Counter[str]()
    dropped[REPEATED], dropped[TOO_MANY] = int((arrived & ~first).sum()), int((first & ~allowed).sum())
    held, added, arrived = every.take(allowed), added[allowed], arrived[allowed]
    clicked = _newly_clicked(tx, new, held, added | new.logged_in[held.user], now)
    held.records["clicked"] |= clicked
    cells = Held.joined(
        _cells(held.take(arrived), user_counts.IMPRESSIONS, 1),
        _cells(held.take(clicked), user_counts.CLICKS, 1),
        _cells(lost, user_counts.IMPRESSIONS, -1),
        _cells(lost.take(lost.records["clicked"]), user_counts.CLICKS, -1),
    )
    return MergedImpressions(held, added, added | clicked, cells, dropped)


def save(tx: Transaction, ids: list[str], merged: MergedImpressions) -> None:
    """Write the days that have changed."""
    place = _user_and_day(merged.held)
    changed = np.flatnonzero(np.isin(place, np.unique(place[merged.changed])))
    order = changed[np.argsort(place[changed], kind="stable")]
    starts = np.flatnonzero(np.diff(place[order], prepend=-1))
    users, days = np.divmod(place[order[starts]], 2**16)
    records = Ragged(np.append(starts, len(order)), merged.held.records.take(order))
    impressions.save(tx, [ids[user] for user in users.tolist()], days.astype(np.int32), records)


def _user_and_day(held: Held) -> NDArray[np.int64]:
    return held.user << 16 | held.records["time"] // DAY


def _cells(held: Held, figure: int, value: int) -> Held:
    return cells_of(held.user, held.records["group"], held.records["time"], figure, value)


def _first_and_allowed(every: Held, added: NDArray[np.bool_], arrived: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """Which are not repeats; and which of those are within their day's limit, or were stored already."""
    first, identity = np.ones(len(added), np.bool_), pl.Series(every.records["identity"])
    # Few stored ones share an identity with a new one, and only those need a closer look.
    suspects = np.flatnonzero(identity.is_in(identity.filter(added).implode()).to_numpy())
    keys = pl.DataFrame({"identity": identity, "of": every.user << 32 | every.records["item"]})[suspects]
    first[suspects] = keys.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    allowed, busy = first.copy(), np.flatnonzero(first & (np.bincount(every.user)[every.user] > MOST_A_DAY))
    days = pl.DataFrame({"day": _user_and_day(every.take(busy))})
    allowed[busy] = ~arrived[busy] | (
        days.select(pl.col("day").cum_count().over("day"))["day"].to_numpy() <= MOST_A_DAY
    )
    return first, allowed


def _newly_clicked(tx: Transaction, new: Arrivals, held: Held, unchecked: NDArray[np.bool_], now: State) -> NDArray:
    """Events that have just arrived may click any impression. For those marked `unchecked`, so may any in the log."""
    time, earliest = held.records["time"], _earliest(new.responses, len(new.ids))
    places = np.flatnonzero(~held.records["clicked"] & (unchecked | (time + CLICK_WINDOW >= earliest[held.user])))
    item = shown_items.in_catalog(tx, held.records["item"][places])
    places, item = places[item != shown_items.UNKNOWN], item[item != shown_items.UNKNOWN]
    shown = _responses(held.user[places], item, time[places])
    responses = Held.joined(new.responses, _logged_responses(tx, new.ids, shown.take(unchecked[places]), now))
    later = _frame(responses).with_columns(found=True).sort("time")
    matched = (
        _frame(shown)
        .with_columns(place=places)
        .join(later, "of", "semi")
        .sort("time")
        .join_asof(later, on="time", by="of", strategy="forward", tolerance=CLICK_WINDOW, check_sortedness=False)
    )
    clicked = np.zeros(len(time), np.bool_)
    clicked[matched.filter("found")["place"].to_numpy()] = True
    return clicked


def _logged_responses(tx: Transaction, ids: list[str], shown: Held, now: State) -> Held:
    shown, since = shown.by_user(), _earliest(shown, len(ids))
    users, lengths = np.unique_counts(shown.user)
    items = Ragged.from_lengths(lengths, np.ascontiguousarray(shown.records["item"]))
    rows = impressions.responses(tx, [ids[user] for user in users.tolist()], since[users], items)
    events = rows.weighted(rows.user_key.astype(np.int32), now)
    return _responses(users[events.user], events.item, events.time).take(events.strength > 0)


def _responses(user: NDArray[np.int64], item: NDArray[np.int32], time: NDArray[np.int64]) -> Held:
    return Held(user, np.asarray(np.rec.fromarrays([item, time], RESPONSE)))


def _earliest(held: Held, users: int) -> NDArray[np.int64]:
    earliest = np.full(users, _NO_TIME)
    np.minimum.at(earliest, held.user, np.ascontiguousarray(held.records["time"]))
    return earliest


def _frame(held: Held) -> pl.DataFrame:
    return pl.DataFrame({"of": held.user << 32 | held.records["item"], "time": held.records["time"]})
