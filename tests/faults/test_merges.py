"""A crash or a rival in the middle of a login."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamrec.broker.publisher import Publisher
from streamrec.services.admin.erase import erase
from tests.faults.test_delivery import await_frozen, sabotaged_worker, waiting_for_locks
from tests.logs import START, alias, click

EARLIER = [click(user, item, timestamp=START, event_id=1) for user in ("ana", "phone") for item in (user, "both")]


@pytest.mark.parametrize("step", ["tombstones.deliver", "login_writer.LoginWriter.apply"])
def test_a_crash_before_or_after_the_merge_commits_loses_and_doubles_nothing(make_system, step):
    system = make_system(worker={"session_timeout_seconds": 1.5})
    system.load(EARLIER)
    system.send([click("phone", "later"), alias("ana", "phone")], partition=0)
    assert sabotaged_worker(system, signal.SIGKILL, f"services.writing.{step}").wait(120) == -signal.SIGKILL
    system.worker()
    assert system.await_lists({"ana": 4})["phone"] is None
    assert system.sql("SELECT count(*), (SELECT sum(count) FROM counts WHERE name = 'logged') FROM events") == [(4, 4)]
    assert system.differences() == []


@pytest.mark.parametrize("rival", ["import", "erase"])
def test_whoever_waited_for_a_device_during_its_merge_finds_the_account(make_system, rival):
    system = make_system(worker={"delivery_timeout_seconds": 30})
    system.load(EARLIER)
    system.send([alias("ana", "phone")])
    await_frozen(system, worker := sabotaged_worker(system, signal.SIGSTOP, "store.log.move"))
    with ThreadPoolExecutor() as pool:
        if rival == "import":
            waiting = pool.submit(system.load, [click("phone", "later")])
        else:
            waiting = pool.submit(erase, system.deployment, Publisher(system.settings), "phone")
        system.eventually(lambda: waiting_for_locks(system))
        worker.send_signal(signal.SIGCONT)
    assert waiting.result() == ({"logged": 1} if rival == "import" else (3, True))
    assert system.await_lists({"ana": 4} if rival == "import" else {})["phone"] is None
    assert system.differences() == []
