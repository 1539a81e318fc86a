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
from typing import IO, Any
from urllib.parse import quote

from streamrec.local.cache import Progress, no_progress
from streamrec.local.conda import conda_environment
from streamrec.local.process import Guarded, run_to_end
from streamrec.local.server import HOST, LocalServer

_DEFAULTS = {"listen_addresses": HOST, "unix_socket_directories": "", "shared_buffers": "256MB", "max_wal_size": "4GB"}


class LocalPostgres(LocalServer):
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
        self.port = self._port("postgres")
        password = self.folder / "password"
        if not (self.folder / "data").exists():
            password.touch(mode=0o600)
            password.write_text(secrets.token_hex(16))
            self._create_data(password.read_bytes())
        self.password = password.read_text()

    def _create_data(self, password: bytes) -> None:
        partial = self.folder / "data.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(mode=0o700)
        with tempfile.TemporaryFile(buffering=0) as password_file:
            password_file.write(password)
            password_file.seek(0)
            if self._account:
                account = pwd.getpwnam(self._account)
                os.chown(partial, account.pw_uid, account.pw_gid)
                os.fchown(password_file.fileno(), account.pw_uid, account.pw_gid)
            command = [
                *[str(self.bin / "initdb"), "--username=postgres", "--encoding=UTF8", "--locale=C"],
                # The password is random, so stretching it would only slow down each connection.
                *["--auth=scram-sha-256", "--pwfile=/dev/stdin", "--set=scram_iterations=1"],
            ]
            run_to_end("create a Postgres database", command, self._lock, stdin=password_file, **self._inside(partial))
        partial.rename(self.folder / "data")

    def _launch(self, log: IO[str]) -> Guarded:
        options = [f"--{name}={value}" for name, value in (self._settings | {"port": self.port}).items()]
        fast_shutdown = signal.SIGINT  # SIGTERM would wait for clients to leave
        inside = self._inside(self.folder / "data")
        return Guarded([self.bin / "postgres", *options], self._lock, fast_shutdown, stdout=log, **inside)

    def _inside(self, data: Path) -> dict[str, Any]:
        # The account may be unable to enter the folders above, such as root's home. This path passes through none.
        path = "/proc/self/cwd" if self._account and sys.platform == "linux" else str(data)
        return {"cwd": data, "user": self._account, "env": _without_postgres_variables() | {"PGDATA": path}}

    def _answers(self) -> bool:
        ask = [str(self.bin / "pg_isready"), "--quiet", f"--host={HOST}", f"--port={self.port}", "--username=postgres"]
        return subprocess.run(ask, env=_without_postgres_variables()).returncode == 0


def _without_postgres_variables() -> dict[str, str]:
    """PGSSLMODE and the like are meant for the user's other databases."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"}
