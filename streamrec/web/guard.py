"""Who may ask: the token, and the checks that stop other sites from acting through an operator's browser."""

import base64
import hmac
import ipaddress
import re
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import Response
from fastapi.responses import HTMLResponse
from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from streamrec.errors import StreamrecError
from streamrec.settings.services import HttpSettings
from streamrec.web.failures import failure

HEALTH_CHECKS = "/healthz", "/readyz"
OPEN_TO_APPS = re.compile(r"GET (/trending|/users/.*/recommendations|/items/.*)|POST /(recommendations|events)")
FROM_APP = "from_app"  # a key of the scope: whether the request came with `http.app_token`

# Unstyled, as the style sheet needs the token too.
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>streamrec</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<h1>streamrec</h1><p>{}</p>
"""
_SIGN_IN = (
    'The token is missing or wrong. <a href="">Sign in again</a> with any user name, and with the value of this '
    "server's <code>http.token</code> setting as the password."
)


def tokens_of(settings: HttpSettings) -> tuple[bytes | None, bytes | None]:
    """`token` and `app_token`. Raises StreamrecError if either is empty, or the second would restrict nothing."""
    token = _secret(
        settings.token, "http.token is empty; give it a value, or remove it to serve on loopback without one"
    )
    app_token = _secret(settings.app_token, "http.app_token is empty; give it a value, or remove it")
    if app_token and token in (None, app_token):
        raise StreamrecError("http.app_token needs a different http.token, which guards the other routes")
    return token, app_token


def _secret(setting: SecretStr | None, if_empty: str) -> bytes | None:
    if setting is None:
        return None
    # A header cannot carry the line end that a secret kept in a file often has.
    if not (token := setting.get_secret_value().strip()):
        raise StreamrecError(if_empty)
    return token.encode(errors="surrogateescape")


def is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return False


class Guard:
    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        self._app = app
        self._token, self._app_token = tokens_of(settings)
        self._own_names = {"localhost", settings.host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scope[FROM_APP] = self._is_app(headers.get("authorization", ""))
        refusal = None if scope["path"] in HEALTH_CHECKS else self._refusal(scope, headers)
        await (refusal or self._app)(scope, receive, send)

    def _is_app(self, authorization: str) -> bool:
        """Not as a password: a browser would keep that, and never ask for the token that the dashboard needs."""
        if self._app_token is None or not authorization.lower().startswith("bearer "):
            return False
        return hmac.compare_digest(_credential(authorization), self._app_token)

    def _refusal(self, scope: Scope, headers: Headers) -> Response | None:
        if _from_another_site(scope["method"], headers):
            return _refused(headers, 403, "requests made by another site's page are refused")
        if self._token is None:
            # A hostile name that resolves to 127.0.0.1 is, to the browser, the same origin as its own page.
            if not self._is_own_name(headers.get("host", "")):
                cause = "without http.token, this server answers only to localhost and loopback addresses"
                return _refused(headers, 403, cause)
        elif scope[FROM_APP]:
            if not OPEN_TO_APPS.fullmatch(f"{scope['method']} {scope['path']}"):
                return failure(403, "http.app_token opens only lists, items and POST /events; this needs http.token")
        elif not hmac.compare_digest(_credential(headers.get("authorization", "")), self._token):
            cause = "send the token as `Authorization: Bearer TOKEN`, or as the password of any user"
            refusal = _refused(headers, 401, cause, _SIGN_IN)
            refusal.headers.append("WWW-Authenticate", 'Basic realm="streamrec", charset="UTF-8"')
            refusal.headers.append("WWW-Authenticate", 'Bearer realm="streamrec"')
            return refusal
        return None

    def _is_own_name(self, host: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._own_names or is_loopback(name)
        return False


def _refused(headers: Headers, status: int, cause: str, for_people: str | None = None) -> Response:
    """JSON, or a page for a browser that is opening one. Neither text may hold anything of the request."""
    if headers.get("accept", "").startswith("text/html"):
        return HTMLResponse(_PAGE.format(for_people or f"{cause.capitalize()}."), status)
    return failure(status, cause)


def _from_another_site(method: str, headers: Headers) -> bool:
    """Browsers say where a request comes from, and pages cannot forge that. Other clients send neither header."""
    if site := headers.get("sec-fetch-site"):
        follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not follows_link
    # Over plain HTTP to another machine, browsers send only Origin.
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _credential(authorization: str) -> bytes:
    scheme, _, value = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip() if scheme.lower() == b"bearer" else b""
