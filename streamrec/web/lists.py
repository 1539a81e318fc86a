"""Routes about one user or item."""

from dataclasses import dataclass

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool

from streamrec.ranking.request import Request
from streamrec.services.queries import lists, related
from streamrec.services.queries.lists import PastItem, Pick, Recommendations
from streamrec.web.parameters import Id, Limit, Shared

router = APIRouter(tags=["lists"])


@dataclass(frozen=True)
class Similar:
    item_id: str
    model_version: int
    items: list[Pick]


@dataclass(frozen=True)
class History:
    user_id: str
    items: list[PastItem]


@dataclass(frozen=True)
class Erased:
    user_id: str
    events_erased: int
    existed: bool


# Excluding defaults leaves `reasons` out of a pick that has none.
@router.get("/users/{id:path}/recommendations", response_model_exclude_defaults=True)
async def recommendations(backend: Shared, user_id: Id, explain: bool = False) -> Recommendations:
    """The user's list, ranked now; the trending list for a stranger. `explain` adds each item's reasons."""
    return await run_in_threadpool(lists.recommend, backend.deployment, backend.snapshot, user_id, explain)


@router.get("/trending", response_model_exclude_defaults=True)
async def trending(backend: Shared) -> Recommendations:
    """The list for a user with no history."""
    return await run_in_threadpool(lists.recommend, backend.deployment, backend.snapshot, None)


@router.get("/items/{id:path}/similar", response_model_exclude_defaults=True)
def similar(backend: Shared, item_id: Id, limit: Limit = 20) -> Similar:
    """The item's nearest neighbours, by the cosine of item factors."""
    snapshot = backend.snapshot
    return Similar(
        item_id, snapshot.version, related.similar(backend.deployment, snapshot, item_id, Request(limit=limit))
    )


@router.get("/users/{id:path}/history")
def history(backend: Shared, user_id: Id, limit: Limit = 20) -> History:
    """The items that the user last had, newest first."""
    return History(user_id, lists.history(backend.deployment, user_id, limit))


# No slash here: a DELETE sent to /users/a/history must fail, not report the user `a/history` erased.
@router.delete("/users/{id}")
async def erase(backend: Shared, user_id: Id) -> Erased:
    """Remove the user's events, vector and list for good. Safe to repeat. `existed` is false for an unknown id."""
    erased = await backend.erase(user_id)
    backend.status.outdate()
    return Erased(user_id, *erased)
