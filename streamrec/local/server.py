"""The base class of local servers: a locked data folder, remembered ports, and start, stop and kill."""

import os
import random
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from streamrec.errors import StreamrecError
from streamrec.local.cache import try_lock
from streamrec.local.process import Guarded, failure_line, uninterrupted
from streamrec.progress import Progress

HOST = "127.0.0.1"
# Below the range that outgoing connections draw on, so that none takes the port of a server that is down.
_PORTS = range(20_000, 32_000)
_START_SECONDS = 180


class LocalServer(ABC):
    """A context manager. `kill`, `stop` and `start` keep the address and the data."""

    name: str
    _lock: IO[str]

    def __init__(self, folder: Path | str, progress: Progress) -> None:
        self.folder = Path(folder).absolute()
        self.log = self.folder / "server.log"
        self._progress = progress
        self._process: Guarded | None = None
        self._earlier_runs = 0  # bytes of the log

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            self.prepare(undo)
            self.start()
            undo.pop_all()
        return self

    def prepare(self, stack: ExitStack) -> None:
        """Claim the folder until `stack` closes, install the programs, and create the data unless it exists."""
        with keeping_data(self.name, self.folder):
            self._lock = stack.enter_context(claimed(self.name, self.folder))
            stack.push(self)
            self._set_up()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.stop()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Return once the server answers."""
        self.launch()
        self.await_answer()

    def launch(self) -> None:
        """Start the process unless it runs, and do not wait for it."""
        if self.running:
            return
        self._progress(f"Starting {self.name}", 0)
        with self.log.open("a") as log, uninterrupted():
            self._earlier_runs = log.tell()
            self._process = self._launch(log)

    def await_answer(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                lines = self.log.read_bytes()[self._earlier_runs :].decode(errors="replace").splitlines()
                raise StreamrecError(f"{self.name} did not start: {failure_line(lines)}")
            time.sleep(0.05)

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._process:
            self._process.end()

    def kill(self) -> None:
        """SIGKILL every process of the server, so that the next start has to recover."""
        if self._process:
            self._process.end(kill=True)

    def _port(self, purpose: str) -> int:
        return remembered_port(self.folder, purpose)

    @abstractmethod
    def _set_up(self) -> None: ...

    @abstractmethod
    def _launch(self, log: IO[str]) -> Guarded: ...

    @abstractmethod
    def _answers(self) -> bool: ...


@contextmanager
def keeping_data(name: str, folder: Path) -> Iterator[None]:
    """Raise the file system's errors as `StreamrecError`."""
    try:
        yield
    except OSError as error:
        raise StreamrecError(f"cannot keep {name}'s data in {folder}: {error}") from None


def claimed(name: str, folder: Path) -> IO[str]:
    """Create a private folder unless it exists, and return a file that locks it until closed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.geteuid():
        raise StreamrecError(f"{folder} belongs to another account")
    if not try_lock(lock := (folder / "lock").open("w")):
        lock.close()
        raise StreamrecError(f"another {name} is using {folder}")
    return lock


def remembered_port(folder: Path, purpose: str) -> int:
    """The port that `folder` had last time for `purpose` if it is free, or else a new one."""
    record = folder / f"{purpose}.port"
    remembered = [int(word) for word in record.read_text().split()] if record.exists() else []
    others = {other.read_text() for other in folder.glob("*.port") if other != record}
    for port in [*remembered, *random.SystemRandom().sample(_PORTS, 100)]:
        if str(port) not in others:
            with suppress(OSError), socket.create_server((HOST, port)):
                break
    else:
        raise StreamrecError(f"found no free port on {HOST}")
    record.write_text(str(port))
    return port
