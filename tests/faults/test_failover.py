"""Postgres fails over to a standby, or stops answering without closing its connections."""

import shutil
import subprocess
import time
from contextlib import closing, contextmanager

import psycopg
import pytest

from streamrec.errors import OutageError
from streamrec.local.postgres import LocalPostgres
from streamrec.settings import Settings
from streamrec.store import connections
from streamrec.store.database import Database, cursor
from tests.faults.proxy import PostgresProxy
from tests.logs import click


def sql(server, *statements):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        found = [connection.execute(statement) for statement in statements][-1]
        return found.fetchone()[0]


@contextmanager
def streaming_standby(primary, folder):
    folder.mkdir(mode=0o700)
    shutil.copy(primary.folder / "password", folder)
    data, original = folder / "data", (primary.folder / "data").stat()
    backup = [primary.bin / "pg_basebackup", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
    subprocess.run([*backup, f"--dbname={primary.url()}", f"--pgdata={data}"], check=True)
    for path in [data, *data.rglob("*")]:
        shutil.chown(path, original.st_uid, original.st_gid)
    with LocalPostgres(folder) as standby:
        yield standby


@pytest.mark.parametrize("reached_by", ["one address", "several hosts"])
def test_a_worker_follows_a_failover_that_leaves_the_old_primary_read_only(make_system, tmp_path, reached_by):
    with (
        LocalPostgres(tmp_path / "old") as old,
        streaming_standby(old, tmp_path / "new") as new,
        PostgresProxy(old.url()) as proxy,
    ):
        standby_first = old.url().replace("@", f"@127.0.0.1:{new.port},")
        system = make_system(database_url=proxy.url if reached_by == "one address" else standby_first)
        system.worker()
        system.send([click("u", "before")])
        system.await_lists({"u": 1})
        system.eventually(lambda: sql(new, f"SELECT count(*) FROM {system.settings.namespace}.events"))

        sql(old, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
        assert sql(new, "SELECT pg_promote()")
        proxy.upstream = "127.0.0.1", new.port
        system.send([click("u", "after")])
        system.await_lists({"u": 2})
        system.stop_threads()
        assert [sql(each, f"SELECT count(*) FROM {system.settings.namespace}.events") for each in (old, new)] == [1, 2]


def test_a_lone_read_only_server_can_still_be_read(servers):
    url = f"{servers.postgres.url()}?options=-c%20default_transaction_read_only%3Don"
    with closing(Database(Settings(database_url=url))) as database:
        for _ in range(3):
            with database.transaction() as tx:
                assert tx.exec_driver_sql("SHOW transaction_read_only").scalar() == "on"


@pytest.fixture
def proxy(servers, monkeypatch):
    monkeypatch.setattr(connections, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(connections, "LONGEST_SILENCE_SECONDS", 1.5)
    with PostgresProxy(servers.postgres.url()) as proxy:
        yield proxy


@pytest.fixture
def database(proxy):
    with closing(Database(Settings(database_url=f"{proxy.url}?connect_timeout=2"))) as database:
        yield database


@pytest.mark.timeout(60)
def test_an_idle_connection_that_went_silent_is_replaced_unnoticed(database, proxy):
    for _ in range(2):
        with database.transaction() as tx:
            assert tx.exec_driver_sql("SELECT 1").scalar() == 1
        proxy.go_silent()


@pytest.mark.timeout(60)
@pytest.mark.parametrize("for_new_connections", [False, True])
@pytest.mark.parametrize(
    "step",
    [lambda tx: cursor(tx).execute("SELECT 1"), lambda tx: tx.exec_driver_sql("SELECT 1"), lambda tx: None],
    ids=["driver", "sqlalchemy", "commit"],
)
def test_silence_within_a_transaction_is_an_outage(database, proxy, step, for_new_connections):
    with pytest.raises(OutageError, match="stopped answering"), database.long_transaction(snapshot=True) as tx:
        proxy.go_silent(for_new_connections)
        step(tx)
    proxy.take_new_connections()
    with database.transaction() as tx:
        assert tx.exec_driver_sql("SELECT 1").scalar() == 1


def test_a_slow_statement_is_not_silence(database, monkeypatch):
    monkeypatch.setattr(connections, "LONGEST_SILENCE_SECONDS", 30)  # on a busy machine, a question may go unanswered
    with database.long_transaction(snapshot=True) as tx:
        time.sleep(0.6)  # nor is a pause between statements
        assert tx.exec_driver_sql("SELECT 1 FROM pg_sleep(2.5)").scalar() == 1


def test_a_worker_carries_on_after_its_connections_go_silent(make_system, proxy):
    system = make_system(database_url=proxy.url, worker={"delivery_timeout_seconds": 2})
    system.worker()
    for count in (1, 2):
        system.send([click("u", f"i{count}")])
        system.await_lists({"u": count})
        proxy.go_silent()


@pytest.mark.timeout(60)
def test_a_transaction_given_up_for_silence_keeps_no_locks(database, proxy, servers):
    with pytest.raises(OutageError, match="stopped answering"), database.long_transaction() as tx:
        [(pid,)] = tx.exec_driver_sql("SELECT pg_backend_pid() FROM pg_advisory_xact_lock(pg_backend_pid())")
        proxy.go_silent()
    with psycopg.connect(servers.postgres.url()) as other:  # left alone, the lock would last ten minutes
        assert other.execute("SELECT true FROM pg_advisory_xact_lock(%s)", [pid]).fetchall() == [(True,)]


@pytest.mark.timeout(60)
def test_silence_before_the_first_reply_of_a_transaction_is_noticed_without_the_longest_wait(proxy, monkeypatch):
    monkeypatch.setattr(connections, "LONGEST_SILENCE_SECONDS", 3600)
    with closing(connections.Connection.open(connections.connection_options(Settings(database_url=proxy.url)))) as new:
        proxy.go_silent()
        with pytest.raises(psycopg.OperationalError, match="stopped answering"):
            new.execute("SELECT 1")


def test_the_host_that_answered_last_is_tried_first(servers, proxy):
    url = servers.postgres.url().replace("@", f"@127.0.0.1:{proxy.port()},")
    options = connections.connection_options(Settings(database_url=f"{url}?connect_timeout=2"))
    proxy.go_silent(for_new_connections=True)
    connections.Connection.open(options).close()
    proxy.take_new_connections()
    with closing(connections.Connection.open(options)) as connection:
        assert connection.info.port != proxy.port()
