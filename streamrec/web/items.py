"""Routes about one item."""

from dataclasses import dataclass

from fastapi import APIRouter

from streamrec.services.queries import lists
from streamrec.services.queries.items import CatalogItem, read_item
from streamrec.services.queries.lists import Pick
from streamrec.web.parameters import Id, Limit, Shared

router = APIRouter(tags=["items"])


@dataclass(frozen=True)
class Similar:
    item_id: str
    model_version: int
    items: list[Pick]


@router.get("/items/{id:path}/similar", response_model_exclude_defaults=True)
def similar(backend: Shared, item_id: Id, limit: Limit = 20) -> Similar:
    """The item's nearest neighbours, by the cosine of item factors."""
    snapshot = backend.snapshot
    return Similar(item_id, snapshot.version, lists.similar(backend.deployment, snapshot, item_id, limit))


# Last, since it matches the paths above too.
@router.get("/items/{id:path}")
def item(backend: Shared, item_id: Id) -> CatalogItem:
    """The item's title, availability and attributes."""
    return read_item(backend.deployment, item_id)
