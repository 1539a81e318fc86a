"""What a later release stored is refused by name, and never called damaged."""

import pytest

from streamrec.formats import FORMAT, NewerFormatError
from streamrec.store import trend
from tests.logs import clicks

NEWER = {
    "model": "UPDATE model_chunks SET data = set_byte(data, 0, %s);"
    "UPDATE models SET checksum = (SELECT encode(sha256(data), 'hex') FROM model_chunks)",
    "trend": "UPDATE trend SET data = set_byte(data, 0, %s)",
    "history": "UPDATE users SET history = set_byte(history, 0, %s)",
}


@pytest.mark.parametrize("what", NEWER)
def test_a_newer_blob_is_refused_by_name(system, what):
    system.load(clicks(100))
    system.train()
    system.sql(NEWER[what] % (FORMAT + 1))
    assert system.cli("recommend", "u1", expect=1).stderr.splitlines() == [
        f"streamrec: the stored {what} has format {FORMAT + 1}, from a newer streamrec; upgrade streamrec"
    ]


def test_a_newer_observation_is_refused_and_stays_queued(system):
    system.load(clicks(10))
    system.sql("UPDATE observations SET data = set_byte(data, 0, %s)", FORMAT + 1)
    with pytest.raises(NewerFormatError, match="observation"), system.deployment.database.transaction() as tx:
        trend.peek(tx, trend.queued(tx))
    assert system.sql("SELECT count(*) FROM observations") == [(1,)]


@pytest.mark.parametrize("service", ["worker", "scheduler", "serve"])
@pytest.mark.parametrize("running", [False, True], ids=["at its start", "while it runs"])
def test_a_service_that_meets_a_newer_schema_stops_with_one_line(make_system, service, running):
    system = make_system(http={"port": 0})
    process = system.spawn(service) if running else None
    if running:
        system.eventually(lambda: "_started" in process.log.read_text())
    system.sql("UPDATE alembic_version SET version_num = '9999'; ALTER TABLE state DROP pinned")
    process = process or system.spawn(service)
    assert process.wait(60) == 1
    assert [line for line in process.log.read_text().splitlines() if not line.startswith("{")] == [
        "streamrec: the database schema (9999) is newer than this streamrec; upgrade streamrec"
    ]
