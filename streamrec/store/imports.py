"""Which batches of each unfinished import have been committed."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from streamrec.store.database import Transaction
from streamrec.store.schema import imports


def batches_done(tx: Transaction, fingerprint: str) -> set[tuple[int, int]]:
    query = sa.select(imports.c.part, imports.c.batch).filter_by(fingerprint=fingerprint)
    return {(part, batch) for part, batch in tx.execute(query)}


def record(tx: Transaction, fingerprint: str, part: int, batch: int) -> None:
    tx.execute(insert(imports).values(fingerprint=fingerprint, part=part, batch=batch).on_conflict_do_nothing())


def finish(tx: Transaction, fingerprint: str) -> None:
    tx.execute(imports.delete().filter_by(fingerprint=fingerprint))
