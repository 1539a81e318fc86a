"""Child processes that Ctrl-C does not reach, and that cannot outlive this process."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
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

    def end(self, kill: bool = False) -> None:
        """Stop or kill the command, and wait until it has gone."""
        with uninterrupted():
            (self.kill if kill else self.terminate)()
            self.wait()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the handlers of Ctrl-C, SIGTERM and SIGHUP until the block ends.

    Launch a process and arrange for its end in one such block. A signal mask would not do: children inherit it, and
    another thread would take the signal.
    """
    received: list[int] = []

    def handle_received() -> None:
        for number in received:
            signal.raise_signal(number)

    with ExitStack() as stack:
        stack.callback(handle_received)
        if threading.current_thread() is threading.main_thread():  # handlers run nowhere else
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                if callable(signal.getsignal(number)):
                    handler = signal.signal(number, lambda number, _: received.append(number))
                    stack.callback(signal.signal, number, handler)
        yield


def script(name: str) -> list[str]:
    """The command that runs a script in this folder, with the folder kept off its import path."""
    return [sys.executable, "-P", str(Path(__file__).with_name(name))]


def run_to_end(
    purpose: str, command: Command, lock: IO[str], on_line: Callable[[str], None] = lambda _: None, **options: Any
) -> None:
    """Run `command`, passing each line of output to `on_line`. A failure raises "could not PURPOSE: cause"."""
    output: deque[str] = deque(maxlen=200)
    with ExitStack() as stack:
        with uninterrupted():
            process = stack.enter_context(Guarded(command, lock, stdout=subprocess.PIPE, **options))
            stack.callback(process.end, kill=True)
        for line in process.stdout or ():
            output.append(line)
            on_line(line)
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
