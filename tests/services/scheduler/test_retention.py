import json
import time

import numpy as np
import pytest

from streamrec.broker.publisher import Publisher
from streamrec.errors import OutageError
from streamrec.events.files.tally import Tally
from streamrec.events.retention import EXPIRED
from streamrec.events.topics.posted import BodyChecker
from streamrec.progress import no_progress
from streamrec.services.admin.erase import erase
from streamrec.services.admin.importer import dry_run
from streamrec.services.queries.status import read_status
from streamrec.services.scheduler import retention
from streamrec.services.scheduler.repair import OutputRepair
from streamrec.services.scheduler.retention import Retention
from streamrec.services.writing import rollup, tombstones
from streamrec.store import activity, users
from tests.logs import alias, click, clicks, counts, item_ids, items_had
from tests.outcomes import counted, impression
from tests.services.scheduler.test_trend_keeper import stored

DAY, NOW = 86_400, int(time.time())
OLD, RECENT = NOW - 40 * DAY, NOW - 2 * DAY
KEPT = {"retention_days": 30}


def reasons(system, slot):
    consumer = system.consumer(system.topics.of_slot(slot))
    last = {record.key().decode(): dict(record.headers()).get("reason") for record in system.drain(consumer)}
    consumer.close()
    return {user: reason.decode() for user, reason in last.items() if reason}


def likers(system):
    keys, logs = dict(system.sql("SELECT id, key FROM items")), stored(system).log_counts[-1]
    return {item: count for item, key in keys.items() if key < len(logs) and (count := round(np.exp2(logs[key])))}


def test_a_restart_expires_old_events_from_log_vectors_lists_and_trend(make_system, monkeypatch):
    monkeypatch.setattr(retention, "_STEP_EVENTS", 500)
    system = make_system(slots={"again": {"allow_repeats": "only", "push": True}}, scheduler={"min_events": 10_000})
    recent = [*clicks(300, seed=1, start=RECENT), click("ana", "i1", timestamp=RECENT)]
    old = [
        *clicks(300, start=OLD),
        click("bo", "gone", timestamp=OLD),
        click("ana", "i2", timestamp=OLD, type="dislike"),
    ]
    system.load(old + recent)
    system.worker()
    system.scheduler()
    assert "i2" not in item_ids(system.await_lists(counts(old, recent))["ana"])
    system.eventually(lambda: system.sql("SELECT 1 FROM trend WHERE data IS NOT NULL"))
    assert "gone" in likers(system)
    system.stop_threads()

    system.configure(events=KEPT)
    system.worker()
    system.scheduler()
    for slot in "default", "again":
        system.await_lists(counts(recent), slot=slot)
        assert reasons(system, slot) == {"bo": "expired"}
    assert system.sql("SELECT count(*) FROM events") == [(read_status(system.deployment).events,)] == [(len(recent),)]
    assert len(system.histories()["ana"]) == 1
    had = items_had(recent).values()
    system.eventually(lambda: likers(system) == {item: sum(item in own for own in had) for item in set().union(*had)})
    assert system.differences() == []

    system.send([*old, back := click("bo", "i1", timestamp=NOW)])
    system.await_lists(counts(recent, [back]))
    system.eventually(lambda: read_status(system.deployment).dropped == {EXPIRED: len(old)})
    assert system.sql("SELECT sum(usable), sum(dropped) FROM intake") == [(1, len(old))]


def test_files_and_requests_say_what_is_too_old(make_system):
    system = make_system(events=KEPT)
    events = [click("ana", "old", timestamp=OLD), click("ana", "new", timestamp=RECENT), click("ana", "untimed")]
    source = system.settings.source(None)
    dry_run(system.settings, system.write(events), source, tally := Tally(None), no_progress)
    assert +tally.outcomes == {"valid": 2, EXPIRED: 1}
    assert system.load(events) == {"logged": 2, EXPIRED: 1}
    assert system.load(events[:1]) == {EXPIRED: 1}
    assert system.load([impression("ana", "new", timestamp=NOW - 32 * DAY)]) == {"expired impression": 1}
    assert system.sql("SELECT id FROM items ORDER BY id") == [("new",), ("untimed",)]
    checked = BodyChecker(source, source, system.settings.events).check(json.dumps(events).encode(), NOW * 10**6)
    assert checked.warnings == ["workers drop events older than events.retention_days: 1 of these"]


