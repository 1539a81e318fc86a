"""Kafka or Postgres no longer has what the other remembers."""

import json
import subprocess

import pytest
from confluent_kafka import TopicPartition

from streamrec.broker.publisher import Publisher
from streamrec.local.postgres import LocalPostgres
from streamrec.services.admin.erase import erase
from streamrec.services.queries.status import read_status
from streamrec.services.worker.inputs import accept_gap
from tests.logs import START, click, clicks, counts


def halts(system):
    return [problem for problem in read_status(system.deployment).problems if "accept-gap" in problem]


def test_deleted_offsets_halt_that_partition_until_the_gap_is_accepted(system):
    system.worker()
    system.send([click("u", "i0")], partition=0)
    system.await_lists({"u": 1})
    system.stop_threads()
    system.send([click("u", f"i{n}") for n in range(1, 6)], partition=0)
    [deleted] = system.admin.delete_records([TopicPartition(system.topics.events, 0, 4)]).values()
    deleted.result(30)
    system.worker()
    [message] = system.eventually(lambda: halts(system))
    assert f"offsets 1 to 3 of {system.topics.events}[0]" in message
    system.send([click("v", "i")], partition=1)
    system.await_lists({"u": 1, "v": 1})
    system.cli(*message.split("`")[1].split()[1:])
    system.await_lists({"u": 3, "v": 1})
    assert not halts(system)


@pytest.mark.parametrize("new_records", [1, 9])
def test_a_recreated_topic_halts_until_the_gap_is_accepted(system, new_records):
    system.worker()
    system.send([click("u", f"i{n}") for n in range(3)], partition=0)
    system.await_lists({"u": 3})
    system.delete_topic(system.topics.events)
    system.create_topic(system.topics.events)
    system.send([click("u", f"i{n}") for n in range(new_records)], partition=0)
    system.eventually(lambda: sum("was recreated" in message for message in halts(system)) == 2)
    assert system.sql("SELECT count(*) FROM events") == [(3,)]
    accept_gap(system.deployment, system.topics.events)
    system.await_lists({"u": 3 + new_records})


def test_a_recreated_output_topic_is_filled_again(system):
    events = clicks(100)
    system.load(events)
    system.train()
    system.worker()
    system.scheduler()
    system.eventually(lambda: system.sql("SELECT 1 FROM offsets WHERE topic = %s", system.topics.recommendations))
    system.eventually(lambda: not system.sql("SELECT 1 FROM users WHERE stale"))
    system.delete_topic(system.topics.recommendations)
    system.create_topic(system.topics.recommendations, **{"cleanup.policy": "compact"})
    system.await_lists(counts(events))


def test_after_a_restore_the_system_catches_up_and_readers_accept_its_lists(system, tmp_path):
    before, after = clicks(300), clicks(300, users=60, items=150, seed=1, start=START + 300)
    with LocalPostgres(tmp_path / "postgres") as postgres:
        system.url = postgres.url()
        system.configure(database_url=system.url)
        system.deployment.migrate()
        system.load(before[:100])
        version = system.train()
        system.worker()
        system.scheduler()
        system.send(before[100:])
        system.await_lists(counts(before), version)
        dump = subprocess.run([postgres.bin / "pg_dump", "--clean", system.url], capture_output=True, check=True).stdout
        forgotten = system.cli_json("retrain", "--wait", "--force")["version"]
        system.send(after)
        system.load([click("imported since", "i1")])
        system.await_lists(counts(before, after) | {"imported since": 1})
        erase(system.deployment, Publisher(system.settings), "u1")
        expected = counts(before, after)
        del expected["u1"]

        def restored():  # services are running, so the restore can lose a deadlock to them
            psql = [postgres.bin / "psql", "--single-transaction", "--set=ON_ERROR_STOP=1", "--file=-", system.url]
            return subprocess.run(psql, input=dump, capture_output=True).returncode == 0

        system.eventually(restored)
        system.await_lists(expected, version)
        system.eventually(lambda: dict(system.sql("SELECT id, event_count FROM users")) == expected)
        system.eventually(lambda: system.differences() == [])
        version = system.cli_json("retrain", "--wait", "--force")["version"]
        assert version > forgotten
        system.await_lists(expected, version)
        system.stop_threads()

    system.await_lists(expected, version)
    kept = {}  # as a reader keeps them: by the highest revision
    for record in system.records:
        revision = int(dict(record.headers())["revision"])
        assert revision > kept.get(record.key(), (0,))[0]
        kept[record.key()] = revision, record.value() and json.loads(record.value())["event_count"]
    assert {user.decode(): count for user, (_, count) in kept.items() if count} == expected
