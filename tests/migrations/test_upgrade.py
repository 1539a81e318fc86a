"""A deployment written by the first release, opened by today's code. `record_release.py` says what it holds."""

import gzip
import json
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config

from streamrec.services.admin import versions
from streamrec.services.queries.status import read_status
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.worker.causes import cause_of
from streamrec.store.database import Database
from streamrec.store.revisions import MIGRATIONS
from tests.logs import START, click, item_ids

RELEASE = json.loads(gzip.decompress(Path(__file__).with_name("release_1.json.gz").read_bytes()))
COUNTS = RELEASE["event_counts"]
LOG = "SELECT user_key, identity, at, value, item_key, type, skipped FROM events ORDER BY 1, 2"
KEPT = [
    LOG,
    "SELECT key, id, event_count, revision, list FROM users ORDER BY 1",
    "SELECT key, id, title, available FROM items ORDER BY 1",
    "SELECT topic, partition, next_offset FROM offsets ORDER BY 1, 2",
    "SELECT version, created_at, report, outcome FROM models ORDER BY 1",
    "SELECT active_version, pinned, weights - 'hide', event_types - 'hide' FROM state",
]


@pytest.fixture
def released(make_system):
    """The recorded tables and topics, under this test's namespace, and not yet migrated."""
    system = make_system(migrate=False)
    namespace, database = system.settings.namespace, Database(system.settings)
    system.sql(f"CREATE SCHEMA {namespace}")
    with database.long_transaction() as tx:
        config = Config(attributes={"connection": tx, "schema": namespace})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
    database.close()
    with system.connect() as connection:
        connection.execute("DELETE FROM alembic_version")
        for table in sorted(RELEASE["tables"], key=len):  # models before model_chunks
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                copy.write(RELEASE["tables"][table].replace("released.", f"{namespace}."))
        for sequence, last in RELEASE["sequences"]:
            connection.execute("SELECT setval(%s, %s)", [sequence, last])
    system.deployment.cluster.create_topics()
    system.eventually(lambda: len(system.deployment.cluster.describe(system.topics)) == len(system.topics))
    producer = system.producer()
    for name, records in zip(system.topics, RELEASE["topics"].values(), strict=True):
        for record in records:
            producer.produce(name, **record | {"headers": dict(record["headers"])})
        system.sql(
            "UPDATE offsets SET topic_id = %s WHERE topic = %s", system.deployment.cluster.require(name)[name].id, name
        )
    assert producer.flush(30) == 0
    return system


def settle(system, counts, version):
    lists = system.await_lists(counts, version)
    system.eventually(lambda: read_status(system.deployment).stale_lists == 0)
    assert system.differences() == []
    return lists


def test_nothing_is_lost_and_the_deployment_carries_on(released):
    system = released
    assert "run `streamrec migrate`" in system.cli("worker", expect=1).stderr
    before = [system.sql(query) for query in KEPT]
    assert system.sql("SELECT count(*) > 0 FROM observations") == [(True,)]
    system.cli("migrate")
    assert [system.sql(query) for query in KEPT] == before
    assert system.sql("SELECT weights->'hide', event_types->>5 FROM state") == [(0, "hide")]
    assert system.differences() == []

    # Before any service has run, answers come from the old model and trend, and from the whole history.
    query = "SELECT i.id FROM events JOIN items i ON item_key = i.key JOIN users u ON user_key = u.key WHERE u.id = %s"
    had = {item for (item,) in system.sql(query, "u1")}
    answer = system.cli_json("recommend", "u1")
    assert (answer["source"], answer["model_version"], len(set(item_ids(answer)) - had)) == ("personal", 1, 20)
    assert SnapshotLoader(system.deployment.database).current.trend is not None

    system.worker()
    system.scheduler()
    system.send([click("new", "i1", timestamp=START)])
    lists = settle(system, COUNTS | {"new": 1}, 1)
    [(withdrawn,)] = system.sql("SELECT id FROM items WHERE NOT available")
    assert lists["erased"] is None
    assert not any(withdrawn in item_ids(found) for found in lists.values() if found)
    assert read_status(system.deployment).dead_letters == 1  # so the topic was not read again

    # The events that were queued for the trend are in it.
    def trend_is_whole():
        likes = sum(int((entries["opinion"] > 0).sum()) for entries in system.histories().values())
        return (
            round(float((2 ** SnapshotLoader(system.deployment.database).current.trend.log_counts[2]).sum())) == likes
        )

    system.eventually(trend_is_whole)

    for version in (2, 1):
        versions.rollback(system.deployment, version)
        settle(system, COUNTS | {"new": 1}, version)


def test_resends_count_once_and_the_erased_stay_erased(released):
    system = released
    system.deployment.migrate()
    log = system.sql(LOG)
    for number, text in enumerate(RELEASE["files"]):
        (path := system.folder / f"{number}.jsonl").write_text(text)
        system.cli("import", path)
    resent = [r["value"].encode() for r in RELEASE["topics"]["released.events"] if "event_id" in r["value"]]
    system.send([*resent, click("erased", "i9", timestamp=START + 1)])
    system.worker()
    system.eventually(lambda: read_status(system.deployment).lag == 0)
    assert system.sql(LOG) == log
    assert settle(system, COUNTS, 1)["erased"] is None


def test_stored_reasons_lose_what_they_quoted_of_their_records(released):
    causes = {
        'timestamp "ana@example.org" is not a date and time': "timestamp is not a date and time",
        'value "ana" said "no" to" is not a number': "value is not a number",
        "the record does not fit schema 7: KeyError: 'ana'": "the record does not fit schema 7",
        "invalid JSON: invalid character (byte 3)": "invalid JSON",
        'the record is not JSON; if it came through Schema Registry, set format = "avro" or "protobuf"': None,
        "item_id is missing": None,
    }
    released.sql("DELETE FROM dead_letters")
    for reason in causes:
        released.sql("""INSERT INTO dead_letters (topic, partition, "offset", reason) VALUES ('t', 0, 0, %s)""", reason)
    released.deployment.migrate()
    stored = [reason for (reason,) in released.sql("SELECT reason FROM dead_letters ORDER BY id")]
    assert stored == [cause or reason for reason, cause in causes.items()] == list(map(cause_of, causes))


def test_a_new_model_follows_the_old_ones(released):
    released.deployment.migrate()
    versions.unpin(released.deployment)
    version = released.train()
    assert version > 2
    released.worker()
    settle(released, COUNTS, version)


def test_a_damaged_model_does_not_stop_the_upgrade_and_never_serves(released):
    released.sql("UPDATE model_chunks SET data = set_byte(data, 999, 255 - get_byte(data, 999)) WHERE version = 2")
    released.deployment.migrate()
    assert "fails its checksum" in released.cli("rollback", 2, expect=1).stderr
