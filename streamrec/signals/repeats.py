"""The signal `repeats`: how often the user comes back to an item, how lately, and whether it is due."""

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel
from streamrec.history.entry import LIKE, SECOND, STRENGTH_UNIT
from streamrec.history.histories import Histories
from streamrec.signals.protocol import Batch, Candidates, Column, Input, Proposals, Signal
from streamrec.signals.snapshot import Arrays

_SPARE_CANDIDATES = 60
_PRIOR_USERS = 3  # with which an item's own rhythm is drawn towards that of all items
_UNFITTED = {"by_item": np.zeros((3, 1), np.float32)}


class Repeats(Signal):
    name, columns, needs_repeats = "repeats", (Column("repeats", weight=3.0, softness=0.3),), True
    item_inputs = (
        Input("count", 1),
        Input("share", 0.02),  # of the most events on any of the user's items
        Input("strength", 1),  # for each event
        Input("lately", 1e-8),  # 1 over the seconds since the last event
        Input("lately_by_items", 0.002),  # 1 over the number of items that they have had since, plus one
        Input("lately_by_tenure", 1),  # the user's time in the log, over that since the last event
        Input("known_by_tenure", 1),  # the same, over that since the first
        Input("rate", 1),  # events that the user's time in the log would hold, at their rate since the first
        Input("interval", 3_600),  # seconds, on average
        Input("overdue", 0.2),  # the time since the last event, over that interval
        Input("overdue_for_item", 0.1),  # the same, over the interval of all the item's users
        Input("item_returners", 0.2),  # the share of the item's users who came back to it
        Input("item_returns", 0.2),  # how often they did, on average
    )

    def fit(self, histories: Histories) -> Arrays:
        """`by_item` is (3, keys + 1): `item_returners`, `item_returns` and the interval. The last is for later keys."""
        liked = histories.entries["opinion"] == LIKE
        item, count, first, last = (
            histories.entries[name][liked] for name in ("item", "count", "first_seen", "last_seen")
        )
        returns = np.minimum(count - 1.0, 20)  # so that no one user decides an item's
        intervals = np.log1p((last // SECOND - first).clip(0) / np.maximum(count - 1.0, 1))

        def mean(values: NDArray, among: NDArray[np.bool_] | slice = slice(None)) -> NDArray:
            keys, values = item[among], values[among]
            sums, users = (np.bincount(keys, weights, item.max(initial=-1) + 2) for weights in (values, None))
            return (sums + _PRIOR_USERS * values.sum() / max(len(values), 1)) / (users + _PRIOR_USERS)

        return {"by_item": np.array([mean(count > 1), mean(returns), np.exp(mean(intervals, count > 1))], np.float32)}

    def candidates(self, batch: Batch) -> Proposals:
        starts, items, votes = _most_repeated(*batch.histories.arrays, batch.activity)
        return Proposals(starts[:-1], starts[1:], items, batch.list_length + _SPARE_CANDIDATES, votes)

    def features(self, batch: Batch, candidates: Candidates) -> NDArray[np.float32]:
        return candidates.votes[None]

    def describe_items(self, batch: Batch, shortlist: Candidates) -> NDArray[np.float32]:
        out = np.zeros((len(self.item_inputs), len(shortlist.items)), np.float32)
        by_item = batch.fitted.get(self.name, _UNFITTED)["by_item"]
        _of_items(*batch.histories.arrays, batch.activity, batch.now, shortlist.starts, shortlist.items, by_item, out)
        return out

    def explain(self, batch: Batch, items: NDArray[np.int32]) -> NDArray[np.float64]:
        return (batch.histories.row(0)["item"] == items[:, None]).astype(np.float64)


@kernel
def _most_repeated(starts: NDArray, entries: NDArray, activity: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each user's liked items, best first: by their events, which count for less the longer ago the last one was."""
    ends, filled = np.zeros(len(starts), np.int64), 0
    items, votes = np.empty(starts[-1] - starts[0], np.int32), np.empty(starts[-1] - starts[0], np.float32)
    for user in range(len(starts) - 1):
        first, last = filled, activity[user]["last"]
        tenure = np.float32(max(last - activity[user]["first"], 1))
        for entry in entries[starts[user] : starts[user + 1]]:
            if entry["opinion"] == LIKE:
                staleness = np.float32(last - entry["last_liked"]) / tenure
                items[filled], votes[filled] = entry["item"], (entry["count"] - 0.7) / (1 + 8 * staleness)
                filled += 1
        if filled > first:
            order = first + np.argsort(-votes[first:filled], kind="mergesort")
            items[first:filled], votes[first:filled] = items[order], votes[order] / (votes[order[0]] + 1)
        ends[user + 1] = filled
    return ends, items[:filled], votes[:filled]


@kernel
def _of_items(
    history_starts: NDArray,
    entries: NDArray,
    activity: NDArray,
    now: NDArray,
    starts: NDArray,
    items: NDArray,
    by_item: NDArray,
    out: NDArray,
) -> None:
    for user in range(len(now)):
        own = entries[history_starts[user] : history_starts[user + 1]]
        keys, times = own["item"].copy(), own["last_seen"].copy()
        for at in range(starts[user], starts[user + 1]):
            place = np.searchsorted(keys, items[at])
            if place < len(keys) and keys[place] == items[at]:
                later, key = 0, min(items[at], by_item.shape[1] - 1)
                for other in range(np.uint64(len(times))):
                    later += times[other] > times[place]
                of_item = by_item[0, key], by_item[1, key], by_item[2, key]
                for row, value in enumerate(_inputs(own[place], activity[user], now[user], later, *of_item)):
                    out[row, at] = value


@kernel
def _inputs(
    entry: np.void, activity: np.void, now: int, later: int, returners: float, returns: float, usual_interval: float
) -> tuple[float, ...]:
    """In the order of `Repeats.item_inputs`. Spans are in seconds."""
    count, since, tenure = (
        float(entry["count"]),
        (now - entry["last_seen"]) / SECOND,
        (now - activity["first"]) / SECOND,
    )
    known = max(now / SECOND - entry["first_seen"], since)
    interval = (known - since) / (count - 1) if count > 1 else 0.0
    return (
        count,
        count / activity["most"],
        entry["strength"] / STRENGTH_UNIT / max(count, 1),
        1 / (since + 60),
        1 / (later + 1),
        (tenure + 1) / (since + 1 + tenure / 100),
        (tenure + 1) / (known + 1 + tenure / 100),
        count * (tenure + 1) / (known + 1 + tenure / 10),
        interval,
        since / (interval + 60) if count > 1 else 0.0,
        since / (usual_interval + 60),
        np.float64(returners),
        np.float64(returns),
    )
