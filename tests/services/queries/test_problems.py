"""A problem is reported while it exists, with what to do, and at no other time."""

from datetime import timedelta

import pytest

from streamrec.services.admin import versions
from streamrec.services.monitor import Monitor
from streamrec.services.queries.problems import REMEDIES
from streamrec.services.queries.status import read_history, read_status
from streamrec.services.runtime import metrics, outages
from streamrec.services.worker.ingest import Ingest
from streamrec.store import activity, intake, retrains
from streamrec.store.intake import Outcomes
from tests.logs import click, clicks, counts


def problems(system):
    """What `status` reports, by name, apart from the lack of a scheduler."""
    found = {problem.name: problem.message for problem in read_status(system.deployment).problem_details}
    return {name: message for name, message in found.items() if name != "NoScheduler"}


def exported(system):
    monitor = Monitor(system.deployment)
    monitor.step()
    return {name for name in REMEDIES if monitor.has(name)}


def idle_worker(system, **figures):
    """The sample of a worker that reads nothing."""
    idle = {"events_per_second": 0, "lists_per_second": 0, "lag": 0}
    with system.deployment.database.transaction() as tx:
        activity.add_sample(tx, "w1", **idle | figures)


def test_an_empty_system_has_no_problem_until_an_event_waits(system):
    status = read_status(system.deployment)
    assert (status.problems, exported(system)) == ([], set())
    assert all(step in " ".join(status.next_steps) for step in ("import FILE", system.topics.events, "streamrec run"))
    system.send([click("ana", "i1")])
    status = read_status(system.deployment)
    assert (status.next_steps, exported(system)) == ([], {"NoWorker", "NoScheduler"})
    assert (
        status.problems[0] == "no worker is running, so no list changes; start `streamrec worker`, or `streamrec run`"
    )


def test_a_stopped_worker_is_missed_at_once_and_the_lag_goes_on_rising(system):
    system.worker()
    system.send(clicks(10))
    system.await_lists(counts(clicks(10)))
    assert problems(system) == {}
    system.stop_threads()
    system.send(clicks(300, seed=1))
    assert (list(problems(system)), read_status(system.deployment).lag) == (["NoWorker"], 300)
    assert "NoWorker" in exported(system)
    assert metrics.INPUT_LAG.collect()[0].samples[0].value == 300
    assert read_history(system.deployment, timedelta(minutes=5))[-1]["lag"] == 300


def test_a_backlog_is_a_problem_only_once_its_records_have_waited(system):
    def after(seconds):
        system.sql("UPDATE backlogs SET at = now() - %s * interval '1 s'", seconds)
        idle_worker(system)
        return list(problems(system))

    system.send(clicks(100), partition=0)
    exported(system)
    assert [after(5), after(20), after(70)] == [[], ["ListsLate"], ["FallingBehind"]]
    topic = system.deployment.cluster.require(system.topics.events)[system.topics.events]
    system.sql("INSERT INTO offsets VALUES (%s, 0, %s, 60)", topic.name, topic.id)
    assert after(70) == ["ListsLate"]
    system.sql("UPDATE offsets SET next_offset = 100")
    system.send(clicks(200), partition=0)  # more than before, but only just sent
    assert after(70) == []


@pytest.mark.parametrize("topic", ["recommendations", "dead_letters"])
def test_a_deleted_topic_is_named_until_it_is_back(system, topic):
    system.load(clicks(10))
    idle_worker(system)
    system.delete_topic(name := getattr(system.topics, topic))
    assert problems(system) == {"TopicMissing": f"the topic {name} does not exist"}
    system.deployment.migrate()
    system.eventually(lambda: "TopicMissing" not in problems(system))


def test_a_worker_that_keeps_failing_is_named_with_its_cause_until_it_recovers(system, monkeypatch):
    monkeypatch.setattr(outages, "LASTING_SECONDS", 0.5)
    limit = {"max.message.bytes": "100"}
    system.delete_topic(system.topics.dead_letters)
    system.create_topic(system.topics.dead_letters, **limit)
    system.load(clicks(10))
    system.worker()
    system.send([b"too long a dead letter " * 100])
    found = system.eventually(lambda: problems(system).get("Outage"))
    [worker] = read_status(system.deployment).workers
    assert found.startswith(f"worker {worker['worker']} cannot go on: Kafka did not take records")
    system.delete_topic(system.topics.dead_letters)
    system.deployment.migrate()
    system.eventually(lambda: read_status(system.deployment).dead_letters and not problems(system))


def test_a_worker_that_waits_is_not_taken_for_dead(system, monkeypatch):
    def slowly(*arguments):
        before = system.sql("SELECT count(*) FROM samples")
        system.eventually(lambda: system.sql("SELECT count(*) FROM samples") > before, 20)
        return apply(*arguments)

    apply = Ingest.apply_events
    monkeypatch.setattr(activity, "SAMPLE_SECONDS", 1)
    monkeypatch.setattr(Ingest, "apply_events", slowly)
    system.worker()
    system.send([click("ana", "i1")])
    system.eventually(lambda: read_status(system.deployment).events)


