"""Connections and transactions. Nothing outlives a transaction, so PgBouncer's transaction mode works."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from streamrec.errors import OutageError, StreamrecError
from streamrec.settings import Settings
from streamrec.store import revisions

Transaction = sa.Connection
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CLOCK = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

_CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "client_encoding": "utf8",
}
_END_OVERDUE = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name = %s
  AND xact_start < clock_timestamp() - %s * interval '1 second'
"""


class ContentionError(OutageError):
    """A transaction gave up waiting for another."""


class SchemaError(OutageError):
    """A table or column is missing, as during a restore."""


def retrying(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Repeat a transaction that lost to another, for long enough that a frozen one is found and ended."""

    @wraps(work)
    def attempts(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for _ in range(9):
            with suppress(ContentionError):
                return work(*args, **kwargs)
        return work(*args, **kwargs)

    return attempts


class Database:
    def __init__(self, settings: Settings) -> None:
        options = _CONNECTION_DEFAULTS | _connection_options(settings)
        self.schema = settings.namespace
        self._label = f"streamrec {settings.namespace}"[:63]
        self._overdue_seconds = 2 * settings.worker.delivery_timeout_seconds
        self._engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=lambda: psycopg.connect(prepare_threshold=None, **options),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_use_lifo=True,
            hide_parameters=True,
        )

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """For brief work. If it stays open too long, its owner counts as frozen, and whoever it blocks ends it."""
        options = {
            "application_name": self._label,
            "lock_timeout": f"{int(self._overdue_seconds * 1000 / 6)}",
            "idle_in_transaction_session_timeout": f"{int(self._overdue_seconds * 1000)}",
            # Batches look rows up by key. Statistics that lag behind a growing table would have them scan it.
            "enable_seqscan": "off",
            "enable_hashjoin": "off",
            "enable_mergejoin": "off",
        }
        try:
            with self._begin("", options) as tx:
                yield tx
        except ContentionError:
            with self.long_transaction() as tx:
                tx.exec_driver_sql(_END_OVERDUE, (self._label, self._overdue_seconds))
            raise
        except SchemaError:
            with self.long_transaction() as tx:
                revisions.stored(tx)  # a later release may have dropped it
            raise

    @contextmanager
    def long_transaction(self, snapshot: bool = False) -> Iterator[Transaction]:
        """For work that locks nothing a worker needs. With `snapshot`, every statement sees one moment."""
        isolation = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;" if snapshot else ""
        with self._begin(isolation, {"idle_in_transaction_session_timeout": "10min"}) as tx:
            yield tx

    @contextmanager
    def _begin(self, preamble: str, options: dict[str, str]) -> Iterator[Transaction]:
        # Settings confine the namespace to letters, digits and `._-`.
        options = options | {"search_path": f'"{self.schema}"', "jit": "off"}
        calls = ", ".join(f"set_config('{name}', '{value}', true)" for name, value in options.items())
        try:
            with self._engine.begin() as tx:
                cursor(tx, binary=False).execute(f"{preamble} SELECT {calls}")
                yield tx
        except sa.exc.DBAPIError as error:
            raise _translate(cast(psycopg.Error, error.orig)) from error
        except sa.exc.TimeoutError as error:
            raise OutageError("every connection to Postgres is busy") from error
        except psycopg.Error as error:
            raise _translate(error) from error


def cursor(tx: Transaction, binary: bool = True) -> psycopg.Cursor[Any]:
    """The driver's own cursor, for whole columns at a time."""
    return cast(psycopg.Connection[Any], tx.connection.driver_connection).cursor(binary=binary)


def _connection_options(settings: Settings) -> dict[str, Any]:
    if settings.database_url is None:
        raise StreamrecError("set STREAMREC_DATABASE_URL to a postgresql:// URL; `streamrec local` prints one")
    with suppress(psycopg.Error):
        options = conninfo_to_dict(settings.database_url.get_secret_value())
        # An unescaped password spills into the host or port, which errors would then quote.
        if "@" not in str(options.get("host")) and set(str(options.get("port", ""))) <= set("0123456789,"):
            return options
    raise StreamrecError("the database URL is not a valid postgresql:// URL; percent-encode any symbols in it")


def _translate(error: psycopg.Error) -> Exception:
    cause = " ".join(str(error).partition("\n")[0].split())
    errors = psycopg.errors
    if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected | errors.SerializationFailure):
        return ContentionError(f"Postgres: {cause}")
    if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn):
        return SchemaError(f"the database schema is missing or behind ({cause}); run `streamrec migrate`")
    if isinstance(error, errors.InsufficientPrivilege | errors.ReservedName):
        return StreamrecError(f"Postgres refused: {cause}")
    transient = psycopg.OperationalError, psycopg.InterfaceError, errors.IdleInTransactionSessionTimeout
    if isinstance(error, (*transient, errors.ReadOnlySqlTransaction, errors.ProtocolViolation)):
        return OutageError(f"Postgres is unavailable: {cause}")
    return error
