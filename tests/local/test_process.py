import os
import signal
import subprocess
import sys

import psutil
import pytest

from streamrec.errors import StreamrecError
from streamrec.local.postgres import LocalPostgres
from streamrec.local.process import Guarded, failure_line, run_to_end
from tests.local.waiting import alive, eventually

OWNER = """
import sys, time
from streamrec.local.process import Guarded
with open(sys.argv[1], "w") as lock:
    child = Guarded(["sh", "-c", "echo started; exec sleep 300"], lock)
    try:
        print("started", flush=True)
        time.sleep(300)
    except KeyboardInterrupt:
        time.sleep(0.5)  # where a real owner would shut its own services down
        print("child running:", child.poll() is None, flush=True)
"""


@pytest.fixture
def lock(tmp_path):
    with (tmp_path / "lock").open("w") as lock:
        yield lock


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda s: s.name)
def test_a_child_ends_after_its_owner_however_that_ends(tmp_path, ending):
    def default_signals():
        for number in signal.SIGINT, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)

    command = [sys.executable, "-c", OWNER, tmp_path / "lock"]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True, "preexec_fn": default_signals}
    with subprocess.Popen(command, **options) as owner:
        assert [owner.stdout.readline(), owner.stdout.readline()] == ["started\n"] * 2
        family = psutil.Process(owner.pid).children(recursive=True)
        assert len(family) == 2
        os.killpg(owner.pid, ending)  # as a terminal would
        if ending == signal.SIGINT:
            assert owner.stdout.readline() == "child running: True\n"
    eventually(lambda: not alive(family))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's parent-death signal")
def test_a_child_ends_with_its_guard(lock):
    with Guarded(["sh", "-c", "echo started; exec sleep 300"], lock, stdout=subprocess.PIPE) as guard:
        guard.stdout.readline()
        [child] = psutil.Process(guard.pid).children()
        guard.send_signal(signal.SIGKILL)
    eventually(lambda: not alive([child]))


def test_an_interrupted_command_leaves_no_descendant(lock):
    descendants = []

    def interrupt(line):
        descendants.append(psutil.Process(int(line)))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_to_end("wait", ["sh", "-c", "sleep 300 & echo $!; wait"], lock, interrupt)
    assert descendants and not alive(descendants)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda s: s.name)
@pytest.mark.parametrize("launched", ["command", "server"])
def test_a_signal_just_after_the_fork_leaves_no_guard(lock, tmp_path, monkeypatch, request, launched, number):
    guards, launch = [], Guarded.__init__

    def launch_and_signal(guard, *arguments, **options):
        launch(guard, *arguments, **options)
        guards.append(guard)
        signal.raise_signal(number)

    class Sleeper(LocalPostgres):
        def _set_up(self):
            pass

        def _launch(self, log):
            return Guarded(["sleep", "300"], self._lock)

    monkeypatch.setattr(Guarded, "__init__", launch_and_signal)
    before = signal.signal(number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(number, before))
    with pytest.raises(KeyboardInterrupt):
        Sleeper(tmp_path / "data").__enter__() if launched == "server" else run_to_end("wait", ["sleep", "300"], lock)
    assert [guard.returncode is None for guard in guards] == [False]
    assert signal.getsignal(number) is signal.default_int_handler


def test_a_failed_command_is_explained_by_its_first_error(lock):
    command = ["sh", "-c", "echo working; echo 'error: disk full' >&2; echo 'error: giving up'; exit 3"]
    with pytest.raises(StreamrecError, match=r"^could not copy: error: disk full$"):
        run_to_end("copy", command, lock)


def test_a_java_failure_is_explained_by_its_root_cause():
    output = [
        "[ERROR] Could not collect dependencies",
        "Caused by: transfer failed",
        "Caused by: timed out",
        "  at Main",
    ]
    assert failure_line(output) == "Caused by: timed out"


def test_a_missing_program_is_named(lock, tmp_path):
    with pytest.raises(StreamrecError, match=r"No such file or directory: .*absent"):
        run_to_end("run it", [tmp_path / "absent"], lock)
