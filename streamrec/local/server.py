"""The base class of local servers: a locked data folder, remembered ports, and start, stop and kill."""

import os
import random
import socket
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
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

    def __enter__(self) -> Self:
        """Claim the folder, install the programs, create the data unless it exists, and start."""
        with ExitStack() as undo:
            try:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if self.folder.stat().st_uid != os.geteuid():
                    raise StreamrecError(f"{self.folder} belongs to another account")
                self._lock = (self.folder / "lock").open("w")
                undo.push(self)
                if not try_lock(self._lock):
                    raise StreamrecError(f"another {self.name} is using {self.folder}")
                self._set_up()
            except OSError as error:
                raise StreamrecError(f"cannot keep {self.name}'s data in {self.folder}: {error}") from None
            self.start()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.stop()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Return once the server answers."""
        if self.running:
            return
        self._progress(f"Starting {self.name}", 0)
        with self.log.open("a") as log, uninterrupted():
            earlier_runs = log.tell()
            self._process = self._launch(log)
        deadline = time.monotonic() + _START_SECONDS
        while not self._answers():
            if not self.running or time.monotonic() > deadline:
                self.kill()
                lines = self.log.read_bytes()[earlier_runs:].decode(errors="replace").splitlines()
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
        """The port that this folder had last time, if it is free."""
        record = self.folder / f"{purpose}.port"
        remembered = [int(word) for word in record.read_text().split()] if record.exists() else []
        others = {other.read_text() for other in self.folder.glob("*.port") if other != record}
        for port in [*remembered, *random.SystemRandom().sample(_PORTS, 100)]:
            if str(port) not in others:
                with suppress(OSError), socket.create_server((HOST, port)):
                    break
        else:
            raise StreamrecError(f"found no free port for {self.name} on {HOST}")
        record.write_text(str(port))
        return port

    @abstractmethod
    def _set_up(self) -> None: ...

    @abstractmethod
    def _launch(self, log: IO[str]) -> Guarded: ...

    @abstractmethod
    def _answers(self) -> bool: ...
