"""What a loaded deployment costs while nothing happens, and how its workers share a refresh."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import psutil

from benchmarks import live
from streamrec.store import state
from tests.system import System

MOST_IDLE_SHARE = 0.02


def _cpu_seconds(pid: int) -> float:
    """Of a process and its children, those that have ended too."""
    process = psutil.Process(pid)
    total = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


def _core_shares(pids: Sequence[int], seconds: float) -> np.ndarray:
    before = np.array([_cpu_seconds(pid) for pid in pids])
    time.sleep(seconds)
    return ([_cpu_seconds(pid) for pid in pids] - before) / seconds


def idle_shares(system: System, services: dict[str, subprocess.Popen], seconds: float) -> dict[str, float]:
    """The share of a core that each service takes, and all of Postgres, once they have finished what they were at."""
    postgres = psutil.Process(system.sql("SELECT pg_backend_pid()")[0][0]).ppid()
    pids = {name: process.pid for name, process in services.items()} | {"Postgres": postgres}
    system.eventually(lambda: _core_shares(list(pids.values()), 4).sum() < 0.1, 300)
    return dict(zip(pids, _core_shares(list(pids.values()), seconds).tolist(), strict=True))


def refresh_rate(system: System, workers: list[subprocess.Popen], seconds: float) -> tuple[float, list[float]]:
    """Lists a second once all must be published again, for at most `seconds`; and each worker's part of their CPU."""

    def have_joined() -> bool:
        [group] = [each.result() for each in system.admin.describe_consumer_groups([system.settings.group]).values()]
        return sum(bool(member.assignment.topic_partitions) for member in group.members) == len(workers)

    system.eventually(have_joined)
    [(users,)] = system.sql("SELECT count(*) FROM users")
    with system.deployment.database.transaction() as tx:
        state.mark(tx, "output_lost")
    first, started = live.output_size(system), time.monotonic()
    before = np.array([_cpu_seconds(worker.pid) for worker in workers])
    while (lists := live.output_size(system) - first) < users and time.monotonic() < started + seconds:
        time.sleep(0.1)
    used = [_cpu_seconds(worker.pid) for worker in workers] - before
    return lists / (time.monotonic() - started), (used / used.sum()).tolist()
