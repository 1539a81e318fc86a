"""Routes about users and their lists."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.requests import HTTPConnection
from pydantic import model_validator

from streamrec.ranking.request import GivenId, Request
from streamrec.services.queries import lists
from streamrec.services.queries.history import PastItem, latest_items
from streamrec.services.queries.lists import Recommendations
from streamrec.services.queries.placement import Placement, placement
from streamrec.web.backend import Backend
from streamrec.web.guard import FROM_APP
from streamrec.web.parameters import Asked, Id, Limit, Shared

router = APIRouter(tags=["lists"])


@dataclass(frozen=True)
class SlotInfo:
    name: str
    list_length: int
    push: bool


@dataclass(frozen=True)
class History:
    user_id: str
    items: list[PastItem]


@dataclass(frozen=True)
class Erased:
    user_id: str
    events_erased: int
    existed: bool


class ListBody(Request):
    user_id: GivenId | None = None
    """Whose history to rank from. Default: a visitor who has none."""

    explain: bool = False
    """Add each item's reasons."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        return {name: value for name, value in body.items() if value is not None or name not in cls.model_fields}


# Excluding defaults leaves `reasons` out of a pick that has none.
@router.get("/users/{id:path}/recommendations", response_model_exclude_defaults=True)
async def recommendations(
    backend: Shared, connection: HTTPConnection, user_id: Id, asked: Asked, explain: bool = False
) -> Recommendations:
    """The user's list, ranked now; the trending list for a stranger. `explain` adds each item's reasons."""
    return await _ranked(backend, connection, user_id, explain, asked)


@router.post("/recommendations", response_model_exclude_defaults=True)
async def recommendations_for(
    backend: Shared, connection: HTTPConnection, body: ListBody | None = None, explain: bool = False
) -> Recommendations:
    """A list for a user, a basket or both, or a ranking of given items. Nothing is stored."""
    body = body or ListBody()
    return await _ranked(backend, connection, body.user_id, explain or body.explain, body)


@router.get("/trending", response_model_exclude_defaults=True)
async def trending(backend: Shared, connection: HTTPConnection, asked: Asked) -> Recommendations:
    """The list for a user with no history."""
    return await _ranked(backend, connection, None, False, asked)


async def _ranked(
    backend: Backend, connection: HTTPConnection, user_id: str | None, explain: bool, asked: Request
) -> Recommendations:
    if not explain:
        return await backend.recommend(user_id, asked)
    if user_id is not None and connection.scope[FROM_APP]:
        raise HTTPException(403, "explain names items of the user's history, so it needs http.token")
    return await run_in_threadpool(lists.recommend, backend.deployment, backend.snapshot, user_id, explain, asked)


@router.get("/slots")
async def slots(backend: Shared) -> list[SlotInfo]:
    """The kinds of list, with `default` first."""
    settings = backend.deployment.settings
    return [SlotInfo(slot.name, slot.list_length, slot.name in settings.pushed_slots) for slot in settings.all_slots]


@router.get("/users/{id:path}/why")
def why(backend: Shared, user_id: Id, item: Annotated[str, Query(description="Its id.")], asked: Asked) -> Placement:
    """The item's position in the user's list, or else every rule that keeps it out."""
    return placement(backend.deployment, backend.snapshot, user_id, item, asked)


@router.get("/users/{id:path}/history")
def history(backend: Shared, user_id: Id, limit: Limit = 20) -> History:
    """The items that the user last had, newest first."""
    return History(user_id, latest_items(backend.deployment, user_id, limit))


# No slash here: a DELETE sent to /users/a/history must fail, not report the user `a/history` erased.
@router.delete("/users/{id}")
async def erase(backend: Shared, user_id: Id) -> Erased:
    """Remove the user's events, vector and list for good. Safe to repeat. `existed` is false for an unknown id."""
    erased = await backend.erase(user_id)
    backend.status.outdate()
    return Erased(user_id, *erased)