def test_a_retrain_learns_nothing_from_expired_events(system):
    system.load(clicks(100, start=OLD) + clicks(200, seed=1, start=RECENT))
    system.configure(events=KEPT)
    system.train()
    assert system.sql("SELECT events, (SELECT count(*) FROM events) FROM models") == [(200, 200)]


def test_links_and_erasures_outlast_the_events(system):
    system.load([click("phone", "a", timestamp=OLD), alias("ana", "phone", OLD), click("bo", "a", timestamp=OLD)])
    erase(system.deployment, Publisher(system.settings), "bo")
    system.configure(events={"retention_days": 1e-9})
    assert Retention(system.deployment).expire() == 1
    system.configure(events={"retention_days": None})
    later = [click("phone", "b", timestamp=NOW), click("bo", "a", timestamp=OLD)]
    assert system.load(later) == {"logged": 1, "erased user": 1}
    assert system.sql("SELECT id, event_count FROM users") == [("ana", 1)]


def test_a_login_during_a_pass_saves_no_old_event(system, monkeypatch):
    system.load([click("phone", "a", timestamp=OLD), click("ana", "b", timestamp=RECENT)])
    system.configure(events=KEPT)
    logins, lock = [alias("ana", "phone", NOW)], users.lock_existing

    def after_a_login(*arguments, **options):
        if logins:
            system.load([logins.pop()])
        return lock(*arguments, **options)

    monkeypatch.setattr(users, "lock_existing", after_a_login)
    assert Retention(system.deployment).expire() == 1
    assert system.sql("SELECT id, event_count FROM users") == [("ana", 1)]


def test_a_pass_that_dies_after_its_tombstones_is_repaired_and_finished(system, monkeypatch):
    system.load([click("ana", "a", timestamp=OLD), click("bo", "b", timestamp=RECENT)])
    system.worker()
    system.await_lists({"ana": 1, "bo": 1})
    system.stop_threads()
    [listed] = [record for record in system.records if record.key() == b"ana"]
    system.configure(events=KEPT)
    repair, deliver = OutputRepair(system.deployment), tombstones.deliver

    def dies(*arguments):
        deliver(*arguments)
        raise OutageError("gone")

    with monkeypatch.context() as patch, pytest.raises(OutageError):
        patch.setattr(tombstones, "deliver", dies)
        Retention(system.deployment).expire()
    assert system.lists()["ana"] is None
    system.eventually(lambda: repair.step() or system.lists()["ana"])
    assert system.differences() == []

    assert Retention(system.deployment).expire() == 1
    system.send([listed.value()], system.topics.recommendations, key="ana", headers=listed.headers())  # a late delivery
    system.eventually(lambda: repair.step() or reasons(system, "default") == {"ana": "expired"})
    repair.close()
    assert system.differences() == []


def test_the_report_forgets_users_who_have_gone_but_keeps_its_totals(system):
    system.worker()
    events = [click("ana", "a", timestamp=OLD), click("bo", "a", timestamp=OLD), click("bo", "b", timestamp=NOW)]
    system.send(events)
    system.await_lists(counts(events))
    system.stop_threads()
    system.load([impression("cy", "a", timestamp=NOW)])
    rollup.catch_up(system.deployment)
    before = counted(system)
    system.configure(events=KEPT)
    Retention(system.deployment).expire()
    assert system.sql("SELECT user_id FROM user_counts ORDER BY 1") == [("bo",), ("cy",)]
    assert counted(system) == before


def test_the_log_stops_growing_on_disk(system):
    sizes = []
    for day in range(8):
        system.configure(events={"retention_days": 10.5 - day})
        system.load(clicks(3000, seed=day, start=NOW - (9 - day) * DAY))
        Retention(system.deployment).expire()
        system.sql("VACUUM events")
        sizes += system.sql("SELECT pg_total_relation_size('events')")[0]
    with system.deployment.database.transaction() as tx:
        assert activity.logged_events(tx) == 2 * 3000
    assert sizes[-1] <= 1.1 * sizes[3]
