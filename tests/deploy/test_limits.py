"""Containers' limits and addresses. The cgroup files are laid out as the kernel does it, in a temporary folder."""

import math
import multiprocessing
import signal
import socket
import time
import urllib.request

import pytest

from streamrec import cgroups
from streamrec.arrays import jit
from streamrec.progress import no_progress
from streamrec.services.admin import versions
from streamrec.services.runtime.health import Health
from streamrec.services.scheduler.memory_guard import guard_memory
from streamrec.settings.services import HttpSettings
from streamrec.web.listening import listen
from streamrec.web.probes import probes
from tests.system import free_port

V1 = "4:memory:/docker/a\n3:cpuset:/\n2:cpu,cpuacct:/docker/a\n0::/\n"
GIB = 2**30


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_MOUNTS", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "partial").write_text(text)
            (tmp_path / "partial").rename(tmp_path / name)

    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, math.inf),
        ({"membership": "0::/", "cpu.max": "max 100000"}, math.inf),
        ({"membership": "0::/", "cpu.max": "150000 100000"}, 1.5),
        ({"membership": "0::/pod/a", "pod/a/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, 0.5),
        ({"membership": V1, "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ({"membership": V1, "cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        ({"membership": V1, "cpu/docker/a/cpu.cfs_quota_us": "3000", "cpu/docker/a/cpu.cfs_period_us": "1000"}, 3),
    ],
)
def test_a_cpu_quota_is_seen_under_either_cgroup_version(lay_out, files, cores, monkeypatch):
    lay_out(files)
    monkeypatch.setattr(jit.numba.config, "NUMBA_NUM_THREADS", 64)
    assert (cgroups.cpu_quota(), jit.allowed_cores.__wrapped__()) == (cores, math.ceil(min(cores, 64)))


@pytest.mark.parametrize(("together", "exit_code"), [("1", -signal.SIGKILL), ("0", None)])
def test_a_trainer_is_ended_before_the_kernel_would_end_its_scheduler_too(lay_out, together, exit_code):
    limits = {"membership": "0::/", "memory.oom.group": together, "memory.max": f"{8 * GIB}"}
    lay_out(limits | {"memory.stat": f"anon {GIB}\nfile {7 * GIB}\n"})  # cached files are no danger
    trainer = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[60])
    trainer.start()
    try:
        guard_memory(trainer)
        trainer.join(0.2)
        assert trainer.is_alive()
        lay_out({"memory.stat": f"anon {int(7.7 * GIB)}\nfile 0\n"})
        trainer.join(30 if exit_code else 0.2)
        assert trainer.exitcode == exit_code
    finally:
        trainer.kill()


def test_a_full_container_fails_the_retrain_and_the_scheduler_runs_the_next(lay_out, system):
    lay_out({"membership": "0::/", "memory.oom.group": "1", "memory.max": f"{GIB}", "memory.stat": f"anon {GIB}"})
    system.scheduler()

    def retrain():
        return versions.await_retrain(system.deployment, versions.request_retrain(system.deployment), no_progress)

    system.eventually(lambda: versions.scheduler_is_running(system.deployment))
    assert "out of memory" in retrain().message
    lay_out({"memory.stat": "anon 0"})
    assert "too little data" in retrain().message


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_probes_answer_over_ipv6():
    settings = HttpSettings(host="::1", probe_port=free_port())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with probes(settings, [Health()]), opener.open(f"http://[::1]:{settings.probe_port}/healthz") as answer:
        assert answer.read() == b"ok\n"


@pytest.mark.parametrize(("ipv6", "address"), [(True, "::"), (False, "0.0.0.0")])
def test_every_address_means_both_kinds_or_the_one_there_is(monkeypatch, ipv6, address):
    asked = []

    def unbound(address, family, dualstack_ipv6):  # tests listen on loopback only
        asked.append((address[0], dualstack_ipv6))
        return socket.socket()

    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: ipv6)
    monkeypatch.setattr(socket, "create_server", unbound)
    listen("::", 8081, "http.probe_port").close()
    assert asked == [(address, ipv6)]
