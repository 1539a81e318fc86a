"""A running `WebServer`, and a client for it."""

from contextlib import contextmanager
from urllib.parse import quote

import httpx

from streamrec.web.server import WebServer
from tests.logs import clicks

TOKEN = "s3cret:with/symbols"


@contextmanager
def served(system, token=None):
    """The client has `.server` and `.system`, and sends no token."""
    system.configure(http={"port": 0, "token": token} if token else {"port": 0})
    server = system.start(WebServer)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        system.eventually(lambda: client.get("/readyz").is_success, 400)
        client.server, client.system = server, system
        yield client


def train_twice(system):
    system.load(clicks(400))
    return system.train(), system.train()


def user(user_id, rest="/recommendations"):
    return f"/users/{quote(user_id, safe='')}{rest}"


def operator_state(system):
    """All that a retrain, rollback, unpin or erasure would change."""
    counts = "(SELECT count(*) FROM retrains), (SELECT count(*) FROM erasures)"
    return system.sql(f"SELECT active_version, pinned, {counts} FROM state")
