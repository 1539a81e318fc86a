import os
import signal
import socket
from functools import partial

import numpy as np
import pytest
from distributed import Client, LocalCluster

from benchmarks.loss import loss
from streamrec.errors import OutageError, StreamrecError
from streamrec.history.histories import Histories
from streamrec.signals.als import ials
from streamrec.signals.als.params import AlsParams
from streamrec.training import cluster
from streamrec.training.cluster import fit, shards, workers
from tests.signals.als.random_logs import histories_of, random_log

PARAMS = AlsParams(12, sweeps=6)
LOG = partial(random_log, users=1500, items=400, events=30_000)


def loopback_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=100,
    )


@pytest.fixture(scope="module")
def dask():
    ials.train(LOG(), PARAMS)  # compiles once, for all the workers
    with loopback_cluster(3) as running, Client(running, set_as_default=False) as client:
        yield client


def shard_of(make_log):
    def read_shard(shard, count):
        histories = make_log()
        return histories.take(np.arange(shard, len(histories), count))

    return read_shard


def assert_matches_one_machine(factors, histories):
    alone = ials.train(histories, factors.als_params)
    assert np.array_equal(factors.keys, alone.keys)
    assert loss(factors, histories) == pytest.approx(loss(alone, histories), rel=1e-3)


def kill_a_worker(client):
    os.kill(max(client.run(os.getpid).values()), signal.SIGKILL)


@pytest.mark.parametrize("als_params", [PARAMS, AlsParams(12, regularization=0.1, frequency_scaling=1, sweeps=4)])
def test_reaches_the_loss_of_one_machine(dask, als_params):
    fractions = []
    factors = cluster.train(dask.scheduler.address, shard_of(LOG), als_params, lambda _, done: fractions.append(done))
    assert_matches_one_machine(factors, LOG())
    assert fractions == [(sweep + 1) / als_params.sweeps for sweep in range(als_params.sweeps)]


def test_after_the_first_sweep_only_factors_move(dask):
    def moved():
        logs = dask.run(lambda dask_worker: [key for each in dask_worker.transfer_incoming_log for key in each["keys"]])
        return {key for keys in logs.values() for key in keys}

    seen = []
    cluster.train(dask.scheduler.address, shard_of(LOG), PARAMS, lambda *_: seen.append(moved()))
    assert {key.split("-")[0] for key in seen[-1] - seen[0]} == {"ndarray", "select"}


def test_more_workers_than_users_or_items(dask):
    make_log = partial(histories_of, [0, 0], [4, 9])
    assert_matches_one_machine(cluster.train(dask.scheduler.address, shard_of(make_log), PARAMS), make_log())


def test_an_empty_log_is_refused(dask):
    with pytest.raises(StreamrecError, match="nothing to train on"):
        cluster.train(dask.scheduler.address, lambda *_: Histories.empty(0), PARAMS)


def test_a_readers_error_reaches_the_caller(dask):
    def read_shard(shard, count):
        raise OutageError("the database is down")

    with pytest.raises(OutageError, match="the database is down"):
        cluster.train(dask.scheduler.address, read_shard, PARAMS)


def test_survives_a_killed_worker_while_the_log_grows(dask, tmp_path):
    grown, fractions = tmp_path / "grown", []

    def make_log():
        histories = LOG()
        return histories if grown.exists() else histories.take(np.arange(1490))

    def progress(_, done):
        fractions.append(done)
        if len(fractions) == 3:
            grown.touch()
            kill_a_worker(dask)

    assert_matches_one_machine(cluster.train(dask.scheduler.address, shard_of(make_log), PARAMS, progress), LOG())
    assert fractions[-1] == 1 and len(fractions) == PARAMS.sweeps


def test_survives_a_worker_that_dies_while_reading(dask, tmp_path):
    died, read = tmp_path / "died", shard_of(LOG)

    def read_shard(shard, count):
        if shard == 0 and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return read(shard, count)

    assert_matches_one_machine(cluster.train(dask.scheduler.address, read_shard, PARAMS), LOG())
    assert died.exists()


def test_a_shard_that_dask_reads_again_is_not_mixed_with_the_others():
    first, second = (shards.read(shard_of(LOG), 0, 1) for _ in range(2))
    with pytest.raises(shards.WorkerLost):
        shards.encode(second, first.stamp, shards.keys_and_stamp(first)[0], PARAMS)


def test_losing_the_scheduler_is_one_clear_error(monkeypatch):
    monkeypatch.setattr(fit, "CONNECT_SECONDS", 1)
    with loopback_cluster(1) as running, pytest.raises(OutageError, match="lost the Dask scheduler"):
        cluster.train(running.scheduler_address, shard_of(LOG), PARAMS, lambda *_: running.close())


def test_a_cluster_without_workers_is_one_clear_error(monkeypatch):
    monkeypatch.setattr(workers, "WORKER_WAIT_SECONDS", 0.2)
    with loopback_cluster(0) as running, pytest.raises(OutageError, match="no workers"):
        cluster.train(running.scheduler_address, shard_of(LOG), PARAMS)


def test_an_unreachable_scheduler_is_one_clear_error(monkeypatch):
    monkeypatch.setattr(fit, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed, pytest.raises(OutageError, match="cannot reach the Dask scheduler"):
        closed.bind(("127.0.0.1", 0))
        cluster.train(f"tcp://127.0.0.1:{closed.getsockname()[1]}", shard_of(LOG), PARAMS)
