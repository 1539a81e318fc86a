"""A crash, a freeze or a rival at each step of a batch."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from streamrec.broker.publisher import Publisher
from streamrec.errors import OutageError
from streamrec.services.admin.erase import erase
from streamrec.services.writing.store_cache import StoreCache
from streamrec.store import log, users
from tests.faults.proxy import PostgresProxy
from tests.logs import START, click, clicks, counts

SABOTEUR = Path(__file__).with_name("saboteur.py")
STEPS = {
    "item keys given": "services.writing.event_writer.EventWriter.prepare",
    "offsets advanced": "store.offsets.advance",
    "users locked": "store.users.lock",
    "log appended": "store.log.append",
    "ranked": "services.writing.list_publisher.ListPublisher.rank",
    "rows written": "store.users.save",
    "lists acknowledged": "services.writing.list_publisher.ListPublisher.publish",
    "about to commit": "store.activity.count",
    "committed": "services.worker.ingest.Ingest.apply_events",
}


def sabotaged_worker(system, sign, step):
    return system.spawn("worker", program=(SABOTEUR, sign.name, f"streamrec.{step}"))


def await_frozen(system, process):
    system.eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def waiting_for_locks(system):
    return system.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'")[0][0]


@pytest.mark.parametrize("step", STEPS)
def test_a_crash_loses_and_doubles_nothing(make_system, step):
    system = make_system(worker={"session_timeout_seconds": 1.5})
    events = [click(f"u{n % 7}", f"i{n % 5}") for n in range(60)]  # told apart only by their offsets
    system.send([b"broken", *events], partition=0)
    assert sabotaged_worker(system, signal.SIGKILL, STEPS[step]).wait(120) == -signal.SIGKILL
    system.worker()
    system.await_lists(counts(events))
    system.eventually(lambda: system.sql("SELECT count(*) FROM events") == [(60,)])
    assert {letter["offset"] for letter in system.dead_letters()} == {0}
    assert system.differences() == []


def test_a_lost_commit_reply_doubles_nothing(system):
    events = clicks(100)
    with PostgresProxy(system.url) as proxy:
        system.configure(database_url=proxy.url)
        proxy.lose_next_commit()
        system.send(events)
        system.worker()
        system.eventually(lambda: proxy.commits_lost())
        system.send([click("late", "i")])
        system.await_lists(counts(events) | {"late": 1})
        assert system.differences() == []
        system.stop_threads()


def test_a_worker_that_wakes_after_a_rebalance_is_fenced_by_the_offsets(system):
    """Its batch is old news: it must neither undo a later change nor move the offset back."""
    system.send([{"item_id": "i", "available": False}], system.topics.items)
    frozen = sabotaged_worker(system, signal.SIGSTOP, "services.writing.event_writer.EventWriter.prepare_items")
    await_frozen(system, frozen)
    system.send([{"item_id": "i", "available": True}], system.topics.items)
    system.worker()
    system.eventually(lambda: system.sql("SELECT max(next_offset) FROM offsets") == [(2,)])
    system.stop_threads()
    frozen.send_signal(signal.SIGTERM)
    frozen.send_signal(signal.SIGCONT)
    assert frozen.wait(60) == 0
    assert system.sql("SELECT available FROM items") == [(True,)]
    assert system.sql("SELECT max(next_offset) FROM offsets") == [(2,)]


def test_a_record_delivered_late_by_a_frozen_worker_is_repaired(make_system):
    system = make_system(worker={"delivery_timeout_seconds": 2})
    system.send([click("u", "i1")])
    frozen = sabotaged_worker(system, signal.SIGSTOP, "services.writing.list_publisher.list_records")
    await_frozen(system, frozen)
    system.send([click("u", "i2")])
    system.worker()
    system.await_lists({"u": 2})
    system.stop_threads()
    frozen.send_signal(signal.SIGTERM)
    frozen.send_signal(signal.SIGCONT)
    assert frozen.wait(60) == 0
    assert system.lists()["u"]["event_count"] == 1
    assert [(each.user_id, each.check) for each in system.differences()] == [("u", "topic")]
    system.scheduler()
    last = system.await_lists({"u": 2})["u"]
    assert last["revision"] == max(json.loads(record.value())["revision"] for record in system.records)
    system.eventually(lambda: system.differences() == [])


def test_a_list_whose_user_was_never_committed_gets_a_tombstone(system):
    system.send([click("u", "i")])
    sabotaged_worker(system, signal.SIGKILL, STEPS["lists acknowledged"]).wait(120)
    assert system.lists()["u"]
    system.scheduler()
    system.eventually(lambda: system.lists()["u"] is None)


def test_a_holder_frozen_in_the_middle_of_a_copy_is_ended(make_system):
    """No timeout of Postgres's own covers this."""
    system = make_system(worker={"delivery_timeout_seconds": 2})
    system.send([click("u", "i")])
    await_frozen(system, sabotaged_worker(system, signal.SIGSTOP, "store.columns.psycopg.Copy.write"))
    assert system.sql("SELECT state FROM pg_stat_activity WHERE query LIKE 'COPY events%'") == [("active",)]
    system.worker()
    system.await_lists({"u": 1})


