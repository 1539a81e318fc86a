"""One person's impressions and counts, for `export user`."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from streamrec.services.queries.times import moment
from streamrec.services.writing import user_sums
from streamrec.store import impressions, outcome_state, shown_items, state, totals, user_counts
from streamrec.store.database import Transaction
from streamrec.store.impressions import Held
from streamrec.store.outcome_state import DAY, Group


def held_on(tx: Transaction, user_ids: list[str]) -> dict[str, list[dict[str, Any]]]:
    """All that is held under these ids, ready for JSON, oldest first. `rollup.catch_up` must come before `tx`."""
    groups = outcome_state.groups(tx)
    return {"impressions": _impressions(tx, user_ids, groups), "report_counts": _counts(tx, user_ids, groups)}


def _impressions(tx: Transaction, user_ids: list[str], groups: dict[int, Group]) -> list[dict[str, Any]]:
    records = np.sort(impressions.read(tx, user_ids).records, order=["time", "item"])
    item_ids = shown_items.ids_of(tx, records["item"])
    return [
        {"item_id": item_ids[item], **_names(groups[group]), "timestamp": _written(time), "clicked": clicked}
        for _, time, item, group, clicked in records.tolist()
    ]


def _counts(tx: Transaction, user_ids: list[str], groups: dict[int, Group]) -> list[dict[str, Any]]:
    cells, types = user_counts.read(tx, user_ids).entries, state.read(tx).event_types
    sums: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    as_one = user_sums.summed(Held(np.zeros(len(cells), np.int64), cells), state.clock(tx) // DAY)
    for group, day, figure, value in as_one.records.tolist():
        sums[day, group][figure] = value
    rows = []
    for day, group in sorted(sums):
        figures = asdict(totals.day_of(day, sums[day, group], types))
        date, _ = figures.pop("day"), figures.pop("users")
        rows.append({"day": None if day == user_counts.EARLIER else str(date), **_names(groups[group]), **figures})
    return rows


def _names(group: Group) -> dict[str, str | None]:
    return {"slot": group.slot, "experiment": group.experiment, "variant": group.variant}


def _written(time: int) -> str:
    return moment(time).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
