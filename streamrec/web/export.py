"""The route that answers a person's request for their data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from streamrec.services.admin.export.user import export_user
from streamrec.web.parameters import Id, Shared

router = APIRouter(tags=["lists"])

_BLOCK_BYTES = 1 << 20


@dataclass
class UserExport:
    """For the OpenAPI description; the answer itself is streamed."""

    user_id: str
    event_count: int
    bot: bool
    events: list[dict[str, Any]]
    aliases: list[dict[str, Any]]
    lists: list[dict[str, Any]]
    impressions: list[dict[str, Any]]
    report_counts: list[dict[str, Any]]
    history: list[dict[str, Any]]
    factor: list[float]
    erasures: list[dict[str, Any]]


@router.get("/users/{id:path}/export", response_model=UserExport)
def export(backend: Shared, user_id: Id) -> StreamingResponse:
    """Everything that is held on one person. A device's id stands for its account."""
    return StreamingResponse(_blocks(export_user(backend.deployment, user_id)), media_type="application/json")


def _blocks(document: IO[bytes]) -> Iterator[bytes]:
    with document:
        while block := document.read(_BLOCK_BYTES):
            yield block
