"""Opening connections to Postgres, and giving up on those whose server has gone silent or been demoted."""

import re
import time
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import cycle
from typing import Any, Self

import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format

from streamrec.errors import StreamrecError
from streamrec.settings import Settings

SILENCE_SECONDS = 3  # before the server is asked whether it is still working on a statement
LONGEST_SILENCE_SECONDS = 30  # while that question gets no answer either
READ_ONLY_SECONDS = 2  # for which a connection to a read-only server is reused

# Names a transaction, even among those of several servers.
BACKEND = "pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time())::text, extract(epoch FROM now())::text"
# Replicas may share an address, so one of them cannot speak for a backend that it does not have.
_IS_WORKING = """
SELECT current_setting('transaction_read_only')::bool OR EXISTS (
    SELECT FROM pg_stat_activity WHERE pid = %s AND wait_event_type IS DISTINCT FROM 'Client'
    AND extract(epoch FROM pg_postmaster_start_time())::text = %s
)
"""
# Only that transaction: behind a pooler, its backend may have gone on to another client's.
_END_TRANSACTION = """
SELECT count(pg_terminate_backend(pid)) > 0 FROM pg_stat_activity WHERE pid = %s
AND extract(epoch FROM pg_postmaster_start_time())::text = %s AND extract(epoch FROM xact_start)::text = %s
"""
_FULL = re.compile("too many|connection slots|no more connections")
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "client_encoding": "utf8",
}
# libpq would settle for the first host that answers, even a standby. It waits out the timeout on each silent one.
_AMONG_HOSTS: dict[str, Any] = {"target_session_attrs": "read-write", "connect_timeout": 3}


class _ArrayDumper(Dumper):
    format = Format.BINARY

    def dump(self, array: Any) -> bytes:
        return array.wire


# By name, and here: a connection knows only the dumpers registered before it opened, and `columns` may load later.
psycopg.adapters.register_dumper("streamrec.store.columns.Array", _ArrayDumper)


def connection_options(settings: Settings) -> dict[str, Any]:
    """libpq's options for the database URL. Raises `StreamrecError`, quoting none of it, if it is unusable."""
    if settings.database_url is None:
        raise StreamrecError("set STREAMREC_DATABASE_URL to a postgresql:// URL; `streamrec local` prints one")
    with suppress(psycopg.Error, UnicodeError):
        options = conninfo_to_dict(settings.database_url.get_secret_value())
        hosts, ports, name = (str(options.get(key, "")) for key in ("host", "port", "dbname"))
        # An unescaped password spills into the host, port or database name, which errors would then quote.
        if "@" not in hosts and re.fullmatch(r"[0-9,]*", ports) and not re.search(r"@.*[/:]", name):
            several = "," in hosts + str(options.get("hostaddr"))
            return _DEFAULTS | (_AMONG_HOSTS if several else {}) | options
    raise StreamrecError("the database URL is not a valid postgresql:// URL; percent-encode its symbols, as UTF-8")


def _tried_first(options: dict[str, Any], host: str, port: int) -> dict[str, str]:
    """Options that put this host first among several, so that a dead one does not delay every new connection."""
    hosts, ports = (str(options.get(key, "")).split(",") for key in ("host", "port"))
    if len(hosts) == 1 or "hostaddr" in options:
        return {}
    pairs = sorted(zip(hosts, cycle(ports)), key=lambda pair: (pair[0] != host, pair[1] != str(port)))
    return {"host": ",".join(pair[0] for pair in pairs), "port": ",".join(pair[1] for pair in pairs)}


class _Silent(Exception):
    def __init__(self, server_answers: bool) -> None:
        self.server_answers = server_answers


class Connection(psycopg.Connection[Any]):
    """Waits as long as its statement is being worked on, and otherwise closes and raises `OperationalError`.

    TCP's own timeouts are not enough: a frozen server, or a proxy in front of a dead one, acknowledges every packet.
    """

    backend: tuple[int, str, str] | None = None  # the value of BACKEND in the open transaction
    _options: dict[str, Any]
    _opened_at: float
    _used = False
    _expects_quick_reply = False

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        """Moves the host that it reaches to the front of those in `options`."""
        try:
            connection = cls.connect(prepare_threshold=None, **options)
        except (psycopg.ProgrammingError, UnicodeError) as error:  # a bad option, or a host name that DNS cannot hold
            raise StreamrecError(f"bad database URL: {error}") from None
        options |= _tried_first(options, connection.info.host, connection.info.port)
        connection._options, connection._opened_at = options, time.monotonic()
        return connection

    def is_reusable(self) -> bool:
        """Whether the server answers, and can write. After a failover, a new connection may reach one that can."""
        self.backend = None
        if not self._used:
            self._used = True
            return True
        try:
            read_only = self._ask("SELECT current_setting('transaction_read_only')::bool")
        except psycopg.Error:
            return False
        return not read_only or time.monotonic() < self._opened_at + READ_ONLY_SECONDS

    def ask_in_schema(self, schema: str, query: str) -> tuple[Any, ...] | None:
        """The first row of a brief query, in one round trip. After an error, the connection is not to be used again."""
        self.autocommit = self._expects_quick_reply = self._used = True
        self.backend = None
        # These are one transaction. A wait for a lock must end before it is taken for silence.
        found = self.execute(f"""SET LOCAL search_path = "{schema}"; SET LOCAL lock_timeout = '1s'; {query}""")
        row = found.set_result(-1).fetchone()
        self.autocommit = self._expects_quick_reply = False
        return row

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        """psycopg does all of a connection's input and output through this method."""
        try:
            return super().wait(self._watched(gen), *args, **kwargs)
        except _Silent as silence:
            self.close()
            if silence.server_answers and self.backend:
                # The server may never hear of the closing, and would keep this transaction's locks.
                with suppress(psycopg.Error), closing(self.open(self._options)) as other:
                    other._ask(_END_TRANSACTION, self.backend)
            raise psycopg.OperationalError("the server stopped answering") from None

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Pass on each of `steps`. psycopg resumes them when the socket is ready, or with 0 ten times a second."""
        heard_at = asked_at = time.monotonic()
        lost, working = False, None
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                now = time.monotonic()
                if ready:
                    heard_at, asked_at, lost = now, now, False
                elif lost:  # a step after the verdict, since the reply may have come meanwhile
                    raise _Silent(server_answers=working is False and not self._expects_quick_reply)
                elif now > asked_at + SILENCE_SECONDS:
                    working = self._is_working()
                    asked_at = time.monotonic()
                    heard_at = asked_at if working else heard_at
                    lost = working is False or asked_at > heard_at + LONGEST_SILENCE_SECONDS
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    def _is_working(self) -> bool | None:
        """Ask over a new connection whether this one's backend is busy. None if there is no telling."""
        if self._expects_quick_reply:
            return False
        # One that has no backend may be in a pooler's queue, but then the new connection waits behind it.
        backend = self.backend[:2] if self.backend else (None, None)
        try:
            with closing(self.open(self._options)) as other:
                return other._ask(_IS_WORKING, backend)
        except psycopg.Error as error:
            return True if _FULL.search(str(error)) else None

    def _ask(self, query: str, parameters: tuple[Any, ...] | None = None) -> bool:
        """Run a trivial query between transactions. After an error, the connection is not to be used again."""
        self.autocommit = self._expects_quick_reply = True
        [(answer,)] = self.execute(query, parameters).fetchall()
        self.autocommit = self._expects_quick_reply = False
        return answer
