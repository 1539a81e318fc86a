"""Routes about one item."""

from dataclasses import dataclass

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool

from streamrec.services.queries import related
from streamrec.services.queries.items import CatalogItem, read_item
from streamrec.services.queries.lists import Pick
from streamrec.web.parameters import Asked, Id, Shared

router = APIRouter(tags=["items"])


@dataclass(frozen=True)
class Related:
    item_id: str
    model_version: int | None
    items: list[Pick]


@router.get("/items/{id:path}/similar", response_model_exclude_defaults=True)
async def similar(backend: Shared, item_id: Id, asked: Asked) -> Related:
    """Alternatives to the item."""
    snapshot = backend.snapshot
    picks = await run_in_threadpool(related.similar, backend.deployment, snapshot, item_id, asked)
    return Related(item_id, snapshot.version or None, picks)


@router.get("/items/{id:path}/together", response_model_exclude_defaults=True)
async def together(backend: Shared, item_id: Id, asked: Asked) -> Related:
    """What is had in the same visit or basket, beyond what popularity explains."""
    snapshot = backend.snapshot
    picks = await run_in_threadpool(related.together, backend.deployment, snapshot, item_id, asked)
    return Related(item_id, snapshot.version or None, picks)


# Last, since it matches the paths above too.
@router.get("/items/{id:path}")
def item(backend: Shared, item_id: Id) -> CatalogItem:
    """The item's title, availability and attributes."""
    return read_item(backend.deployment, item_id)
