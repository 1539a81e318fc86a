import json
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from tests.logs import click, clicks, counts, item_ids
from tests.system import free_port


def one_line(system, *arguments):
    [line] = system.cli(*arguments, expect=1).stderr.splitlines()
    return line


@pytest.mark.parametrize("command", ["worker", "scheduler", "status"])
def test_an_unreachable_database_is_one_line_without_its_password(make_system, command):
    system = make_system(migrate=False, database_url=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db")
    line = one_line(system, command)
    assert "Postgres is unavailable" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    "url",
    [
        *(f"postgresql://me:{word}@127.0.0.1/db" for word in ("hun@ter2", "ter2%zz", "ter2%ff", "a@127.0.0.1:0/ter2")),
        "ter2",
    ],
)
def test_a_malformed_url_is_not_quoted(make_system, url):
    line = one_line(make_system(migrate=False, database_url=url), "migrate")
    assert "not a valid" in line
    assert "ter2" not in line


def test_an_unreachable_broker_is_one_line(system):
    system.configure(kafka_brokers=f"127.0.0.1:{free_port()}")
    assert "Kafka is unreachable at 127.0.0.1" in one_line(system, "worker")


def test_a_schema_that_is_behind_or_a_missing_topic_is_one_line(make_system):
    system = make_system(migrate=False)
    assert "run `streamrec migrate`" in one_line(system, "worker")
    system.cli("migrate", "--no-topics")
    assert f"{system.topics.events} does not exist" in one_line(system, "worker")
    system.sql("DELETE FROM alembic_version")
    assert "behind" in one_line(system, "status")


def test_a_sources_missing_topic_is_never_left_to_another_command(system):
    system.configure(sources={"shop": {"topic": "misspelled"}})
    migrated = system.cli("migrate").stdout
    for advice in migrated, one_line(system, "check"), one_line(system, "worker"):
        assert "misspelled" in advice and "create it, or fix sources.shop.topic" in advice
        assert "`streamrec" not in advice


def test_help_imports_nothing_heavy():
    code = "import sys, streamrec.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "polars", "pydantic", "sqlalchemy", "confluent_kafka", "fastapi"} & set(loaded)


def test_looking_at_a_users_list_and_an_items_neighbours(system):
    events = clicks(600)
    system.load(events)
    system.load([{"item_id": f"i{n}", "title": f"[red]Track\x1b[2J {n}"} for n in range(90)])
    version = system.train()
    system.worker()
    published = system.await_lists(counts(events), version)["u0"]

    ranked = system.cli_json("recommend", "u0", "--explain")
    assert item_ids(ranked) == item_ids(published)
    for pick in ranked["items"]:
        assert sum(pick["reasons"]["signals"].values()) == pytest.approx(pick["score"], rel=1e-4)
    table = system.cli("recommend", "u0", "--explain").stdout
    assert "[red]Track\\x1b[2J" in table
    assert "because of" in table
    assert system.cli_json("recommend", "stranger")["source"] == "trending"

    assert {int(item[1:]) % 3 for item in item_ids(system.cli_json("similar", "i0", "--count", 3))} == {0}
    assert "no item nothing" in one_line(system, "similar", "nothing")
    assert json.loads(system.cli("tail", "--no-follow", "--user", "u0", "--json").stdout.splitlines()[-1]) == published
    assert "600 events" in system.cli("status").stdout


def test_run_serves_everything_with_probes_and_json_logs(make_system):
    system = make_system(http={"port": free_port(), "probe_port": free_port()})

    def get(port, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
                return response.read().decode()
        except urllib.error.URLError:
            return None

    process, http = system.spawn("run"), system.settings.http
    system.eventually(lambda: get(http.probe_port, "/readyz") and get(http.port, "/readyz"))
    system.send([click("u", "i")])
    system.await_lists({"u": 1})
    system.eventually(lambda: 'streamrec_events_total{outcome="logged"} 1.0' in get(http.probe_port, "/metrics"))
    assert get(http.probe_port, "/healthz") == "ok\n"
    process.terminate()
    assert process.wait(60) == 0
    assert {"worker_stopped", "scheduler_stopped"} <= {
        json.loads(line)["event"] for line in process.log.read_text().splitlines()
    }


def test_status_loads_none_of_the_slowest_libraries(system):
    system.load(clicks(50))
    watched = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import runpy; "
    process = system.spawn("status", program=("-c", watched + "runpy.run_module('streamrec', run_name='__main__')"))
    assert process.wait(90) == 0
    assert {"numba", "polars", "scipy", "psycopg"} & set(process.log.read_text().split()) == {"psycopg"}
