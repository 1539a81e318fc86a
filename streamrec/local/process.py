"""Child processes that Ctrl-C does not reach, and that cannot outlive this process."""

import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from streamrec.errors import StreamrecError

Command = Sequence[str | Path]


class Guarded(subprocess.Popen[str]):
    """`command` under guard.py, which holds `lock` until the command has ended."""

    def __init__(
        self, command: Command, lock: IO[str], stop_signal: int = signal.SIGTERM, user: str = "", **options: Any
    ) -> None:
        guard = [sys.executable, "-P", Path(__file__).with_name("guard.py"), str(os.getpid()), f"{stop_signal:d}", user]
        defaults = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "errors": "replace"}
        super().__init__([*guard, *command], start_new_session=True, pass_fds=[lock.fileno()], **defaults | options)

    def kill(self) -> None:
        self.send_signal(signal.SIGUSR1)


def run_to_end(
    purpose: str, command: Command, lock: IO[str], on_line: Callable[[str], None] = lambda _: None, **options: Any
) -> None:
    output: deque[str] = deque(maxlen=200)
    with Guarded(command, lock, stdout=subprocess.PIPE, **options) as process:
        try:
            for line in process.stdout or ():
                output.append(line)
                on_line(line)
            process.wait()
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        raise StreamrecError(f"could not {purpose}: {complaint(output)}")


def complaint(output: Sequence[str]) -> str:
    """The line that best explains a failure: the first to name an error, or else the last."""
    lines = [line.strip() for line in output if line.strip()] or ["it printed nothing"]
    marks = "FATAL", "ERROR", "error:", "Exception"
    return next((line for line in lines if any(mark in line for mark in marks)), lines[-1])
