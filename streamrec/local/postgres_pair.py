"""A Postgres primary and its synchronous standby on loopback."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psycopg

from streamrec.errors import StreamrecError
from streamrec.local.postgres import LocalPostgres
from streamrec.local.process import run_to_end
from streamrec.local.server import HOST, claimed, keeping_data, remembered_port
from streamrec.progress import Progress

_CATCH_UP_SECONDS = 180


class _Member(LocalPostgres):
    """Either server of a pair."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        # The primary keeps the WAL that a new copy needs, without a slot that would outlast a dead standby.
        super().__init__(folder, progress=progress, wal_keep_size="1GB")
        self.name = f"Postgres {folder.name}"
        self.begins_as_standby = False

    def _listening_port(self) -> int:
        return remembered_port(self.folder.parent, self.folder.name)

    def _create_data(self, password: bytes) -> None:
        if not self.begins_as_standby:
            super()._create_data(password)

    def is_promoted(self) -> bool:
        return (self.folder / "data").exists() and not (self.folder / "data/standby.signal").exists()

    def follow(self, primary: LocalPostgres) -> None:
        """Replace the data with a copy of `primary`'s, and start as its standby."""
        self.kill()
        if (data := self.folder / "data").exists():
            data.rename(self._partial_data())  # half deleted, it would look promoted
        self.password, partial = primary.password, self._partial_data()
        (self.folder / "password").write_text(self.password)
        command = [
            *[str(self.bin / "pg_basebackup"), f"--pgdata={self._from_inside(partial)}", "--write-recovery-conf"],
            *[f"--host={HOST}", f"--port={primary.port}", "--username=postgres", "--checkpoint=fast"],
            *["--no-manifest", "--no-sync"],  # the server syncs its files when it starts
        ]
        variables = {"PGPASSWORD": self.password, "LC_ALL": "C"}
        run_to_end("copy the primary", command, self._lock, user=self._account, cwd=partial, env=variables)
        partial.rename(data)
        self.start()


class PostgresPair:
    """Runs until `stack` closes. A commit returns once both servers have it on disk."""

    def __init__(self, folder: Path, stack: ExitStack, progress: Progress) -> None:
        self._role_file = folder / "primary"
        self.members = [_Member(folder / name, progress) for name in "12"]
        with keeping_data("Postgres", folder):
            stack.enter_context(claimed("Postgres", folder))
            swapped = self._role_file.exists() and self._role_file.read_text() == "2"
            self.primary, self.standby = reversed(self.members) if swapped else self.members
            if self.standby.is_promoted():  # by hand, in an earlier run
                self._swap_roles()
        self.standby.begins_as_standby = True
        self.standby.prepare(stack)  # first, so that it is the last to stop
        self.primary.prepare(stack)
        self.primary.start()
        self.renew_standby()

    def url(self, ports: Iterable[int] | None = None) -> str:
        """Lists both servers, or the `ports` of proxies in front of them."""
        hosts = ",".join(f"{HOST}:{port}" for port in ports or [member.port for member in self.members])
        return f"postgresql://postgres:{self.primary.password}@{hosts}/postgres?target_session_attrs=read-write"

    def promote(self) -> None:
        """Kill the primary unless it is dead, and promote the standby, which commits alone until `renew_standby`."""
        self.primary.kill()
        if not _ask(self.standby, f"SELECT pg_promote(wait_seconds => {_CATCH_UP_SECONDS})"):
            raise StreamrecError(f"{self.standby.name} was not promoted; see {self.standby.log}")
        self._swap_roles()

    def _swap_roles(self) -> None:
        self.primary, self.standby = self.standby, self.primary
        (self.standby.folder / "data/standby.signal").touch()  # so that it takes no writes again
        self._role_file.write_text(self.primary.folder.name)

    def release_standby(self) -> None:
        """Let the primary commit alone, as it must once the standby has died."""
        self._set_standby_names("")

    def renew_standby(self) -> None:
        """Make the other server a new copy of the primary. Returns once it holds every commit, and commits await it."""
        self.release_standby()  # also for the copy's sake: once promoted, it would wait for a standby of its own
        self.standby.follow(self.primary)
        self._await("SELECT bool_or(state = 'streaming') FROM pg_stat_replication")
        self._set_standby_names("walreceiver")
        self._await("SELECT bool_or(sync_state = 'sync') FROM pg_stat_replication")
        written = _ask(self.primary, "SELECT pg_current_wal_flush_lsn()::text")
        self._await(f"SELECT bool_or(sync_state = 'sync' AND flush_lsn >= '{written}') FROM pg_stat_replication")

    def _set_standby_names(self, names: str) -> None:
        _ask(self.primary, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()")

    def _await(self, condition: str) -> None:
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while not _ask(self.primary, condition):
            if time.monotonic() > deadline:
                raise StreamrecError(f"{self.standby.name} did not catch up; see {self.standby.log}")
            time.sleep(0.05)


def _ask(server: LocalPostgres, *statements: str) -> Any:
    """Run each statement, and return the one value that the last gives."""
    try:
        with psycopg.connect(server.url(), autocommit=True) as connection:
            [(value,)] = [connection.execute(statement.encode()) for statement in statements][-1]
    except psycopg.OperationalError as error:
        raise StreamrecError(f"{server.name} is unavailable: {error}") from None
    return value
