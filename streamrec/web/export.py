"""The route that answers a person's request for their data."""

from collections.abc import Iterator
from typing import IO

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from streamrec.services.admin.export.user import export_user
from streamrec.web.parameters import Id, Shared

router = APIRouter(tags=["lists"])

_BLOCK_BYTES = 1 << 20


@router.get("/users/{id:path}/export")
def export(backend: Shared, user_id: Id) -> StreamingResponse:
    """Everything that is held on one person. A device's id stands for its account."""
    return StreamingResponse(_blocks(export_user(backend.deployment, user_id)), media_type="application/json")


def _blocks(document: IO[bytes]) -> Iterator[bytes]:
    with document:
        while block := document.read(_BLOCK_BYTES):
            yield block
