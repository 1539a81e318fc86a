import ipaddress
import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import psycopg
from confluent_kafka.admin import AdminClient, NewTopic

from tests.local.waiting import alive, eventually


@contextmanager
def streamrec_local(*arguments, **variables):
    command = [sys.executable, "-c", "from streamrec.cli.main import main; main()", "local", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, env=os.environ | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def family_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def test_data_and_addresses_are_kept_through_kill_9_and_ctrl_c_ends_cleanly(tmp_path):
    with streamrec_local("--data", tmp_path, "--json") as first:
        variables = json.loads(first.stdout.readline())
        with psycopg.connect(variables["STREAMREC_DATABASE_URL"]) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7")
        admin = AdminClient({"bootstrap.servers": variables["STREAMREC_KAFKA_BROKERS"], "log_level": 0})
        admin.create_topics([NewTopic("kept")])["kept"].result()
        family = family_of(first)
    eventually(lambda: not alive(family))

    with streamrec_local("--data", tmp_path) as second:
        exports = [shlex.split(second.stdout.readline()) for _ in variables]
        assert exports == [["export", f"{name}={value}"] for name, value in variables.items()]
        with psycopg.connect(variables["STREAMREC_DATABASE_URL"]) as connection:
            assert connection.execute("TABLE kept").fetchall() == [(7,)]
        assert "kept" in admin.list_topics(timeout=60).topics
        family = family_of(second)
        os.killpg(second.pid, signal.SIGINT)
        assert second.wait(90) == 0
        assert not alive(family)
        assert "Traceback" not in second.stderr.read()


def test_it_listens_on_loopback_only_and_reports_a_server_that_dies(tmp_path):
    with streamrec_local("--json", TMPDIR=str(tmp_path)) as process:
        process.stdout.readline()
        family = family_of(process)
        servers = [server for guard in psutil.Process(process.pid).children() for server in guard.children()]
        [kafka] = [server for server in servers if server.name() == "java"]
        hosts = [ipaddress.ip_address(c.laddr.ip) for c in kafka.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {str(getattr(host, "ipv4_mapped", host)) for host in hosts} == {"127.0.0.1"}

        kafka.kill()

        assert process.wait(90) == 1
        assert process.stderr.readlines()[-1].startswith("streamrec: Kafka stopped by itself")
    assert not alive(family)
    assert not list(tmp_path.glob("streamrec-*"))


def test_sigterm_while_starting_leaves_nothing(tmp_path):
    with streamrec_local(TMPDIR=str(tmp_path)) as process:
        assert "Starting Kafka\n" in process.stderr
        family = family_of(process)
        process.terminate()
        assert process.wait(90) == 0
    assert not alive(family)
    assert not list(tmp_path.glob("streamrec-*"))
