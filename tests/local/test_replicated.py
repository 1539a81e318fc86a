import json
import signal
from contextlib import ExitStack

import psutil
import psycopg

from streamrec.local.postgres_pair import PostgresPair
from streamrec.progress import no_progress
from streamrec.services.admin.check import check
from tests.broker.test_replication import replication
from tests.local.test_command import family_of, streamrec_local
from tests.local.waiting import alive
from tests.system import System


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        found = connection.execute(statement)
        return found.description and found.fetchall()


def test_the_command_replicates_everything_and_ends_only_when_too_few_servers_are_left(tmp_path):
    with streamrec_local("--replicated", "--json", TMPDIR=str(tmp_path)) as process:
        variables, family = json.loads(process.stdout.readline()), family_of(process)
        with System(variables, tmp_path) as system:
            system.eventually(lambda: not [finding for finding in check(system.deployment) if finding.problem])
            assert replication(system) == {(3, 2)}
            assert system.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)]
        brokers = [
            server
            for guard in psutil.Process(process.pid).children()
            for server in guard.children()
            if server.name() == "java"
        ]
        assert len(brokers) == len(variables["STREAMREC_KAFKA_BROKERS"].split(",")) == 3

        brokers[0].send_signal(signal.SIGKILL)
        assert next(line for line in process.stderr if "stopped by itself" in line).startswith("Kafka ")
        brokers[1].send_signal(signal.SIGKILL)
        assert process.stderr.readlines()[-1].startswith("streamrec: Kafka ")
        assert process.wait(90) == 1
    assert not alive(family)
    assert not list(tmp_path.glob("streamrec-*"))


def test_commits_outlive_promotions_and_restarts_also_when_the_standby_was_promoted_by_hand(tmp_path):
    with ExitStack() as stack:
        url = (pair := PostgresPair(tmp_path, stack, no_progress)).url()
        sql(url, "CREATE TABLE kept AS SELECT 1 AS n")
        pair.promote()
        sql(url, "INSERT INTO kept VALUES (2)")
        pair.renew_standby()
        sql(url, "INSERT INTO kept VALUES (3)")

        pair.primary.kill()  # and now the runbook's steps
        assert sql(pair.standby.url(), "SELECT pg_promote()") == [(True,)]
        sql(url, "ALTER SYSTEM SET synchronous_standby_names = ''")
        sql(url, "SELECT pg_reload_conf()")
        sql(url, "INSERT INTO kept VALUES (4)")
    with ExitStack() as stack:
        assert PostgresPair(tmp_path, stack, no_progress).url() == url
        assert sql(url, "SELECT n FROM kept ORDER BY n") == [(1,), (2,), (3,), (4,)]
        assert sql(url, "SELECT sync_state FROM pg_stat_replication") == [("sync",)]
