"""After a restore, workers and imports that come before the scheduler move no erased events."""

import time

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.services.admin import lost_erasures
from streamrec.services.admin.erase import erase, erase_again
from streamrec.services.writing.records import mark_of
from streamrec.store import erasures
from tests.logs import START, alias, click
from tests.outcomes import await_read
from tests.services.test_logins import vectors

TABLES = "users", "events", "aliases", "erasures"


def erase_and_restore(system, user):
    for table in TABLES:
        system.sql(f"CREATE TABLE kept_{table} AS TABLE {table}")
    erase(system.deployment, Publisher(system.settings), user)
    for table in TABLES:
        system.sql(f"DELETE FROM {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE kept_{table}")


def items(system):
    return {user: set(entries) for user, (_, entries) in vectors(system).items()}


@pytest.mark.parametrize("way", ["topic", "import"])
@pytest.mark.parametrize(("linked", "claimed"), [(False, True), (True, True), (True, False)])
def test_a_device_goes_on_as_it_did_after_its_erasure(system, way, linked, claimed):
    system.load([click("phone", "erased", timestamp=START), *[alias("ana", "phone")] * linked])
    erase_and_restore(system, "phone")
    later = [click("phone", "new", timestamp=time.time()), *[alias("ben", "phone", time.time())] * claimed]
    if way == "topic":
        system.send(later)
        system.worker()
        await_read(system)
    else:
        system.load(later)
    assert items(system) == {"ben" if claimed else "phone": {"new"}}


def test_an_erasure_that_another_has_just_repeated_is_not_repeated_again(system):
    erase_and_restore(system, "ana")
    system.load([click("phone", "old", timestamp=START), alias("ana", "phone", time.time())])
    with system.deployment.database.transaction() as tx:
        erasure = erasures.find(tx, ["ana"])["ana"]
    assert not erase_again(system.deployment, Publisher(system.settings), "ana", erasure)
    assert items(system) == {"ana": {"old"}}


def test_the_record_that_compaction_keeps_of_an_erased_device_still_holds_its_erasure(system):
    erase(system.deployment, Publisher(system.settings), "phone")
    system.load([alias("ben", "phone", time.time())])
    system.lists()
    [(deployment,)] = system.sql("SELECT deployment_id FROM state")
    first, last = (mark_of(record, deployment.encode()) for record in system.records)
    assert last.erasure == first.erasure is not None


def test_a_worker_that_runs_out_of_time_goes_on_where_it_was(system, monkeypatch):
    monkeypatch.setattr(lost_erasures, "WORKERS_PATIENCE", 0)
    system.load([click("phone", "erased", timestamp=START)])
    erase_and_restore(system, "phone")
    system.send([click("ben", "new"), alias("ben", "phone", time.time())])
    system.worker()
    await_read(system)
    assert items(system) == {"ben": {"new"}}
