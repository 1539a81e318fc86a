"""Servers as a company runs them: locked down, renamed and pooled."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from streamrec.services.admin.check import check
from tests.local.secure import secure_kafka
from tests.logs import clicks, counts
from tests.programs import program
from tests.system import System, free_port

NAMES = {"events_topic": "in", "items_topic": "things", "recommendations_topic": "out", "dead_letters_topic": "bad"}


def problems(system):
    return {finding.subject: finding.problem for finding in check(system.deployment) if finding.problem}


def test_scram_over_tls_with_only_the_documented_rights(servers, tmp_path):
    with (
        secure_kafka(tmp_path / "kafka") as kafka,
        System(
            servers.environment | {"STREAMREC_KAFKA_BROKERS": kafka.server.brokers},
            tmp_path,
            kafka=NAMES | {"group": "g"},
        ) as system,
    ):
        properties = kafka.client_properties()
        system.configure(kafka_brokers=kafka.brokers, kafka={"properties": properties | {"sasl.password": "hunter2"}})
        [line] = system.cli("worker", expect=1).stderr.splitlines()
        assert "sasl" in line
        assert "hunter2" not in line
        system.configure(kafka={"properties": {name: v for name, v in properties.items() if name != "ssl.ca.location"}})
        assert "ssl" in problems(system)["Kafka"]

        system.configure(kafka={"properties": properties})
        assert problems(system).keys() == {"topic in", "topic things", "topic out", "topic bad", "group g"}
        kafka.allow("topic", "out", "READ")
        assert "DESCRIBE_CONFIGS, WRITE" in problems(system)["topic out"]
        kafka.allow("topic", "out", "WRITE", "DESCRIBE_CONFIGS")
        kafka.allow("topic", "in", "READ")
        kafka.allow("topic", "things", "READ")
        kafka.allow("topic", "bad", "WRITE")
        kafka.allow("group", "g", "READ")
        system.cli("migrate", "--no-topics")
        system.cli("check")

        events = clicks(100)
        system.worker()
        system.scheduler()
        system.send([b"broken", *events])
        system.await_lists(counts(events), version=1)
        assert len(system.dead_letters()) == 1
        assert system.differences() == []


def test_check_finds_missing_uncompacted_and_unevenly_partitioned_topics(make_system):
    system = make_system(migrate=False)
    clicked, listened = (f"{system.settings.namespace}.{name}" for name in ("clicks", "listens"))
    system.configure(sources={"clicks": {"topic": clicked}, "listens": {"topic": listened}})
    system.create_topic(clicked, 2)
    system.create_topic(listened, 3)
    system.create_topic(system.topics.recommendations)
    found = problems(system)
    assert "migrate" in found.pop("Postgres")
    assert "does not exist" in found.pop(f"topic {system.topics.dead_letters}")
    assert "cleanup.policy=delete" in found.pop(f"topic {system.topics.recommendations}")
    assert "not co-partitioned" in found.pop("partitioning")
    assert not found


def test_the_default_topic_need_not_match_ones_own_until_it_is_used(system):
    own = f"{system.settings.namespace}.clicks"
    system.configure(sources={"clicks": {"topic": own}})
    system.create_topic(own, 5)
    assert not problems(system)
    system.send(clicks(1))
    assert "not co-partitioned" in problems(system)["partitioning"]


@pytest.fixture
def pooled_url(servers):
    pgbouncer = program("pgbouncer")
    direct, port = urlsplit(servers.postgres.url()), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PgBouncer refuses root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "users.txt").write_text(f'"{direct.username}" "{direct.password}"\n')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={direct.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 4\n"
            "server_round_robin = 1\n"
        )
        with subprocess.Popen([pgbouncer, "--quiet", "pgbouncer.ini"], cwd=folder, user=user) as pooler:
            try:
                yield direct.geturl().replace(f":{direct.port}/", f":{port}/")
            finally:
                pooler.kill()


def test_postgres_behind_pgbouncer_in_transaction_mode(pooled_url, make_system):
    system = make_system(migrate=False, database_url=pooled_url, worker={"batch_size": 20})
    system.eventually(lambda: "unavailable" not in problems(system).get("Postgres", ""))
    system.deployment.migrate()
    history, live = clicks(200), clicks(400, seed=1)
    system.load(history)
    system.worker()
    system.worker()
    system.scheduler()
    system.send(live)
    system.await_lists(counts(history, live), version=1)
    assert system.differences() == []
    system.stop_threads()
    with psycopg.connect(pooled_url) as neighbour:  # nothing of streamrec's stays on a shared connection
        assert neighbour.execute("SHOW enable_seqscan").fetchone() == ("on",)
