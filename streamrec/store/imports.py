"""How far each unfinished import has come."""

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from streamrec.store.database import Transaction
from streamrec.store.schema import imports


def chunks_done(tx: Transaction, fingerprint: str) -> int:
    return tx.scalar(sa.select(imports.c.chunks_done).filter_by(fingerprint=fingerprint)) or 0


def record(tx: Transaction, fingerprint: str, chunks: int) -> None:
    row = insert(imports).values(fingerprint=fingerprint, chunks_done=chunks)
    tx.execute(row.on_conflict_do_update(index_elements=["fingerprint"], set_={"chunks_done": chunks}))


def finish(tx: Transaction, fingerprint: str) -> None:
    tx.execute(imports.delete().filter_by(fingerprint=fingerprint))
