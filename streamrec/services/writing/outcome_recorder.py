"""Queueing a batch's events and impressions for the report. Each costs the batch one insert, and no lock."""

import time
from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.history.histories import Events
from streamrec.services.writing.event_writer import Locked, Merged
from streamrec.settings import Settings
from streamrec.store import aliases, outcome_queue, outcome_state, state
from streamrec.store.database import Transaction
from streamrec.store.outcome_queue import NOT_COUNTED
from streamrec.store.outcome_state import DAY, Group
from streamrec.store.slot_lists import in_slot
from streamrec.store.state import State
from streamrec.store.users import SCORED_ITEM, Users

EXPIRED = "expired impression"


def first_day_kept(settings: Settings, now: int) -> int:
    """The first day whose impressions have not expired at this time in µs."""
    return max(now // DAY - settings.report.impression_days, settings.events.oldest_kept(now) // DAY)


class OutcomeRecorder:
    """Gives records their variants and finds hits, both as of their arrival. Threads may share one.

    With `importing`, events from before there were lists are not counted, and those from before an experiment take no
    part in it. But all count from the first day of the impressions that this recorder has been given.
    """

    def __init__(self, settings: Settings, importing: bool = False) -> None:
        self._settings, self._importing = settings, importing
        self._shown_since = np.iinfo(np.int64).max  # µs
        self._slots = [slot.name for slot in settings.all_slots]
        no_lists = Ragged.from_lengths([], np.empty(0, SCORED_ITEM))
        _listed(*no_lists.arrays, np.empty(0, np.int32), np.empty(0, np.int32))  # compiled before any lock is held

    def record_events(self, tx: Transaction, locked: Locked, merged: Merged) -> None:
        """Queue the events that the log has just gained. A hit is on a list as it was before this batch."""
        rows, now, logged, events = locked.users, locked.state, merged.rows, merged.events
        if not len(events.time):
            return
        positive = events.strength > 0
        slots = sorted({*self._slots, *now.slots, *now.experiments})
        group, groups = self._groups_of(rows.id, events, slots, now)
        hit = np.zeros(group.shape, np.bool_)
        for place, slot in enumerate(slots):
            if slot in now.slots:
                hit[:, place] = positive & _in_last_list(rows, slot, events)
        columns = {"item": events.item, "time": events.time, "type": logged.type, "value": logged.value}
        user_ids = pl.Series(rows.id, dtype=pl.String).gather(events.user)
        frame = pl.DataFrame({"user_id": user_ids, **columns, "positive": positive, "group": group, "hit": hit})
        if self._importing:
            counted = events.time >= self._shown_since
            if now.list_settings:
                counted |= events.time >= outcome_state.created(tx)
            group[~counted] = NOT_COUNTED  # but it may click an impression
            frame = frame.with_columns(group=group).filter(counted | (positive & (events.time >= self._oldest_kept())))
        outcome_queue.append(tx, outcome_queue.EVENTS, frame, groups, len(slots))

    def record_impressions(self, tx: Transaction, rows: pl.DataFrame) -> Counter[str]:
        """`rows` has IMPRESSION_COLUMNS. Returns those dropped, by cause; repeats and erasures are found later."""
        if not len(rows):
            return Counter()
        now, times = state.read(tx), pl.col("time")
        kept = rows.with_columns(times.fill_null(time.time_ns() // 1000), timed=times.is_not_null())
        kept = kept.filter(times >= self._oldest_kept())
        if self._importing and len(kept):
            self._shown_since = min(self._shown_since, kept.select(times.min()).item() // DAY * DAY)
        for slot, experiment in now.experiments.items():
            unnamed = (pl.col("slot") == slot) & pl.col("variant").is_null()
            if ids := kept.filter(unnamed)["user_id"].unique().to_list():
                accounts = aliases.accounts_of(tx, ids)
                names = pl.Series(experiment.variants).gather(experiment.assign([accounts.get(i, i) for i in ids]))
                assigned = pl.col("user_id").replace_strict(ids, names, default=None)
                kept = kept.with_columns(variant=pl.when(unnamed).then(assigned).otherwise("variant"))
        pairs = kept.select("slot", "variant").unique().sort(pl.all())
        groups = [_group(slot, variant, now) for slot, variant in pairs.rows()]
        kept = kept.join(pairs.with_row_index("group"), pairs.columns, nulls_equal=True, maintain_order="left")
        outcome_queue.append(tx, outcome_queue.IMPRESSIONS, kept.drop(pairs.columns), groups)
        return Counter({EXPIRED: len(rows) - len(kept)})

    def _oldest_kept(self) -> int:
        return first_day_kept(self._settings, time.time_ns() // 1000) * DAY

    def _groups_of(
        self, user_ids: list[str], events: Events, slots: list[str], now: State
    ) -> tuple[NDArray[np.int16], list[Group]]:
        """(events, slots): positions in the list of groups, which is returned too."""
        group, groups = np.empty((len(events.time), len(slots)), np.int16), list[Group]()
        for place, slot in enumerate(slots):
            group[:, place] = len(groups)
            groups.append(Group(slot))
            if experiment := now.experiments.get(slot):
                started = min(now.experiment_starts[slot], self._shown_since)
                takes_part = events.time >= started if self._importing else True
                group[:, place] += (1 + experiment.assign(user_ids)[events.user]) * takes_part
                groups += [_group(slot, variant, now) for variant in experiment.variants]
        return group, groups


def _group(slot: str, variant: str | None, now: State) -> Group:
    if (experiment := now.experiments.get(slot)) and variant in experiment.variants:
        return Group(slot, experiment.name, variant, now.experiment_starts[slot])
    return Group(slot, None, variant)


def _in_last_list(rows: Users, slot: str, events: Events) -> NDArray[np.bool_]:
    has, own = in_slot(rows, slot)
    lengths = np.zeros(len(rows), np.int64)
    lengths[has] = own.list.lengths
    lists = Ragged.from_lengths(lengths, own.list.entries)
    return _listed(*lists.arrays, np.array(events.user), np.array(events.item))


@kernel
def _listed(starts: NDArray, lists: NDArray, user: NDArray, item: NDArray) -> NDArray:
    found = np.zeros(len(user), np.bool_)
    for event in range(len(user)):
        for entry in lists[starts[user[event]] : starts[user[event] + 1]]:
            found[event] |= entry["item"] == item[event]
    return found
