"""What routes take from a request."""

from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Path, Query, Request

from streamrec.errors import BadRequestError, StreamrecError
from streamrec.events.fields.paths import normal_name
from streamrec.ranking.request import Request as ListRequest
from streamrec.settings.slots import MOST_ITEMS
from streamrec.web.backend import Backend

# These are coroutines because FastAPI would send a plain function to another thread and back.


async def _backend(request: Request) -> Backend:
    return request.app.state.backend


async def path_id(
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


async def list_request(
    slot: Annotated[str | None, Query(description="Default: the one that `[ranking]` describes.")] = None,
    limit: Annotated[int | None, Query(ge=1, le=MOST_ITEMS, description="Default: the slot's `list_length`.")] = None,
    exclude: Annotated[tuple[str, ...], Query(description="An item to leave out.")] = (),
    where: Annotated[
        tuple[str, ...], Query(description="`NAME:VALUE`. An item needs one of the values given for each name.")
    ] = (),
) -> ListRequest:
    spellings, values = dict[str, str](), dict[str, list[str]]()
    for test in where:
        name, _, value = test.partition(":")
        if not name or not value:
            raise BadRequestError(f"query.where: {test!r} is not NAME:VALUE")
        values.setdefault(spellings.setdefault(normal_name(name), name), []).append(value)
    return ListRequest.of(slot=slot, limit=limit, exclude=exclude, where=values)


async def refuse_unknown_options(request: Request) -> None:
    """Refuse whatever the route's OpenAPI description lacks. Ignored, `?dry_run=true` would let an erasure go ahead."""
    described = request.app.openapi()["paths"][request.scope["route"].path_format][request.method.lower()]
    known = {each["name"]: each["schema"] for each in described.get("parameters", ()) if each["in"] == "query"}
    for name in request.query_params:
        if name not in known:
            raise HTTPException(422, f"query.{name}: unknown option; this route takes {', '.join(known) or 'none'}")
        if known[name].get("type") != "array" and len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"query.{name}: given more than once")
    # Some clients always send an empty object.
    if "requestBody" not in described and (await request.body()).strip() not in (b"", b"{}"):
        raise HTTPException(422, "body: this route takes none")


Shared = Annotated[Backend, Depends(_backend)]
Id = Annotated[str, Depends(path_id)]
Asked = Annotated[ListRequest, Depends(list_request)]
Limit = Annotated[int, Query(ge=1, le=500)]