def test_users_are_locked_in_one_order(system):
    """While a transaction waits for one user, it holds those before that one and none after."""
    system.load([click(user, "i") for user in "cba"])
    system.sql("UPDATE users SET key = DEFAULT WHERE id = 'a'")  # neither key order nor heap order is id order
    keys = [key for (key,) in system.sql("SELECT key FROM users")]

    def lock(how):
        with system.deployment.database.transaction() as tx:
            how(tx)

    for how in (
        lambda tx: users.lock(tx, list("cba"), []),
        lambda tx: users.lock_existing(tx, np.array(keys), [], wait=True),
    ):
        with ThreadPoolExecutor() as pool, system.connect() as rival:
            rival.execute("SELECT FROM users WHERE id = 'b' FOR UPDATE")
            locking = pool.submit(lock, how)
            system.eventually(lambda: waiting_for_locks(system))
            assert system.sql("SELECT id FROM users FOR UPDATE SKIP LOCKED") == [("c",)]
            rival.commit()
            locking.result()


def test_new_users_are_created_in_that_order_too(system):
    with system.deployment.database.transaction() as tx:
        assert list(users.lock(tx, list("cba"), []).key) == [1, 2, 3]


def test_an_erasure_cannot_slip_between_append_and_lock(system, monkeypatch):
    system.load([click("u", "i1", timestamp=START)])
    appended, resume, append = threading.Event(), threading.Event(), log.append

    def append_and_pause(*arguments):
        rows = append(*arguments)
        appended.set()
        assert resume.wait(60)
        return rows

    monkeypatch.setattr(log, "append", append_and_pause)
    with ThreadPoolExecutor() as pool:
        importing = pool.submit(system.load, [click("u", "i2", timestamp=START)])
        assert appended.wait(60)
        erasing = pool.submit(erase, system.deployment, Publisher(system.settings), "u")
        system.eventually(lambda: waiting_for_locks(system) or erasing.done())
        resume.set()
        importing.result()
        assert erasing.result().events == 2
    assert system.sql("SELECT count(*) FROM events") == [(0,)]


def test_a_batch_prepared_before_a_restore_does_not_use_its_item_keys(system):
    cache = StoreCache(system.deployment.database)
    cache.assumed()
    cache.items.keys(["old"])
    system.sql("ALTER TABLE state RENAME TO was; CREATE TABLE state AS TABLE was; DELETE FROM items")
    with pytest.raises(OutageError, match="restored"), system.deployment.database.transaction() as tx:
        cache.confirm(tx)
    assert [(key,) for key in cache.items.keys(["old"])] == system.sql("SELECT key FROM items")
