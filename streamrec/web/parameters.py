"""What routes take from a request."""

from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Path, Query, Request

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


async def refuse_unknown_options(request: Request) -> None:
    """Refuse whatever the route's OpenAPI description lacks. Ignored, `?dry_run=true` would let an erasure go ahead."""
    described = request.app.openapi()["paths"][request.scope["route"].path_format][request.method.lower()]
    known = [each["name"] for each in described.get("parameters", ()) if each["in"] == "query"]
    for name in request.query_params:
        if name not in known:
            raise HTTPException(422, f"query.{name}: unknown option; this route takes {', '.join(known) or 'none'}")
        if len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"query.{name}: given more than once")
    # Some clients always send an empty object.
    if "requestBody" not in described and (await request.body()).strip() not in (b"", b"{}"):
        raise HTTPException(422, "body: this route takes none")


Shared = Annotated[Backend, Depends(_backend)]
Id = Annotated[str, Depends(_id)]
Limit = Annotated[int, Query(ge=1, le=500)]
