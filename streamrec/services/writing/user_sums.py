"""Adding up users' cells, and what those contribute to the report's totals. Nothing here touches a server."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamrec.arrays.jit import kernel
from streamrec.arrays.ragged import Ragged
from streamrec.store.impressions import Held
from streamrec.store.outcome_state import DAY
from streamrec.store.totals import TOTAL
from streamrec.store.user_counts import (
    ACTIVE,
    CELL,
    CLICKS,
    DAYS_KEPT,
    EARLIER,
    FIRST_TYPE,
    HITS,
    IMPRESSIONS,
    LAST_ACTIVE,
    POSITIVE,
)

NO_CELLS = Ragged.from_lengths([], np.empty(0, CELL))


def cells_of(user: NDArray, group: NDArray, time: NDArray, figure: ArrayLike, value: ArrayLike) -> Held:
    """A CELL for each of these values that is not 0. `time` is in µs."""
    cells = np.empty(len(user), CELL)
    cells["group"], cells["day"], cells["figure"], cells["value"] = group, time // DAY, figure, value
    return Held(user, cells).take(cells["value"] != 0)


def summed(cells: Held, today: int) -> Held:
    """One cell for each user, group, day and figure, in the order in which they are stored. Old days become one.

    There are fewer than 2**15 users, 2**20 groups and 2**12 figures.
    """
    records = cells.records
    day = np.where(records["day"] > today - DAYS_KEPT, records["day"], EARLIER).astype(np.int64)
    key = cells.user << 48 | records["group"].astype(np.int64) << 28 | (0xFFFF - day) << 12 | records["figure"]
    order = np.argsort(key, kind="stable")
    firsts = np.flatnonzero(np.diff(key[order], prepend=-1))
    result = cells.take(order[firsts])
    result.records["day"] = day[order[firsts]]
    result.records["value"] = np.add.reduceat(records["value"][order], firsts)
    return result.take(result.records["value"] != 0)


def change_in_totals(old: Ragged, new: Ragged) -> NDArray[np.void]:
    """The TOTAL records to add when users' rows of cells go from `old` to `new`."""
    places = [cells.entries["group"].astype(np.int64) << 16 | cells.entries["day"] for cells in (old, new)]
    distinct = np.unique(np.concatenate([np.unique(each) for each in places]))
    figures = max(int(cells.entries["figure"].max(initial=FIRST_TYPE)) for cells in (old, new)) + 1
    before, after = (
        _contributions(*cells.arrays, np.searchsorted(distinct, place), len(distinct), figures)
        for cells, place in zip((old, new), places, strict=True)
    )
    change = after - before
    row, figure = np.nonzero(change.any(axis=2))
    return np.rec.fromarrays([distinct[row] >> 16, distinct[row] & 0xFFFF, figure, *change[row, figure].T], TOTAL)


@cache
def warm_up() -> None:
    """Compile the kernel before any lock is held."""
    change_in_totals(NO_CELLS, NO_CELLS)


@kernel
def _contributions(starts: NDArray, cells: NDArray, row_of_cell: NDArray, rows: int, figures: int) -> NDArray:
    """(rows, figures, 3): sums, squares and products, as `store.totals` defines them. A row is a group's day."""
    totals, since = np.zeros((rows, figures, 3)), np.zeros(figures)
    for user in range(len(starts) - 1):
        for at in range(starts[user], starts[user + 1]):
            row, figure, value = row_of_cell[at], cells[at]["figure"], cells[at]["value"]
            if at == starts[user] or cells[at]["group"] != cells[at - 1]["group"]:
                since[:] = 0  # by figure, the user's total over the later days
                totals[row, LAST_ACTIVE, 0] += 1
            if at == starts[user] or row != row_of_cell[at - 1]:
                totals[row, ACTIVE, 0] += 1
            totals[row, figure, 0] += value
            totals[row, figure, 1] += value * (2 * since[figure] + value)
            if figure in (HITS, POSITIVE):
                totals[row, HITS, 2] += value * since[HITS + POSITIVE - figure]
            elif figure in (CLICKS, IMPRESSIONS):
                totals[row, CLICKS, 2] += value * since[CLICKS + IMPRESSIONS - figure]
            since[figure] += value
    return totals
