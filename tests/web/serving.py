"""A running `WebServer`, and a client for it."""

from contextlib import contextmanager
from urllib.parse import quote

import httpx

from streamrec.web.server import WebServer


@contextmanager
def served(system, **client_options):
    server = system.start(WebServer)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60, **client_options) as client:
        system.eventually(lambda: client.get("/readyz").is_success, 400)
        client.server = server
        yield client


def user(user_id, rest="/recommendations"):
    return f"/users/{quote(user_id, safe='')}{rest}"
