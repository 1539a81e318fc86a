"""Counting transitions. An item's followers are the items that users go on to like soon after it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.history.entry import NEVER, SECOND
from streamrec.history.histories import Histories
from streamrec.history.observations import LOOKBACK, latest_likes

KEPT = 50  # for each item, in a snapshot
MOST_KEPT = 1_800_000  # for all items together

# An item's row counts its followers in buckets. A full bucket keeps the strongest.
_WAYS = 8
_MOST_ROWS = 1 << 18
_RESCALE_AFTER = 16  # half-lives

_OLD_USERS = 8.0  # what has decayed out of a row still counts, for up to this much
# A row's counts stand at its `time`. `lost` is the weight of other items that wanted the row.
_ROW = np.dtype(
    [
        ("item", "<i4"),
        ("changed", "?"),
        ("time", "<i8"),
        ("newest", "<i8"),
        ("total", "<f8"),
        ("undecayed", "<f8"),
        ("lost", "<f8"),
    ],
    align=True,
)


class Shape(NamedTuple):
    """What is counted, and in how much room."""

    lookback: int  # of a user's latest likes
    buckets: int  # in a row: a power of two, up to 16
    kept: int  # of a row, in a snapshot
    backward: bool = False  # whether a row counts what came before its item


FOLLOWING = Shape(LOOKBACK, 16, KEPT)


class Transitions(NamedTuple):
    """Item a is followed by `items[starts[a]:starts[a + 1]]`, strongest first."""

    starts: NDArray[np.int64]
    items: NDArray[np.int32]
    shares: NDArray[np.float32]  # c(a, b) / Σc(a, ·)
    support: NDArray[np.float32]  # for each a, Σc / (Σc + 1), which holds back an item that few have followed

    def only(self, kept: NDArray[np.integer]) -> Transitions:
        """The same table with just the pairs at these places, which rise."""
        return Transitions(np.searchsorted(kept, self.starts), self.items[kept], self.shares[kept], self.support)


NO_TRANSITIONS = Transitions(np.zeros(1, "i8"), np.empty(0, "i4"), np.empty(0, "f4"), np.empty(0, "f4"))._asdict()


class TransitionCounts:
    """c(a, b): each liking of b adds 1/distance for the user's latest items a, and decays in event time."""

    def __init__(self, half_life: float, shape: Shape = FOLLOWING) -> None:
        self._rate, self._shape = 1 / (half_life * SECOND), shape
        self._rows = np.zeros(0, _ROW)
        self._slots = np.zeros((0, shape.buckets, 3, _WAYS), np.int32)  # item keys; float32 counts, decayed and not
        self._keys = 0
        self._strongest = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32)

    def add(self, observations: NDArray[np.void], now: int) -> None:
        """An observation dated after `now` counts as of now."""
        newest_key = max(observations["item"].max(initial=-1), observations["follows"].max(initial=-1))
        self._keys = max(self._keys, int(newest_key) + 1)
        if len(self._rows) < min(self._keys, _MOST_ROWS):
            size = min(self._keys + self._keys // 4, _MOST_ROWS)
            self._rows, self._slots = _grown(self._rows, size), _grown(self._slots, size)
        _count(
            self._rows,
            self._slots,
            self._slots.view(np.float32),
            read_only(observations),
            now,
            self._rate,
            self._shape,
        )

    def snapshot(self, now: int, needed_by: Histories | None = None) -> dict[str, NDArray]:
        """The fields of `Transitions`. See `Counter.snapshot`."""
        tables = self._rows, self._slots, self._slots.view(np.float32)
        self._strongest = starts, items, shares = _strongest(
            *tables, *self._strongest, self._keys, self._rate, self._shape.kept
        )
        used = self._rows[self._rows["total"] > 0]
        totals = np.zeros(self._keys)
        recent = used["total"] * np.exp2(np.clip((used["time"] - now) * self._rate, -60, 0))
        totals[used["item"]] = recent + np.clip(used["undecayed"] - recent, 0, _OLD_USERS)
        table = Transitions(starts, items, shares, (totals / (totals + 1)).astype(np.float32))
        if len(items) > MOST_KEPT:
            counts = shares * np.repeat(totals.astype(np.float32), np.diff(starts))
            table = table.only(np.sort(np.argpartition(counts, -MOST_KEPT)[-MOST_KEPT:]))
        if needed_by is not None:
            wanted = np.isin(np.arange(self._keys), latest_likes(needed_by))
            table = table.only(np.flatnonzero(np.repeat(wanted, np.diff(table.starts))))
        return table._asdict()


def _grown(table: NDArray, rows: int) -> NDArray:
    grown = np.zeros((rows, *table.shape[1:]), table.dtype)
    grown[: len(table)] = table
    return grown


@kernel
def _count(
    rows: NDArray, items: NDArray, counts: NDArray, observations: NDArray, now: int, rate: float, shape: Shape
) -> None:
    for seen in observations:
        # A repeat only makes up for what the user's last one has lost to decay.
        change = 1.0 if seen["old_time"] == NEVER else 1 - np.exp2((seen["old_time"] - seen["time"]) * rate)
        time = min(seen["time"], now)
        for step in range(shape.lookback):
            earlier, later = seen["follows"][step], seen["item"]
            if earlier < 0:
                break
            earlier, later = (later, earlier) if shape.backward else (earlier, later)
            at, bucket = earlier % _MOST_ROWS, (later * 0x9E3779B1 >> 28) & (shape.buckets - 1)
            row = rows[at]
            ahead = (time - row["time"]) * rate
            if row["total"] == row["undecayed"] == 0:
                row["item"], row["time"], row["newest"], ahead = earlier, time, time, 0.0
            elif ahead > _RESCALE_AFTER:
                _rescale(row, counts[at], np.exp2(-ahead))
                row["time"], ahead = time, 0.0
            weight = change / (step + 1) * np.exp2(ahead)
            if row["item"] != earlier:  # more items than rows: the more followed one holds the row
                row["lost"] += weight
                if row["lost"] <= row["total"]:
                    continue
                _rescale(row, counts[at], 0.0)
                row["item"], row["undecayed"], counts[at, :, 2] = earlier, 0, 0
            first = (seen["old_time"] == NEVER) / (step + 1)
            _count_one(items[at, bucket, 0], counts[at, bucket], later, weight, first)
            row["total"], row["undecayed"], row["newest"] = (
                row["total"] + weight,
                row["undecayed"] + first,
                max(row["newest"], time),
            )
            row["changed"] = True


@kernel
def _rescale(row: np.void, counts: NDArray, factor: float) -> None:
    row["total"] *= factor
    row["lost"] *= factor
    row["changed"] = True
    counts[:, 1] *= np.float32(factor)


@kernel
def _count_one(items: NDArray, counts: NDArray, item: int, weight: float, first: float) -> None:
    weakest = 0
    for way in range(_WAYS):
        if items[way] == item:
            counts[1, way], counts[2, way] = counts[1, way] + weight, counts[2, way] + first
            return
        if (counts[1, way], counts[2, way]) < (counts[1, weakest], counts[2, weakest]):
            weakest = way
    if weight >= counts[1, weakest]:
        items[weakest], counts[1, weakest], counts[2, weakest] = item, weight, first
    else:  # wearing it down lets a steady newcomer in
        counts[2, weakest] *= 1 - weight / counts[1, weakest]
        counts[1, weakest] -= weight


@kernel
def _strongest(
    rows: NDArray,
    slots: NDArray,
    counts: NDArray,
    starts: NDArray,
    items: NDArray,
    shares: NDArray,
    keys: int,
    rate: float,
    kept: int,
) -> tuple[NDArray, NDArray, NDArray]:
    """The previous table with each changed row sorted anew."""
    room = len(items) + kept * np.count_nonzero(rows["changed"])
    new_starts, new_items, new_shares = np.zeros(keys + 1, np.int64), np.empty(room, "i4"), np.empty(room, "f4")
    filled = 0
    for key in range(keys):
        at = key % _MOST_ROWS
        row = rows[at]
        if row["item"] == key and row["changed"]:
            row["changed"] = False
            filled += _sort_row(slots[at], counts[at], row, rate, kept, new_items[filled:], new_shares[filled:])
        elif row["item"] == key and key < len(starts) - 1:
            first, length = starts[key], starts[key + 1] - starts[key]
            for offset in range(np.uint64(length)):
                new_items[np.uint64(filled) + offset] = items[np.uint64(first) + offset]
                new_shares[np.uint64(filled) + offset] = shares[np.uint64(first) + offset]
            filled += length
        new_starts[key + 1] = filled
    return new_starts, new_items[:filled], new_shares[:filled]


@kernel
def _sort_row(
    slots: NDArray, counts: NDArray, row: np.void, rate: float, kept: int, items: NDArray, shares: NDArray
) -> int:
    """Write the strongest followers, with their shares as of the row's newest like, and return how many they are."""
    decay = np.exp2((row["time"] - row["newest"]) * rate)
    decayed_away = max(row["undecayed"] - row["total"] * decay, 1e-9)
    old_weight = min(_OLD_USERS / decayed_away, 1.0)
    length, total = 0, row["total"] * decay + old_weight * decayed_away
    for bucket in range(len(slots)):
        for way in range(_WAYS):
            item, recent = slots[bucket, 0, way], counts[bucket, 1, way] * decay
            share = np.float32(min((recent + old_weight * max(counts[bucket, 2, way] - recent, 0.0)) / total, 1.0))
            if not share > 1e-6:
                continue
            place = length
            length = min(length + 1, kept)
            while place > 0 and (share > shares[place - 1] or (share == shares[place - 1] and item < items[place - 1])):
                if place < kept:
                    items[place], shares[place] = items[place - 1], shares[place - 1]
                place -= 1
            if place < kept:
                items[place], shares[place] = item, share
    return length
