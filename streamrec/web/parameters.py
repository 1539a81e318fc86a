"""What routes take from a request."""

from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request

from streamrec.errors import StreamrecError
from streamrec.web.backend import Backend

# These are coroutines because FastAPI would send a plain function to another thread and back.


async def _backend(request: Request) -> Backend:
    return request.app.state.backend


async def _id(
    id: Annotated[str, Path(description="Percent-encoded UTF-8.")],
    dots: Annotated[
        Literal[".", ".."] | None,
        Query(description="Clients drop these two ids from a path. Give one here, and `-` in the path."),
    ] = None,
) -> str:
    """Routes match the path as it was sent, so this is its one decoding. The services refuse what is not UTF-8."""
    if dots and id != "-":
        raise StreamrecError("with `dots`, the id in the path is `-`")
    return dots or unquote(id, errors="surrogateescape")


Shared = Annotated[Backend, Depends(_backend)]
Id = Annotated[str, Depends(_id)]
Limit = Annotated[int, Query(ge=1, le=500)]
