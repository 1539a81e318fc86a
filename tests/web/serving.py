"""A running `WebServer`, and a client for it."""

from contextlib import contextmanager
from urllib.parse import quote, urlsplit

import httpx
import psycopg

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


def with_own_database(system):
    """Migrate it in a database named after its namespace."""
    with psycopg.connect(system.url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {system.settings.namespace}")
    system.configure(database_url=urlsplit(system.url)._replace(path=system.settings.namespace).geturl())
    system.deployment.migrate()
    return system


@contextmanager
def refusing_connections(system):
    name = system.settings.namespace
    with psycopg.connect(system.url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        yield
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