def test_a_scheduler_that_keeps_failing_is_a_problem(system, monkeypatch):
    monkeypatch.setattr(outages, "LASTING_SECONDS", 0.5)
    system.scheduler()
    system.sql("ALTER TABLE trend RENAME checkpoint TO lost")
    system.eventually(lambda: "the scheduler cannot go on" in problems(system).get("Outage", ""))
    system.sql("ALTER TABLE trend RENAME lost TO checkpoint")
    system.eventually(lambda: not problems(system))


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        ({0: Outcomes(rejected=100)}, ["DeadLetters"]),
        ({0: Outcomes(usable=20, rejected=2)}, []),
        ({0: Outcomes(usable=10_000, rejected=50)}, []),
        ({0: Outcomes(usable=1_000, rejected=50)}, ["DeadLetters"]),
        ({30: Outcomes(usable=1_000, rejected=50)}, []),
        ({30: Outcomes(rejected=50)}, ["DeadLetters"]),
        ({0: Outcomes(usable=1), 7: Outcomes(rejected=50)}, []),
        ({0: Outcomes(dropped=500), 1: Outcomes(usable=100)}, ["NothingUsable"]),
        ({0: Outcomes(dropped=500), 1: Outcomes(usable=10, dropped=990)}, []),
        ({0: Outcomes(usable=1), 1: Outcomes(dropped=500)}, []),
        ({0: Outcomes(usable=100, misread=90, advice="see to it")}, ["FieldNotRead"]),
        ({0: Outcomes(usable=100), 7: Outcomes(usable=100, misread=90, advice="see to it")}, []),
    ],
)
def test_records_are_judged_by_their_own_topics_latest_minutes(system, minutes, expected):
    idle_worker(system)
    with system.deployment.database.transaction() as tx:
        activity.count(tx, "test", {activity.LOGGED: 1})
        intake.add(tx, "test", {system.topics.items: Outcomes(usable=1_000_000)})
        for age, outcomes in minutes.items():
            intake.add(tx, str(age), {system.topics.events: outcomes})
            tx.exec_driver_sql(
                "UPDATE intake SET minute = minute - %s WHERE origin = %s", (timedelta(minutes=age), str(age))
            )
        intake.prune(tx)
    assert list(problems(system)) == expected


def test_workers_with_other_list_settings_are_named(system):
    system.load(clicks(10))
    system.worker()
    [old] = read_status(system.deployment).workers
    system.configure(ranking={"list_length": 5})
    system.worker()
    expected = f"worker {old['worker']} started with other values of ranking.list_length"
    assert problems(system) == {"SettingsDiffer": expected}


def test_a_swap_raises_nothing_unless_a_worker_never_follows(system):
    system.load(clicks(400))
    first, second = system.train(), system.train()
    idle_worker(system, model_version=first)
    assert problems(system) == {}
    system.sql("UPDATE state SET model_changed = model_changed - 200e6")
    assert problems(system) == {"WorkerOnOldModel": f"worker w1 did not load model {second}"}


def test_retrains_say_only_what_is_still_true(system):
    def last_message():
        return read_status(system.deployment).retrains[0].message

    system.load(clicks(400))
    system.train(), system.train()
    assert last_message() == "model 2 is live"
    versions.rollback(system.deployment)
    assert last_message() == "model 2 was live until it was replaced"
    system.train()
    assert last_message() == "model 3 was held back by a rollback; see `streamrec unpin`"
    versions.unpin(system.deployment)
    assert "pin" not in last_message() + versions.list_models(system.deployment)[0].summary()["why"]


def test_a_failed_or_refused_retrain_is_a_problem_until_one_succeeds(system):
    system.sql("INSERT INTO retrains (cause, status, finished_at) VALUES ('operator', 'refused', now())")  # no data
    assert problems(system) == {}
    system.load(clicks(400))
    system.train()
    idle_worker(system, model_version=1)
    with system.deployment.database.transaction() as tx:
        job = retrains.request(tx, "operator")
    for status, name in ("refused", "RetrainRefused"), ("failed", "RetrainFailed"):
        system.sql("UPDATE retrains SET status = %s, finished_at = now() WHERE id = %s", status, job.id)
        assert list(problems(system)) == [name]
    versions.request_retrain(system.deployment, force=True)
    assert list(problems(system)) == ["RetrainFailed"]
    system.train()
    assert "RetrainFailed" not in problems(system)


def test_a_model_is_old_only_by_its_own_schedule(system):
    system.load(clicks(400))
    system.train()
    system.sql("UPDATE models SET created_at = now() - interval '5 days'")
    assert problems(system)["ModelOld"] == "model 1 is 5 days old"
    for schedule in {"retrain_interval_seconds": 7 * 86_400}, {"retrain_cron": "0 3 * * sun"}:
        system.configure(scheduler=schedule)
        assert "ModelOld" not in problems(system)


def test_the_trend_is_stale_only_while_events_wait_for_it(system):
    system.load(clicks(10))
    system.sql("UPDATE lease SET holder = 'stuck', expires_at = now() + interval '1 hour'")
    assert "TrendStale" not in problems(system)
    system.sql("UPDATE observations SET queued_at = now() - interval '20 minutes'")
    assert problems(system)["TrendStale"] == "the trend lacks the events of the last 20 minutes"


def test_without_postgres_only_the_outage_is_exported(system):
    system.load(clicks(10))
    assert exported(system) == {"NoWorker", "NoScheduler"}
    system.sql("ALTER TABLE state RENAME TO lost")
    assert exported(system) == {"Outage"}
