"""What the container fixtures ask of an engine, as seen by a stand-in that runs nothing."""

import json
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer

import pytest
from testcontainers.core.config import testcontainers_config

from tests.containers import ContainerKafka, ContainerPostgres, container_servers, docker_available


@pytest.fixture
def engine_socket(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine")
        monkeypatch.setattr(testcontainers_config, "tc_properties", {})
        yield f"{folder}/engine"


@pytest.fixture
def engine_requests(engine_socket):
    requests = []

    class Engine(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append((self.command, self.path, json.loads(body or "{}")))
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(b"OK" if self.path.endswith("_ping") else b'{"ApiVersion": "1.44", "Id": "one"}')

        do_GET = do_POST = do_DELETE = answer

    with ThreadingUnixStreamServer(engine_socket, Engine) as engine:
        threading.Thread(target=engine.serve_forever, args=[0.01]).start()
        yield requests
        engine.shutdown()


def test_no_engine_is_no_error(engine_socket):
    assert not docker_available()


def test_containers_are_published_on_loopback_and_removed(engine_requests, monkeypatch):
    for kind in ContainerKafka, ContainerPostgres:
        monkeypatch.setattr(kind, "answers", lambda _: True)
    assert docker_available()

    with container_servers() as servers:
        postgres, kafka = [body for _, path, body in engine_requests if path.endswith("/containers/create")]

    for body, server in (postgres, servers.postgres), (kafka, servers.kafka):
        bindings = list(body["HostConfig"]["PortBindings"].values())
        assert bindings == [[{"HostIp": "127.0.0.1", "HostPort": str(server.port)}]]
    assert f"POSTGRES_PASSWORD={servers.postgres.password}" in postgres["Env"]
    assert any(f"OUTSIDE://{servers.environment['STREAMREC_KAFKA_BROKERS']}" in variable for variable in kafka["Env"])
    assert [method for method, _, _ in engine_requests].count("DELETE") == 2
