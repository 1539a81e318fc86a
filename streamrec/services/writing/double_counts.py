"""Taking out of the report a device's copy of an event that another of the account's ids had sent too.

Counts are kept by day and not by event. So a copy is looked for among its device's counts for its day and type.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from streamrec.arrays.ragged import Ragged
from streamrec.services.writing import user_sums
from streamrec.services.writing.arrivals import PURCHASE, revenue_of
from streamrec.store import aliases, outcome_queue, outcome_state, totals, user_counts
from streamrec.store.database import Transaction
from streamrec.store.impressions import Held
from streamrec.store.outcome_state import DAY, Group
from streamrec.store.state import State
from streamrec.store.user_counts import CELL, DAYS_KEPT, EARLIER, EVENTS, FIRST_TYPE, HITS, POSITIVE, REVENUE

_USERS_AT_ONCE = 2_000  # and the rest of one account's devices

type _Figures = defaultdict[int, float]


class _Copy(NamedTuple):
    """Times are in µs. `kept_time` and `kept_type` are those of the copy that the log keeps."""

    user_id: str
    time: int
    type: int
    positive: bool
    revenue: float
    kept_time: int
    kept_type: int


class _Counts:
    """Some users' cells, in a form that can be changed one event at a time."""

    def __init__(self, ids: list[str], cells: Ragged, groups: dict[int, Group], today: int) -> None:
        self._places, self._groups, self._today = {user: place for place, user in enumerate(ids)}, groups, today
        self._days = defaultdict[tuple[int, int], dict[int, _Figures]](dict)  # by user and day, then by group
        held = user_sums.summed(Held.of_rows(cells), today)
        for user, (group, day, figure, value) in zip(held.user.tolist(), held.records.tolist(), strict=True):
            self._days[user, day].setdefault(group, defaultdict(float))[figure] = value

    def holding(self, user_id: str, time: int, kind: int) -> dict[str, list[_Figures]]:
        """By slot, the figures that count such an event. Those of the run that was going on at its time come first."""
        day = time // DAY if time // DAY > self._today - DAYS_KEPT else EARLIER
        by_group, found = self._days[self._places[user_id], day], defaultdict(list)
        for key in sorted(by_group, key=lambda key: (self._groups[key].started > time, -self._groups[key].started)):
            if by_group[key][FIRST_TYPE + kind] > 0:
                found[self._groups[key].slot].append(by_group[key])
        return found

    def rows(self) -> Ragged:
        cells = [
            (user, (group, day, figure, value))
            for (user, day), by_group in self._days.items()
            for group, figures in by_group.items()
            for figure, value in figures.items()
        ]
        held = Held(np.array([user for user, _ in cells], np.int64), np.array([cell for _, cell in cells], CELL))
        return user_sums.summed(held, self._today).rows(len(self._places))


def take_back(tx: Transaction, doubles: pl.DataFrame, now: State, today: int) -> None:
    """`doubles` are still in the queue, so their devices' counts have not yet joined their accounts'."""
    groups = outcome_state.groups(tx)
    purchases = FIRST_TYPE + now.event_types.index(PURCHASE) if PURCHASE in now.event_types else None
    doubles = doubles.with_columns(revenue=revenue_of(tx, doubles, now)).select(_Copy._fields)
    for family_of in _families(tx, set(doubles["user_id"])):
        ids = list(family_of)
        counts = _Counts(ids, old := user_counts.read(tx, ids), groups, today)
        for copy in map(_Copy._make, doubles.filter(pl.col("user_id").is_in(ids)).iter_rows()):
            others = (user for user in family_of[copy.user_id] if user != copy.user_id)
            # An imported copy may never have been counted. The other one then stays.
            twice = {slot for user in others for slot in counts.holding(user, copy.kept_time, copy.kept_type)}
            for slot, (figures, *_) in counts.holding(copy.user_id, copy.time, copy.type).items():
                if slot in twice:
                    _subtract(figures, copy, purchases)
        user_counts.save(tx, ids, new := counts.rows())
        user_counts.delete(tx, list(compress(ids, new.lengths == 0)))
        totals.add(tx, user_sums.change_in_totals(old, new))


def _families(tx: Transaction, devices: set[str]) -> Iterator[dict[str, list[str]]]:
    """For some ids at a time, their family: the account of one of `devices`, and its devices that are counted apart."""
    accounts = aliases.accounts_of(tx, sorted(outcome_queue.devices_with_doubles(tx)))
    by_account = {accounts[device]: [accounts[device]] for device in sorted(devices & accounts.keys())}
    for device, account in accounts.items():
        if account in by_account:
            by_account[account].append(device)
    some = dict[str, list[str]]()
    for number, family in enumerate(by_account.values(), 1):
        some |= dict.fromkeys(family, family)
        if len(some) >= _USERS_AT_ONCE or number == len(by_account):
            yield some
            some = {}


def _subtract(figures: _Figures, copy: _Copy, purchases: int | None) -> None:
    """Whether the copy was a hit is not kept. It is taken for one if most of the day's positive events were."""
    figures[EVENTS] -= 1
    figures[FIRST_TYPE + copy.type] -= 1
    if figures[POSITIVE] and (copy.positive or figures[POSITIVE] > figures[EVENTS]):
        figures[HITS] -= 2 * figures[HITS] > figures[POSITIVE]
        figures[POSITIVE] -= 1
    figures[REVENUE] = figures[REVENUE] - copy.revenue if purchases and figures[purchases] else 0
