"""Taking plain requests for lists past FastAPI's routing and parameters, which cost twice what the list does.

Whatever is unusual or wrong goes on to the routes, so that they alone decide how to refuse a request.
"""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from fastapi import Response
from pydantic import TypeAdapter
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamrec.errors import StreamrecError
from streamrec.ranking.request import Request
from streamrec.services.queries.lists import Recommendations
from streamrec.web.backend import Backend
from streamrec.web.envelope import ROUTE
from streamrec.web.failures import failure_of
from streamrec.web.lists import ListBody
from streamrec.web.parameters import list_request, path_id

_FOR_USER = re.compile("/users/(.+)/recommendations")
_LONGEST_BODY = 2**16
_AS_JSON = TypeAdapter(Recommendations).dump_json

type Plain = tuple[str | None, Request]  # a user's id, and what is asked for them


class Shortcut:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app, self._backend = app, backend

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, route, plain = Headers(scope=scope), scope["path"], None
        length = _LONGEST_BODY if "transfer-encoding" in headers else int(headers.get("content-length", 0))
        is_short_json = length < _LONGEST_BODY and headers.get("content-type") == "application/json"
        if scope["method"] == "GET" and not length and (match := _FOR_USER.fullmatch(route)):
            route, plain = "/users/{id}/recommendations", await _from_query(match[1], scope["query_string"])
        elif (scope["method"], route, scope["query_string"]) == ("POST", "/recommendations", b"") and is_short_json:
            first = await receive()
            plain, receive = _from_body(first), _again(first, receive)
        if plain is None:
            return await self._app(scope, receive, send)
        scope[ROUTE] = route
        await (await self._answer(plain))(scope, receive, send)

    async def _answer(self, plain: Plain) -> Response:
        try:
            found = await self._backend.recommend(*plain)
        except StreamrecError as error:
            return failure_of(error)
        return Response(_AS_JSON(found, exclude_defaults=True), media_type="application/json")


async def _from_query(user: str, query: bytes) -> Plain | None:
    given: dict[str, Any] = parse_qs(query.decode("latin-1"), keep_blank_values=True)
    with suppress(StreamrecError, ValueError):
        [slot], [limit] = given.pop("slot", [None]), given.pop("limit", [None])
        if given.keys() <= {"exclude", "where"}:
            return await path_id(user), await list_request(slot, limit, **given)
    return None


def _from_body(first: Message) -> Plain | None:
    with suppress(ValueError):
        if not first.get("more_body") and not (body := ListBody.model_validate_json(first.get("body", b""))).explain:
            return body.user_id, body
    return None


def _again(first: Message, receive: Receive) -> Receive:
    """As `receive` was before it gave `first`."""
    unread = [first]

    async def received() -> Message:
        return unread.pop() if unread else await receive()

    return received
