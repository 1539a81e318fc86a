import time
from collections import Counter

from streamrec.services.scheduler.loop import Scheduler
from streamrec.store import users
from streamrec.store.database import Database
from tests.logs import START, click, clicks, counts


def test_idle_services_read_no_user_and_begin_few_transactions_until_an_event_comes(make_system, monkeypatch):
    system, events, calls = make_system(scheduler={"lease_seconds": 15}), clicks(300), Counter()
    system.configure(worker={"delivery_timeout_seconds": 60})  # so that no second round falls within the test
    system.load(events)
    version = system.train()
    system.worker()
    scheduler = system.scheduler()
    system.await_lists(counts(events), version)
    system.eventually(lambda: scheduler._leading and not scheduler._is_busy and not scheduler.health.not_ready)

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **more: calls.update([name]) or real(*given, **more))

    count(Database, "_begin"), count(users, "page"), count(users, "lock_existing"), count(Scheduler, "_renew_lease")
    count(users, "by_key")
    system.eventually(lambda: time.sleep(1) or calls["_renew_lease"] >= 6)  # turns of the scheduler's loop
    assert calls["page"] == calls["lock_existing"] == 0 and calls["by_key"] <= 1
    assert calls["_begin"] <= 4 * calls["_renew_lease"]

    before = system.sql("SELECT trend_changed FROM state")
    system.send([click("newcomer", "i1", timestamp=START + 400)])
    system.eventually(lambda: system.sql("SELECT trend_changed FROM state") != before)
    system.eventually(lambda: not system.sql("SELECT 1 FROM outcome_queue"), 30)
