"""What one user has had, for people to read."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from streamrec.history.entry import DISLIKE, NEVER, SECOND, STRENGTH_UNIT, type_codes
from streamrec.services.queries.inputs import check_id, read_accounts
from streamrec.services.queries.times import moment
from streamrec.services.runtime.deployment import Deployment
from streamrec.store import items, state
from streamrec.store.database import Transaction
from streamrec.store.items import Named


@dataclass(frozen=True)
class PastItem:
    item_id: str
    title: str | None
    strength: float  # the sum over its events
    last_seen: datetime
    first_seen: datetime
    events: int
    types: list[str]
    disliked: bool
    last_liked: datetime | None
    last_disliked: datetime | None


def latest_items(deployment: Deployment, user_id: str, count: int) -> list[PastItem]:
    """The items that the user last had, newest first."""
    check_id("a user", user_id)
    with deployment.database.transaction() as tx:
        now = state.read(tx)
        return past_items(tx, read_accounts(tx, [user_id], now)[1].entries, now.event_types, count)


def past_items(tx: Transaction, entries: np.ndarray, event_types: list[str], most: int | None = None) -> list[PastItem]:
    """The entries of one history, newest first."""
    latest = entries[np.argsort(-entries["last_seen"], kind="stable")[:most]]
    named = items.by_key(tx, latest["item"])
    return [_past_item(entry, named[entry["item"]], event_types) for entry in latest]


def _past_item(entry: np.void, item: Named, event_types: list[str]) -> PastItem:
    def if_ever(field: str) -> datetime | None:
        return None if entry[field] == NEVER else moment(entry[field])

    return PastItem(
        item.id,
        item.title,
        strength=int(entry["strength"]) / STRENGTH_UNIT,
        last_seen=moment(entry["last_seen"]),
        first_seen=moment(int(entry["first_seen"]) * SECOND),
        events=int(entry["count"]),
        types=[
            kind
            for kind, code in zip(event_types, type_codes(event_types).tolist(), strict=True)
            if entry["types"] >> code & 1
        ],
        disliked=bool(entry["opinion"] == DISLIKE),
        last_liked=if_ever("last_liked"),
        last_disliked=if_ever("last_disliked"),
    )
