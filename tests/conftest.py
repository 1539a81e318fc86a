import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from streamrec.local.servers import local_servers
from tests.containers import container_servers, docker_available
from tests.system import System

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def no_outside_settings():
    """A developer's own deployment must stay out of the tests' reach."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("STREAMREC_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def servers():
    """One Kafka and one Postgres for all tests. Those that restart a server start their own."""
    with (container_servers if docker_available() else local_servers)() as started:
        yield started


@pytest.fixture
def make_system(servers, tmp_path):
    with ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(System(servers.environment, tmp_path, **overrides))


@pytest.fixture
def system(make_system):
    return make_system()


@pytest.fixture(scope="session")
def public_data():
    """The path of a public data set, by name."""

    def path_of(name):
        path = Path(os.environ.get("BENCH_DATA", ""), f"{name}.parquet")
        return path.resolve() if path.exists() else pytest.skip(f"DATA has no {path.name}")

    return path_of
