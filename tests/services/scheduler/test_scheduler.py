import copy
import hashlib
import signal

import numpy as np
import psutil
import pytest

from streamrec.arrays.packing import pack, unpack
from streamrec.errors import StreamrecError
from streamrec.progress import no_progress
from streamrec.services.admin import versions
from streamrec.services.queries.status import read_status
from streamrec.services.runtime.snapshot import SnapshotLoader
from streamrec.services.scheduler import trainer
from streamrec.store import models
from tests.logs import START, click, clicks, counts, item_ids


def active(system):
    return system.sql("SELECT active_version FROM state")[0][0]


def trainers(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


def test_the_first_retrain_starts_by_itself_and_every_user_gets_a_list_after_each_swap(system):
    events = clicks(400)
    system.scheduler()
    system.worker()
    refused = system.cli("retrain", "--wait", expect=3)
    assert "too little data" in refused.stderr.splitlines()[-1]
    system.load(events)
    system.await_lists(counts(events), version=1)
    assert system.cli_json("retrain", "--wait")["version"] == 2
    system.await_lists(counts(events), version=2)
    assert [(m["version"], m["active"]) for m in system.cli_json("models")] == [(2, True), (1, False)]
    assert "index recall" in system.cli("models").stdout


def test_waiting_says_when_no_scheduler_is_running(system):
    assert "no scheduler is running" in system.cli("retrain", "--wait", expect=5).stderr.splitlines()[-1]


def test_replicas_retrain_on_the_interval_one_at_a_time(make_system):
    system = make_system(scheduler={"retrain_interval_seconds": 1})
    system.load(clicks(100))
    system.scheduler()
    system.scheduler()

    def twice():
        assert len(system.sql("SELECT 1 FROM retrains WHERE status = 'running'")) <= 1
        return active(system) == 2

    system.eventually(twice)
    assert system.sql("SELECT cause, status FROM retrains ORDER BY id LIMIT 2") == [
        ("first model", "live"),
        ("schedule", "live"),
    ]


def test_a_failed_retrain_changes_nothing_and_a_standby_takes_over_from_a_killed_scheduler(system):
    system.load(clicks(100))
    version = system.train()
    leader = system.spawn("scheduler")
    waiting = system.spawn("retrain", "--wait")
    system.eventually(lambda: trainers(leader))[0].kill()
    assert waiting.wait(60) == 1
    assert "the trainer died" in waiting.log.read_text()
    assert (active(system), len(versions.list_models(system.deployment))) == (version, 1)

    system.scheduler()
    job = versions.request_retrain(system.deployment)
    [orphan] = system.eventually(lambda: trainers(leader))
    leader.kill()
    assert versions.await_retrain(system.deployment, job, no_progress).status == "failed"
    system.eventually(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)
    assert active(system) == version


def test_a_scheduler_that_is_stopped_hands_its_retrain_on(system):
    system.load(clicks(100))
    scheduler = system.spawn("scheduler")
    [child] = system.eventually(lambda: trainers(scheduler))
    scheduler.send_signal(signal.SIGTERM)
    assert scheduler.wait(30) == 0
    assert not child.is_running()
    assert system.sql("SELECT status FROM retrains") == [("queued",)]
    assert not versions.scheduler_is_running(system.deployment)


def test_a_rollback_holds_against_retrains_until_unpinned(system):
    events = clicks(200)
    system.load(events)
    first, second = system.train(), system.train()
    system.worker()
    system.await_lists(counts(events), second)
    assert system.cli_json("rollback") == {"model_version": first, "pinned": True}
    system.await_lists(counts(events), first)
    system.configure(scheduler={"retrain_interval_seconds": 0.1})
    system.scheduler()
    assert "pinned" in system.cli("retrain", "--wait", expect=4).stderr
    assert (active(system), system.sql("SELECT count(*) FROM retrains")) == (first, [(3,)])
    system.cli("unpin")
    system.eventually(lambda: active(system) > second)


@pytest.mark.parametrize("unpinned_again", [False, True])
def test_a_rollback_wins_over_a_retrain_in_flight(system, monkeypatch, unpinned_again):
    system.load(clicks(100))
    first, _, train = system.train(), system.train(), trainer.train

    def train_while_the_operator_acts(*arguments):
        versions.rollback(system.deployment)
        if unpinned_again:
            versions.unpin(system.deployment)
        return train(*arguments)

    monkeypatch.setattr(trainer, "train", train_while_the_operator_acts)
    system.train()
    assert (active(system), versions.list_models(system.deployment)[0].outcome) == (first, "held")


def test_a_candidate_that_fails_its_check_goes_live_only_by_override(system, monkeypatch):
    system.load(clicks(100))
    first, build = system.train(), trainer.build_candidate
    monkeypatch.setattr(trainer, "build_candidate", lambda *given: build(*given)._replace(refusal="clearly worse"))
    refused = system.train(force=False)
    newest = versions.list_models(system.deployment)[0]
    assert (active(system), newest.version, newest.outcome) == (first, refused, "refused")
    assert "clearly worse" in newest.summary()["why"]
    assert system.train(force=True) == active(system) > refused


def test_old_versions_are_pruned_but_held_ones_crowd_out_none_that_served(make_system):
    system = make_system(scheduler={"keep_models": 2})
    system.load(clicks(100))
    for _ in range(3):
        system.train()
    versions.rollback(system.deployment)
    for _ in range(3):
        system.train()
    assert system.sql("SELECT DISTINCT version FROM model_chunks ORDER BY 1") == [(2,), (3,), (5,), (6,)]


def flip_a_byte(system, version):
    system.sql(
        "UPDATE model_chunks SET data = set_byte(data, 999, 255 - get_byte(data, 999)) WHERE version = %s", version
    )


def store_a_nan(system, version):
    rewrite(system, version, lambda arrays: arrays["items"].put(0, np.nan))


def drop_an_array(system, version):
    rewrite(system, version, lambda arrays: arrays.pop("keys"))


def rewrite(system, version, change):
    with system.deployment.database.transaction() as tx:
        arrays = copy.deepcopy(unpack(models.load(tx, version), "model"))
    change(arrays)
    data = pack(arrays)
    system.sql("UPDATE model_chunks SET data = %s WHERE version = %s", data, version)
    system.sql("UPDATE models SET checksum = %s WHERE version = %s", hashlib.sha256(data).hexdigest(), version)


@pytest.mark.parametrize("damage", [flip_a_byte, store_a_nan, drop_an_array])
def test_a_damaged_model_never_serves(system, damage):
    events = clicks(100)
    system.load(events)
    sound, damaged = system.train(), system.train()
    damage(system, damaged)
    system.worker()
    system.await_lists(counts(events), sound)
    assert [difference.check for difference in system.differences()] == ["model"]
    assert f"model {damaged} is damaged" in read_status(system.deployment).problems[0]
    with pytest.raises(StreamrecError, match=f"model {damaged}"):
        versions.rollback(system.deployment, damaged)
    replacement = system.train()
    system.await_lists(counts(events), replacement)
    assert SnapshotLoader(system.deployment.database).current.version == replacement
    assert "damaged" not in str(read_status(system.deployment).problems)


def test_a_new_item_reaches_an_idle_users_list_with_no_retrain(system):
    history = clicks(400)
    system.load(history)
    version = system.train()
    system.worker()
    system.scheduler()
    system.await_lists(counts(history), version)
    later = START + 86_400
    system.send([click(f"u{user}", "premiere", timestamp=later + user) for user in range(1, 40)])
    system.eventually(lambda: "premiere" in item_ids(system.lists()["u0"]))
    assert system.lists()["u0"]["model_version"] == version


def test_a_dask_cluster_trains_from_shards_that_it_reads_from_postgres(system, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setenv("STREAMREC_DATABASE_URL", system.url)  # for the workers
    system.load(clicks(2000, users=100))
    system.train()
    alone = SnapshotLoader(system.deployment.database).current.model.factors
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        system.configure(model={"cluster_address": cluster.scheduler_address})
        system.train()
    together = SnapshotLoader(system.deployment.database).current.model.factors
    assert list(together.keys) == list(alone.keys)
    np.testing.assert_allclose(together.items @ together.items.T, alone.items @ alone.items.T, rtol=0.01, atol=1e-3)
