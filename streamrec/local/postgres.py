"""PostgreSQL on loopback, with its durability settings left on."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO
from urllib.parse import quote

from streamrec.local.conda import conda_environment
from streamrec.local.process import Guarded, run_to_end
from streamrec.local.server import HOST, LocalServer
from streamrec.progress import Progress, no_progress

_DEFAULTS = {"listen_addresses": HOST, "unix_socket_directories": "", "shared_buffers": "256MB", "max_wal_size": "4GB"}


class LocalPostgres(LocalServer):
    """A Postgres server with a random password. Keywords are server settings: `work_mem="64MB"`."""

    name = "Postgres"
    bin: Path
    """Holds `psql`, `pg_dump` and the other programs."""
    port: int
    password: str
    """Without one, any account on this machine could run programs as the server's."""

    def __init__(self, folder: Path | str, *, progress: Progress = no_progress, **server_settings: object) -> None:
        super().__init__(folder, progress)
        self._settings = _DEFAULTS | server_settings
        self._account = "nobody" if os.geteuid() == 0 else ""  # Postgres refuses to run as root

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self.password}@{HOST}:{self.port}/{quote(database, safe='')}"

    def _set_up(self) -> None:
        self.bin = conda_environment("postgres", "postgresql 18.*", progress=self._progress) / "bin"
        self.port = self._listening_port()
        password = self.folder / "password"
        if not (self.folder / "data").exists():
            password.touch(mode=0o600)
            password.write_text(secrets.token_hex(16))
            self._create_data(password.read_bytes())
        self.password = password.read_text()

    def _listening_port(self) -> int:
        return self._port("postgres")

    def _partial_data(self) -> Path:
        """An empty folder of the server's account, to be renamed `data` once it is complete."""
        partial = self.folder / "data.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(mode=0o700)
        if self._account:
            shutil.chown(partial, self._account, pwd.getpwnam(self._account).pw_gid)
        return partial

    def _create_data(self, password: bytes) -> None:
        partial = self._partial_data()
        with tempfile.TemporaryFile(buffering=0) as password_file:
            password_file.write(password)
            password_file.seek(0)
            if self._account:
                account = pwd.getpwnam(self._account)
                os.fchown(password_file.fileno(), account.pw_uid, account.pw_gid)
            command = [
                *[*self._program("initdb", partial), "--username=postgres", "--encoding=UTF8", "--locale=C"],
                # The password is random, so stretching it would only slow down each connection.
                *["--auth=scram-sha-256", "--pwfile=/dev/stdin", "--set=scram_iterations=1"],
            ]
            run_to_end("create a database", command, self._lock, stdin=password_file, user=self._account, cwd=partial)
        partial.rename(self.folder / "data")

    def _launch(self, log: IO[str]) -> Guarded:
        options = [f"--{name}={value}" for name, value in (self._settings | {"port": self.port}).items()]
        fast_shutdown = signal.SIGINT  # SIGTERM would wait for clients to leave
        data = self.folder / "data"
        command = [*self._program("postgres", data), *options]
        return Guarded(command, self._lock, fast_shutdown, self._account, stdout=log, cwd=data)

    def _program(self, name: str, data: Path) -> list[str]:
        """The command for `name`, to run in `data` without the caller's variables, which may hold secrets."""
        return ["env", "-i", "LC_ALL=C", f"PGDATA={self._from_inside(data)}", str(self.bin / name)]

    def _from_inside(self, data: Path) -> Path:
        # The account may be unable to enter the folders above, such as root's home. This path passes through none.
        return Path("/proc/self/cwd") if self._account and sys.platform == "linux" else data

    def _answers(self) -> bool:
        ask = [str(self.bin / "pg_isready"), "--quiet", f"--host={HOST}", f"--port={self.port}", "--username=postgres"]
        return subprocess.run(ask, env={}).returncode == 0
