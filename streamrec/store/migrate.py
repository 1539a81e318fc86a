"""Creating and upgrading the schema, and checking that it is the one this code expects."""

from collections.abc import Iterator

import sqlalchemy as sa
lazy from alembic import command
lazy from alembic.config import Config

from streamrec.errors import StreamrecError
from streamrec.settings.events import EventSettings
from streamrec.store import outcome_schema, revisions, state
from streamrec.store.database import Database, Transaction


def upgrade(database: Database, settings: EventSettings) -> None:
    # The lock is held beside the work: a transaction that waited for it would not see the schema made meanwhile.
    with database.long_transaction() as turn:
        turn.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(f"streamrec {database.schema}"))))
        _upgrade(database, settings)


def _upgrade(database: Database, settings: EventSettings) -> None:
    with database.long_transaction() as tx:
        if (encoding := tx.scalar(sa.text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
            raise StreamrecError(f"the database's encoding is {encoding}, which cannot hold every id; use UTF8")
        if tx.scalar(sa.text("SELECT current_schema()")) is None:
            tx.execute(sa.schema.CreateSchema(database.schema))
        revisions.stored(tx)
        config = Config(attributes={"connection": tx, "schema": database.schema})
        config.set_main_option("script_location", str(revisions.MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
        state.create(tx, settings)


def require_current(database: Database) -> None:
    with database.transaction() as tx:
        if revisions.stored(tx) != revisions.KNOWN[-1]:
            raise StreamrecError(f"the database schema {database.schema} is missing or behind; run `streamrec migrate`")


def unfit_for_work(tx: Transaction) -> Iterator[str]:
    if tx.scalar(sa.text("SHOW transaction_read_only")) == "on":
        yield "the database is read-only"
    if tx.scalar(sa.text("SHOW synchronous_commit")) == "off":
        yield "synchronous_commit is off, so a crash can undo what was already published"
    for table in outcome_schema.metadata.tables:
        rights = (sa.func.has_table_privilege(table, right) for right in ("SELECT", "INSERT", "UPDATE", "DELETE"))
        if not tx.scalar(sa.select(sa.and_(*rights))):
            yield f"streamrec may not both read and write the table {table}"
