import asyncio
import itertools
import json
import re
import signal
import socket
import threading

import httpx
import pytest

from streamrec.errors import OutageError, StreamrecError
from streamrec.services.runtime.health import Health
from streamrec.web import backend, lists, server
from streamrec.web.server import WebServer
from tests.logs import START, click, clicks
from tests.web.serving import TOKEN, refusing_connections, served, user, with_own_database


@pytest.mark.parametrize(
    ("http", "cause"),
    [
        ({"host": "0.0.0.0"}, "not loopback, set STREAMREC_HTTP__TOKEN"),
        ({"host": "::"}, "not loopback, set STREAMREC_HTTP__TOKEN"),
        ({"token": " \n"}, "http.token is empty"),
    ],
)
def test_an_unprotected_server_never_listens(make_system, monkeypatch, http, cause):
    system = make_system(migrate=False, http=http)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    with pytest.raises(StreamrecError, match=cause):
        WebServer(system.deployment)


def test_a_busy_port_is_one_line(make_system):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(StreamrecError, match=rf"^cannot listen on 127.0.0.1:{port}: Address already in use;"):
            WebServer(make_system(migrate=False, http={"port": port}).deployment)


def test_serve_is_warm_when_ready_logs_no_secret_and_stops_on_a_signal(system, monkeypatch):
    system.load([*clicks(400), click("private-id", "i1", timestamp=START)])
    system.train()
    system.configure(http={"port": 0, "token": TOKEN})
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")  # a line for each kernel that is loaded or compiled
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    process = system.spawn("serve")
    log = process.log.read_text

    url = system.eventually(lambda: re.search(r'"url": "(.+?)"', log()))[1]
    with httpx.Client(base_url=url, trust_env=False, auth=("", TOKEN), timeout=60) as api:
        system.eventually(lambda: api.get("/readyz").is_success, 400)
        warmed = log()
        for path in (user("u1"), user("private-id", "/recommendations?explain=true"), "/trending", "/items/i1/similar"):
            assert api.get(path).is_success
        system.eventually(lambda: 'streamrec_problem{name="NoWorker"} 1.0' in api.get("/metrics").text)
        assert "[cache]" in warmed
        assert log() == warmed
        assert api.delete(user("private-id", "")).is_success
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert json.loads(log().splitlines()[-1])["event"] == "server_stopped"
    assert not any(secret in log() for secret in ("private-id", TOKEN))


def test_without_postgres_the_server_is_alive_but_not_ready_and_then_recovers(make_system):
    system = with_own_database(make_system(migrate=False))
    with served(system) as api:
        with refusing_connections(system):
            system.eventually(lambda: api.get("/readyz").status_code == 503)
            assert api.get("/healthz").is_success
            for path in ("/readyz", user("ana"), "/status", "/models"):
                response = api.get(path)
                assert (response.status_code, "Postgres is unavailable" in response.json()["error"]) == (503, True)
        system.eventually(lambda: all(api.get(path).is_success for path in ("/readyz", user("ana"), "/status")))


def test_a_database_that_hangs_makes_it_unready(system, monkeypatch):
    monkeypatch.setattr(server, "_SILENCE_SECONDS", 1)
    with served(system) as api, system.connect() as blocker:
        blocker.execute("LOCK TABLE state")
        system.eventually(lambda: api.get("/readyz").json() == {"error": "Postgres does not answer"})
        assert api.get("/healthz").is_success


def test_without_kafka_lists_are_served_and_status_says_so(system):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        system.configure(kafka_brokers=f"127.0.0.1:{refusing.getsockname()[1]}")
        with served(system) as api:
            assert api.get(user("ana")).is_success
            status = api.get("/status").json()
            assert status["lag"] is None
            assert "Kafka is unreachable" in status["problems"][0]


def test_health_checks_answer_for_the_other_services_of_the_process(system):
    with served(system) as api:
        api.server.others.append(worker := Health())
        assert (api.get("/healthz").status_code, api.get("/readyz").json()) == (200, {"error": "starting"})
        worker.beat()
        assert api.get("/readyz").is_success
        worker._last_beat -= 1000
        assert [api.get(path).status_code for path in ("/healthz", "/readyz")] == [503, 503]


def test_a_bug_is_a_json_500_that_quotes_nothing(system, monkeypatch):
    monkeypatch.setattr(lists, "latest_items", lambda *_: {}["internals"])
    with served(system) as api:
        response = api.get(user("ana", "/history"))
    assert response.status_code == 500
    assert response.json() == {"error": "KeyError in the server; its log has the details"}


def test_pollers_share_a_status_until_something_changes(monkeypatch):
    monkeypatch.setattr(backend, "_SHORTEST_REUSE", 1000)
    readings, began, may_end = itertools.count(1), threading.Event(), threading.Event()

    def read():
        began.set()
        assert may_end.wait(30)
        if (number := next(readings)) == 3:
            raise OutageError("down")
        return number

    async def story():
        status = backend.SharedStatus(read)
        early = asyncio.gather(*(status.get() for _ in range(20)))
        await asyncio.to_thread(began.wait, 30)
        status.outdate()
        late = asyncio.gather(*(status.get() for _ in range(20)))
        may_end.set()
        assert (set(await early), set(await late), await status.get()) == ({1}, {2}, 2)
        status.outdate()
        for _ in range(2):
            with pytest.raises(OutageError):
                await status.get()

    asyncio.run(story())
