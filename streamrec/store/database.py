"""Connections and transactions. Nothing outlives a transaction, so PgBouncer's transaction mode works."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, cast

import psycopg
import sqlalchemy as sa

from streamrec.errors import OutageError, StreamrecError
from streamrec.settings import Settings
from streamrec.store import revisions
from streamrec.store.connections import BACKEND, Connection, connection_options

Transaction = sa.Connection

CLOCK = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

_ASKING = ContextVar("asking", default=False)  # a poll is its own test of the connection

_END_OVERDUE = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name = %s
  AND xact_start < clock_timestamp() - %s * interval '1 second'
"""


class ContentionError(OutageError):
    """A transaction gave up waiting for another."""


class SchemaError(OutageError):
    """A table or column is missing, as during a restore."""


def retrying[**Arguments, Result](work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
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
        options = connection_options(settings)
        self.schema = settings.namespace
        self._label = f"streamrec {settings.namespace}"[:63]
        self._overdue_seconds = 2 * settings.worker.delivery_timeout_seconds
        self._engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=lambda: Connection.open(options),
            isolation_level="READ COMMITTED",
            pool_use_lifo=True,
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "checkout", _require_reusable)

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

    def ask(self, query: str) -> tuple[Any, ...] | None:
        """The first row of a query that only reads, for polling. It is one round trip, where a transaction is five."""
        with _translated(), _ASKING.set(True), closing(self._engine.raw_connection()) as held:
            connection = cast(Connection, held.driver_connection)
            try:
                return connection.ask_in_schema(self.schema, query)
            except psycopg.Error:
                if connection.closed:
                    self._engine.dispose()
                held.invalidate()
                raise

    @contextmanager
    def _begin(self, preamble: str, options: dict[str, str]) -> Iterator[Transaction]:
        # Settings confine the namespace to letters, digits and `._-`.
        options = options | {"search_path": f'"{self.schema}"', "jit": "off"}
        calls = ", ".join(f"set_config('{name}', '{value}', true)" for name, value in options.items())
        with _translated(), self._engine.begin() as tx:
            connection = cast(Connection, tx.connection.driver_connection)
            try:
                begun = connection.execute(f"{preamble} SELECT {BACKEND}, {calls}")
                begun.nextset()  # past the preamble's result, if there is one
                connection.backend = begun.fetchall()[0][:3]
                yield tx
            except psycopg.Error:
                if connection.closed:  # a rollback would fail, and its error would hide this one
                    tx.invalidate()
                    self._engine.dispose()  # the idle connections have probably gone the same way
                raise


def cursor(tx: Transaction, binary: bool = True) -> psycopg.Cursor[Any]:
    """The driver's own cursor, for whole columns at a time."""
    return cast(psycopg.Connection[Any], tx.connection.driver_connection).cursor(binary=binary)


def identity(tx: Transaction) -> str:
    """Names the database, the same at whichever address or replica it is reached."""
    return tx.scalar(sa.text("SELECT system_identifier || ' ' || current_database() FROM pg_control_system()"))


def _require_reusable(connection: Connection, *_: object) -> None:
    if not (_ASKING.get() or connection.is_reusable()):
        raise sa.exc.InvalidatePoolError  # the pool replaces all its connections, and hands out a new one


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise _translate(cast(psycopg.Error, error.orig)) from error
    except sa.exc.TimeoutError as error:
        raise OutageError("every connection to Postgres is busy") from error
    except psycopg.Error as error:
        raise _translate(error) from error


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
