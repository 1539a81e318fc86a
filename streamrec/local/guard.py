"""Run one program for as long as its owner lives, however the owner ends.

Usage: guard.py OWNER_PID STOP_SIGNAL USER PROGRAM...

SIGTERM asks the program to stop; SIGUSR1 kills it and all its children. An empty USER keeps the current one.
"""

import ctypes
import math
import os
import pwd
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

GRACE_SECONDS = 30
_PR_SET_PDEATHSIG = 1


def guard(owner: int, stop_signal: int, user: str, command: list[str]) -> int:
    received: set[int] = set()
    for number in signal.SIGTERM, signal.SIGUSR1:
        signal.signal(number, lambda number, _: received.add(number))
    program = _launch(command, user, stop_signal)
    kill_at = math.inf
    while program.poll() is None:
        if signal.SIGUSR1 in received or time.monotonic() > kill_at:
            _kill_tree(psutil.Process(program.pid))
        elif kill_at == math.inf and (received or os.getppid() != owner):
            program.send_signal(stop_signal)
            kill_at = time.monotonic() + GRACE_SECONDS
        time.sleep(0.02)
    return program.returncode


def _launch(command: list[str], user: str, stop_signal: int) -> subprocess.Popen[bytes]:
    def stop_with_guard() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, stop_signal)

    identity: dict[str, Any] = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []} if user else {}
    return subprocess.Popen(command, preexec_fn=stop_with_guard, **identity)


def _kill_tree(parent: psutil.Process) -> None:
    """SIGKILL a process and its descendants. Postgres's lead their own sessions, so no group signal reaches them."""
    with suppress(psutil.NoSuchProcess):
        parent.suspend()  # or it would replace the children that die
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.002)


if __name__ == "__main__":
    sys.exit(guard(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:]))
