"""Routes that make and choose models."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Path, Query, Response
from pydantic import BaseModel, Field

from streamrec.errors import NotFoundError, StreamrecError
from streamrec.services.admin import versions
from streamrec.services.admin.versions import ModelInfo
from streamrec.services.queries import retrains
from streamrec.store.retrains import Retrain
from streamrec.web.parameters import Limit, Shared

router = APIRouter(tags=["models"])


# A misspelt option is refused: ignoring it would roll back to another version than the one meant.
class RetrainOptions(BaseModel, extra="forbid"):
    force: bool = Field(False, description="Go live even if the release check objects.")


class RollbackOptions(BaseModel, extra="forbid"):
    version: int | None = Field(None, description="Default: the one that was live before the active one.")


class RollbackBody(RollbackOptions, strict=True):
    """Strict, or `true` would be version 1."""


@dataclass(frozen=True)
class Pinned:
    model_version: int
    pinned: bool


@dataclass(frozen=True)
class Unpinned:
    was_pinned: bool


@router.get("/models")
def models(backend: Shared) -> list[ModelInfo]:
    """The versions kept, newest first, with their checks."""
    return versions.list_models(backend.deployment)


@router.post("/retrains", status_code=202)
def retrain(
    backend: Shared,
    response: Response,
    query: Annotated[RetrainOptions, Query()],
    body: Annotated[RetrainOptions | None, Body()] = None,
) -> Retrain:
    """Ask the scheduler for a retrain, or join one that is queued. `Location` is where to follow it."""
    job = versions.request_retrain(backend.deployment, _either(query, body).force)
    backend.status.outdate()
    response.headers["Location"] = f"retrains/{job.id}"
    return job


@router.get("/retrains")
def recent_retrains(backend: Shared, limit: Limit = 20) -> list[Retrain]:
    """Newest first."""
    return retrains.recent_retrains(backend.deployment, limit)


@router.get("/retrains/{id}")
def one_retrain(backend: Shared, id: Annotated[int, Path(ge=0, lt=2**31)]) -> Retrain:
    """Its stage and progress; once `finished_at` is set, its result."""
    if (job := retrains.one_retrain(backend.deployment, id)) is None:
        raise NotFoundError(f"there is no retrain {id}")
    return job


@router.post("/rollback")
def rollback(
    backend: Shared,
    query: Annotated[RollbackOptions, Query()],
    body: Annotated[RollbackBody | None, Body()] = None,
) -> Pinned:
    """Activate a version, and hold it against retrains until `/unpin`."""
    active = versions.rollback(backend.deployment, _either(query, body).version)
    backend.status.outdate()
    return Pinned(active, pinned=True)


@router.post("/unpin")
def unpin(backend: Shared) -> Unpinned:
    """Let retrains replace the active model again."""
    was_pinned = versions.unpin(backend.deployment)
    backend.status.outdate()
    return Unpinned(was_pinned)


def _either[Options: BaseModel](query: Options, body: Options | None) -> Options:
    given = [options for options in (query, body) if options and options.model_dump(exclude_defaults=True)]
    if given[1:] and query.model_dump() != given[1].model_dump():
        raise StreamrecError("the query and the body give different options")
    return given[0] if given else query
