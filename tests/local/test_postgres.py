import os
import socket
import subprocess

import psutil
import psycopg
import pytest

from streamrec.errors import StreamrecError
from streamrec.local.postgres import LocalPostgres
from streamrec.local.server import HOST
from tests.local.waiting import alive, eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    private = tmp_path_factory.mktemp("private")
    private.chmod(0o700)
    with LocalPostgres(private / "a b'é", work_mem="7MB") as server:
        yield server
    assert private.stat().st_mode & 0o777 == 0o700


def ask(server, statement):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        return connection.execute(statement).fetchone()[0]


def test_it_is_durable_private_and_takes_settings(server):
    expected = {
        "fsync": "on",
        "synchronous_commit": "on",
        "full_page_writes": "on",
        "listen_addresses": HOST,
        "unix_socket_directories": "",
        "work_mem": "7MB",
    }
    assert {name: ask(server, f"SHOW {name}") for name in expected} == expected


def test_it_needs_its_password(server):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(server.url(), password="another")


def test_its_programs_work(server):
    dump = subprocess.run([server.bin / "pg_dump", server.url()], capture_output=True, text=True, check=True)
    assert "PostgreSQL database dump complete" in dump.stdout


def test_a_kill_ends_busy_backends_too_and_recovery_keeps_what_was_committed(server):
    url = server.url()
    connection = psycopg.connect(url, autocommit=True)
    connection.execute("CREATE TABLE kept AS SELECT 1 AS n")
    backend = psutil.Process(connection.info.backend_pid)
    family = [backend.parent(), *backend.parent().children()]
    connection.pgconn.send_query(b"BEGIN; INSERT INTO kept VALUES (2); DO 'BEGIN LOOP END LOOP; END'")
    eventually(lambda: ask(server, f"SELECT backend_xid FROM pg_stat_activity WHERE pid = {backend.pid}"))

    server.kill()
    assert not alive(family)
    connection.close()
    server.start()

    assert "automatic recovery in progress" in server.log.read_text()
    assert (server.url(), ask(server, "SELECT array_agg(n) FROM kept")) == (url, [1])


def test_a_stop_does_not_wait_for_clients(server):
    connection = psycopg.connect(server.url())
    server.stop()
    connection.close()
    assert server.log.read_text().endswith("database system is shut down\n")
    server.start()


def test_a_folder_serves_one_server_at_a_time(server):
    with pytest.raises(StreamrecError, match="another Postgres is using"), LocalPostgres(server.folder):
        pass
    assert ask(server, "SELECT 1") == 1


def test_it_starts_despite_earlier_failures_a_taken_port_and_the_callers_variables(tmp_path, monkeypatch):
    (tmp_path / "data.partial").mkdir()
    (tmp_path / "data.partial" / "left by an interrupted first run").touch()
    failed = LocalPostgres(tmp_path, no_such_setting=1)
    with pytest.raises(StreamrecError, match=r"Postgres did not start: .*no_such_setting"), failed:
        pass
    monkeypatch.setenv("PGDATA", str(tmp_path / "another database"))
    monkeypatch.setenv("CALLERS_SECRET", "hunter2")
    with socket.create_server((HOST, failed.port)), LocalPostgres(tmp_path) as server:
        assert ask(server, "SELECT inet_server_port()") != failed.port
        with psycopg.connect(server.url()) as connection:
            connection.execute("CREATE TABLE seen (secret text)")
            connection.execute("COPY seen FROM PROGRAM 'echo [$CALLERS_SECRET]'")
            assert connection.execute("TABLE seen").fetchall() == [("[]",)]


def test_another_accounts_folder_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(StreamrecError, match="belongs to another account"), LocalPostgres(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamrecError, match="cannot keep Postgres's data in"), LocalPostgres(tmp_path / "file"):
        pass
