"""Routes that take events and items."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request

from streamrec.web.backend import Backend, Kind
from streamrec.web.parameters import Shared

router = APIRouter(tags=["intake"])

# The workers' decoders read the body, so FastAPI is only told of it.
_RECORD = {"type": "object", "description": "As on the topic, or in the form that `source` describes."}
_SCHEMA = {"oneOf": [_RECORD, {"type": "array", "items": _RECORD}]}
_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _SCHEMA}}}}

SourceName = Annotated[str | None, Query(description="The `[sources.NAME]` that describes the records.")]


@dataclass(frozen=True)
class Accepted:
    accepted: int  # events or items that Kafka now has
    dropped: dict[str, int]  # by cause
    warnings: list[str]


@router.post("/events", status_code=202, openapi_extra=_BODY)
async def post_events(backend: Shared, request: Request, source: SourceName = None) -> Accepted:
    """Send one event or a list of them. If any is bad, none is sent."""
    return await _accept(backend, "events", source, request)


@router.post("/items", status_code=202, openapi_extra=_BODY)
async def post_items(backend: Shared, request: Request, source: SourceName = None) -> Accepted:
    """Send one change to an item, or a list of them. If any is bad, none is sent."""
    return await _accept(backend, "items", source, request)


async def _accept(backend: Backend, kind: Kind, source: str | None, request: Request) -> Accepted:
    checked = await backend.send(kind, source, await request.body())
    return Accepted(len(checked.records), dict(checked.dropped), checked.warnings)
