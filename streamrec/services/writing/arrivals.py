"""Turning rows of the outcome queue into arrays by account."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.services.writing.user_sums import cells_of
from streamrec.settings import Settings
from streamrec.store import aliases, erasures, outcome_queue, outcome_state, prices, shown_items, user_counts
from streamrec.store.database import Transaction
from streamrec.store.impressions import IMPRESSION, Held
from streamrec.store.outcome_queue import NOT_COUNTED, Queued
from streamrec.store.outcome_state import DAY, Group
from streamrec.store.state import State

RESPONSE = np.dtype([("item", "i4"), ("time", "i8")])  # a positive event, with the catalogue's key
OF_ERASED, UNKNOWN_GROUP = "impression of an erased user", "impression past the limit of slots and variants"
MOST_UNKNOWN_GROUPS = 200
_USERS = pl.Schema({"user_id": pl.String(), "user": pl.Int64()})
PURCHASE = "purchase"
_MOST_REVENUE = 1e12  # of one event, so that squares stay finite


class Arrivals(NamedTuple):
    """Records are in the order of their users, who are positions in `ids`."""

    ids: list[str]  # no device is among them
    devices: list[list[str]]  # for each, those of their devices that were named
    logged_in: NDArray[np.bool_]  # whether a device has just joined them
    cells: Held  # CELL: what the events add
    responses: Held  # RESPONSE
    impressions: Held  # IMPRESSION, with any repeats

    def between(self, users: slice) -> Arrivals:
        held = (each.between(users) for each in (self.cells, self.responses, self.impressions))
        return Arrivals(self.ids[users], self.devices[users], self.logged_in[users], *held)


class ArrivalReader:
    """For one transaction, which holds the lock of `outcome_state`. `dropped` counts impressions by cause."""

    def __init__(self, tx: Transaction, settings: Settings, now: State) -> None:
        self._tx, self._now = tx, now
        self._configured = {Group(slot.name) for slot in settings.all_slots}
        self._keys = {group: key for key, group in outcome_state.groups(tx).items()}
        self._unknown = sum(map(self._is_unknown, self._keys))
        self.dropped = Counter[str]()

    def read(self, queued: list[Queued]) -> Arrivals:
        """A device whose doubles are still in the queue stands for itself, so that they can be found in its counts."""
        sent_as = pl.concat([each.rows["user_id"] for each in queued]).unique().to_list()
        if accounts := aliases.accounts_of(self._tx, sent_as):
            apart = outcome_queue.devices_with_doubles(self._tx)  # read second, as they commit with their links
            accounts = {device: account for device, account in accounts.items() if device not in apart}
        ids = sorted({accounts.get(user_id, user_id) for user_id in sent_as})
        places, devices = {user_id: place for place, user_id in enumerate(ids)}, [list[str]() for _ in ids]
        for device, account in accounts.items():
            places[device] = places[account]
            devices[places[account]].append(device)
        users = pl.DataFrame({"user_id": list(places), "user": list(places.values())}, _USERS)
        logged_in = np.zeros(len(ids), np.bool_)
        found = [[Held(np.empty(0, "i8"), np.empty(0, kind))] for kind in (user_counts.CELL, RESPONSE, IMPRESSION)]
        cells, responses, shown = found
        for kind, groups, rows in _alike(queued):
            rows = rows.join(users, "user_id", maintain_order="left")
            if kind in (outcome_queue.LOGINS, outcome_queue.DOUBLES):
                logged_in[rows["user"].to_numpy()] = True
            elif kind == outcome_queue.EVENTS:
                cells += self._cells(rows, groups)
                responses.append(_held(rows.filter("positive"), RESPONSE))
            else:
                shown.append(self._impressions(rows, groups))
        return Arrivals(ids, devices, logged_in, *(Held.joined(*parts).by_user() for parts in found))

    def _cells(self, rows: pl.DataFrame, groups: tuple[Group, ...]) -> Iterator[Held]:
        rows = rows.filter(pl.col("group").arr.first() != NOT_COUNTED)
        user, time, types = (rows[name].to_numpy() for name in ("user", "time", "type"))
        positive, revenue = rows["positive"].to_numpy(), revenue_of(self._tx, rows, self._now)
        keys = np.array(list(map(self._key, groups)))
        for group, hit in zip(keys[rows["group"].to_numpy()].T, rows["hit"].to_numpy().T, strict=True):
            yield cells_of(user, group, time, user_counts.EVENTS, 1)
            yield cells_of(user, group, time, user_counts.POSITIVE, positive)
            yield cells_of(user, group, time, user_counts.HITS, hit)
            yield cells_of(user, group, time, user_counts.REVENUE, revenue)
            yield cells_of(user, group, time, user_counts.FIRST_TYPE + types, 1)

    def _impressions(self, rows: pl.DataFrame, groups: tuple[Group, ...]) -> Held:
        rows = rows.filter(pl.col("time") >= outcome_state.first_day(self._tx) * DAY)
        rows = self._keeping(rows, ~self._erased(rows), OF_ERASED)
        has_room = [not self._is_unknown(group) or self._admits(group) for group in groups]
        keys = np.array([self._key(group) if room else -1 for group, room in zip(groups, has_room, strict=True)])
        rows = rows.with_columns(group=keys[rows["group"].to_numpy()])
        rows = self._keeping(rows, rows["group"].to_numpy() >= 0, UNKNOWN_GROUP)
        item_ids = rows["item_id"].unique()
        item_keys = shown_items.give_keys(self._tx, item_ids.to_list())
        item = pl.col("item_id").replace_strict(item_ids, pl.Series(item_keys), return_dtype=pl.Int32)
        return _held(rows.with_columns(item=item, clicked=False), IMPRESSION)

    def _erased(self, rows: pl.DataFrame) -> NDArray[np.bool_]:
        """By the erasure of the id that each was sent under."""
        found, erased = erasures.find(self._tx, rows["user_id"].unique().to_list()), np.zeros(len(rows), np.bool_)
        suspects = rows.with_row_index().filter(pl.col("user_id").is_in(list(found)))
        for (user_id,), own in suspects.partition_by("user_id", as_dict=True).items():
            covered = found[user_id].covers(user_id, own["time"].to_numpy(), own["identity"].to_numpy())
            # A row with no time of its own cannot show that it came after the erasure.
            erased[own["index"].to_numpy()] = covered | ~own["timed"].to_numpy()
        return erased

    def _keeping(self, rows: pl.DataFrame, kept: NDArray[np.bool_], cause: str) -> pl.DataFrame:
        self.dropped[cause] += len(rows) - int(kept.sum())
        return rows.filter(kept)

    def _is_unknown(self, group: Group) -> bool:
        return group.experiment is None and group not in self._configured

    def _admits(self, group: Group) -> bool:
        """A source that reads the wrong field as the slot would otherwise give the report endless rows."""
        if group not in self._keys and self._unknown < MOST_UNKNOWN_GROUPS:
            self._unknown += 1
            self._key(group)
        return group in self._keys

    def _key(self, group: Group) -> int:
        if group not in self._keys:
            self._keys[group] = outcome_state.add_group(self._tx, group)
        return self._keys[group]


def revenue_of(tx: Transaction, events: pl.DataFrame, now: State) -> NDArray[np.float64]:
    """Of each queued event, at the present prices."""
    revenue = np.zeros(len(events))
    if (bought := np.array([kind == PURCHASE for kind in now.event_types])[events["type"].to_numpy()]).any():
        price = prices.of(tx, events["item"].to_numpy()[bought]).clip(-_MOST_REVENUE, _MOST_REVENUE)
        revenue[bought] = (events["value"].to_numpy()[bought] * price).clip(-_MOST_REVENUE, _MOST_REVENUE)
    return revenue


def _alike(queued: list[Queued]) -> Iterator[tuple[str, tuple[Group, ...], pl.DataFrame]]:
    """Frames of one kind with the same groups, joined, since live batches are many and small."""
    frames = defaultdict(list)
    for each in queued:
        frames[each.kind, each.groups].append(each.rows)
    return ((kind, groups, pl.concat(parts, rechunk=True)) for (kind, groups), parts in frames.items())


def _held(rows: pl.DataFrame, kind: np.dtype[np.void]) -> Held:
    records = np.empty(len(rows), kind)
    for name in kind.names or ():
        records[name] = rows[name].to_numpy()
    return Held(rows["user"].to_numpy(), records)
