"""Child processes that Ctrl-C does not reach, and that cannot outlive this process."""

import os
import re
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
    """Runs `command` under guard.py, which stops it when this process ends and holds `lock` until then."""

    def __init__(
        self, command: Command, lock: IO[str], stop_signal: int = signal.SIGTERM, user: str = "", **options: Any
    ) -> None:
        guard = [*script("guard.py"), str(os.getpid()), f"{stop_signal:d}", user]
        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "errors": "replace", **options}
        super().__init__([*guard, *command], start_new_session=True, pass_fds=[lock.fileno()], **options)

    def kill(self) -> None:
        self.send_signal(signal.SIGUSR1)


def script(name: str) -> list[str]:
    """The command that runs a script in this folder, with the folder kept off its import path."""
    return [sys.executable, "-P", str(Path(__file__).with_name(name))]


def run_to_end(
    purpose: str, command: Command, lock: IO[str], on_line: Callable[[str], None] = lambda _: None, **options: Any
) -> None:
    """Run `command`, passing each line of output to `on_line`. A failure raises "could not PURPOSE: cause"."""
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
        raise StreamrecError(f"could not {purpose}: {failure_line(output)}")


def failure_line(output: Sequence[str]) -> str:
    """The line that best explains a failure: Java's root cause, or the first to name an error, or else the last."""
    lines = [line.strip() for line in output if line.strip()] or ["it printed nothing"]
    # Maven indents its causes.
    causes = [line for line in reversed(lines) if re.search(r"Caused by:|^\[ERROR\] \t", line)]
    errors = [line for line in lines if re.search(r"FATAL|ERROR|[Ee]rror:|Exception", line)]
    return (causes or errors or lines[-1:])[0]
