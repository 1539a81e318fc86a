"""One item of the catalogue, as it is stored now."""

from dataclasses import dataclass
from datetime import datetime

from streamrec.errors import NotFoundError
from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL, AttributeValue
from streamrec.services.queries.inputs import check_id
from streamrec.services.queries.times import moment
from streamrec.services.runtime.deployment import Deployment
from streamrec.store import items
from streamrec.store.database import Transaction
from streamrec.store.items import Stored


@dataclass(frozen=True)
class CatalogItem:
    item_id: str
    title: str | None
    available: bool
    available_from: datetime | None
    available_until: datetime | None
    attributes: dict[str, AttributeValue]


def read_item(deployment: Deployment, item_id: str) -> CatalogItem:
    with deployment.database.transaction() as tx:
        item = stored_item(tx, item_id).item
    window = window_end(item.available_from), window_end(item.available_until)
    return CatalogItem(item_id, item.title, item.available, *window, item.attributes)


def stored_item(tx: Transaction, item_id: str) -> Stored:
    """Raises NotFoundError if neither a record nor an event has named it."""
    check_id("an item", item_id)
    if (stored := items.by_id(tx, [item_id]).get(item_id)) is None:
        raise NotFoundError(f"there is no item {item_id}")
    return stored


def window_end(time: int) -> datetime | None:
    """From µs. None where the window is open."""
    return None if time in (ALWAYS_FROM, ALWAYS_UNTIL) else moment(time)
