"""What surrounds every request: its undecoded path, a cap on its body, protective headers and metrics."""

import time

from prometheus_client import Counter, Histogram
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REQUESTS = Counter("streamrec_http_requests", "HTTP requests answered.", ["method", "route", "status"])
SECONDS = Histogram(
    "streamrec_http_request_seconds",
    "Time to answer an HTTP request.",
    ["route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15),
)

ROUTE = "streamrec.route"  # in the scope of a request that was answered without routing: its route's template

_MAX_BODY_BYTES = 1024
_LARGER_BODIES = {"/recommendations": 2**20, "/events": 2**22, "/items": 2**22}
_METHODS = "GET", "HEAD", "POST", "DELETE"
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", _POLICY),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class Envelope:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Matched after decoding, an id's slashes would be the route's, and `a\n` would pass for `a`.
        scope["path"] = scope["raw_path"].decode("latin-1")
        started, status, received = time.perf_counter(), 500, 0
        most = _LARGER_BODIES.get(scope["path"], _MAX_BODY_BYTES)

        async def receive_capped() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > most:
                raise HTTPException(413, f"a body holds at most {most} bytes")
            return message

        async def send_protected(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._app(scope, receive_capped, send_protected)
        finally:
            # Labels come from the route's template: a client can neither multiply series nor put ids in them.
            route = getattr(scope.get("route"), "path_format", scope.get(ROUTE, "other"))
            REQUESTS.labels(scope["method"] if scope["method"] in _METHODS else "other", route, status).inc()
            SECONDS.labels(route).observe(time.perf_counter() - started)
