"""Kafka and Postgres in containers, shaped like the local ones, for machines that have a Docker engine."""

import os
import secrets
import socket
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import psycopg
from requests import RequestException
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from streamrec.local.kafka import KAFKA_VERSION, SINGLE_NODE, broker_answers
from streamrec.local.server import HOST
from streamrec.local.servers import Servers
from tests.local.waiting import eventually

KAFKA_IMAGE = f"apache/kafka:{KAFKA_VERSION}"
POSTGRES_IMAGE = "postgres:18"


def docker_available():
    """Whether an engine answers on this machine. A remote one would publish the ports on its own loopback."""
    if "DOCKER_HOST" not in os.environ and not Path("/var/run/docker.sock").exists():
        return False
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.api.base_url.startswith("http+docker://local") and client.ping()
    except docker.errors.DockerException, RequestException:
        return False


class ServerContainer:
    """A context manager. The host's port is fixed, so `kill`, `stop` and `start` keep the address and the data."""

    def __init__(self, image, inner_port):
        with socket.create_server((HOST, 0)) as spare:
            self.port = spare.getsockname()[1]
        self.container = DockerContainer(image)
        self.container.ports[f"{inner_port}/tcp"] = HOST, self.port  # with_bind_ports would listen on every address

    def __enter__(self):
        testcontainers_config.ryuk_disabled = True  # its port, which removes containers, is open on every address
        self.container.start()
        try:
            eventually(self.answers)
        except BaseException:
            self.container.stop()
            raise
        return self

    def __exit__(self, *_):
        self.container.stop()

    def start(self):
        self.container.get_wrapped_container().start()
        eventually(self.answers)

    def stop(self):
        self.container.get_wrapped_container().stop(timeout=30)

    def kill(self):
        self.container.get_wrapped_container().stop(timeout=0)


class ContainerKafka(ServerContainer):
    def __init__(self, **broker_properties):
        super().__init__(KAFKA_IMAGE, 9092)
        self.brokers = f"{HOST}:{self.port}"
        properties = SINGLE_NODE | {
            "listeners": f"OUTSIDE://:9092,INSIDE://{HOST}:9093,CONTROLLER://{HOST}:9094",
            "advertised.listeners": f"OUTSIDE://{self.brokers},INSIDE://{HOST}:9093",
            "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "INSIDE",
            "controller.quorum.voters": f"1@{HOST}:9094",
        }
        for name, value in (properties | broker_properties).items():
            self.container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", str(value))

    def answers(self):
        return broker_answers(self.brokers)


class ContainerPostgres(ServerContainer):
    def __init__(self, **server_settings):
        super().__init__(POSTGRES_IMAGE, 5432)
        self.password = secrets.token_hex(16)
        self.container.with_env("POSTGRES_PASSWORD", self.password).with_kwargs(shm_size="256m")
        self.container.with_command(["postgres", *(f"--{name}={value}" for name, value in server_settings.items())])

    def url(self, database="postgres"):
        return f"postgresql://postgres:{self.password}@{HOST}:{self.port}/{database}"

    def answers(self):
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def container_servers():
    with ContainerPostgres() as postgres, ContainerKafka() as kafka:
        yield Servers(kafka, postgres)
