"""Model versions, as checksummed chunks, so that workers need no shared disk."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from streamrec.errors import StreamrecError
from streamrec.store.database import Transaction, cursor
from streamrec.store.schema import model_chunks, models, retrains, state
from streamrec.store.state import note_versions_unused, read

_CHUNK_BYTES = 8 * 2**20


class DamagedModelError(StreamrecError):
    """A stored model is missing, or is not what was written."""


@dataclass(frozen=True)
class Version:
    version: int
    created_at: datetime
    checksum: str
    bytes: int
    events: int
    report: dict[str, Any]
    outcome: str  # how its retrain ended: live, refused or held
    reason: str | None
    damaged_at: datetime | None = None


def add(tx: Transaction, data: bytes, events: int, report: dict[str, Any]) -> int:
    """Store a candidate. It is not listed until `conclude`."""
    row = {"checksum": hashlib.sha256(data).hexdigest(), "bytes": len(data), "events": events, "report": report}
    _skip_forgotten_versions(tx)
    version = tx.execute(models.insert().values(row).returning(models.c.version)).scalar_one()
    for position, start in enumerate(range(0, len(data), _CHUNK_BYTES)):
        chunk = memoryview(data)[start : start + _CHUNK_BYTES]
        cursor(tx).execute("INSERT INTO model_chunks VALUES (%s, %s, %b)", [version, position, chunk])
    note_versions_unused(tx)
    return version


def _skip_forgotten_versions(tx: Transaction) -> None:
    """A restored database has forgotten its later versions, and cannot be told from a restarted one.

    So after either, versions go on from the seconds since 2026, which no earlier version can have reached.
    """
    if (now := read(tx)).versioned_in != now.database_epoch:
        sequence = "pg_get_serial_sequence('models', 'version')"
        seconds = "extract(epoch FROM clock_timestamp() - '2026-01-01Z')::bigint"
        tx.exec_driver_sql(f"SELECT setval({sequence}, greatest(nextval({sequence}), {seconds}))")


def conclude(tx: Transaction, version: int, outcome: str, reason: str | None) -> None:
    """Record how a version's retrain ended, which also lists the version."""
    tx.execute(models.update().filter_by(version=version).values(outcome=outcome, reason=reason))


def set_damaged(tx: Transaction, version: int, damaged: bool) -> None:
    """Record whether a version could be loaded just now."""
    this = models.update().filter_by(version=version).values(damaged_at=sa.func.now() if damaged else None)
    tx.execute(this if damaged else this.where(models.c.damaged_at.is_not(None)))


def checksum(tx: Transaction, version: int | None) -> str | None:
    return tx.scalar(sa.select(models.c.checksum).filter_by(version=version))


def load(tx: Transaction, version: int) -> bytes:
    """A version's bytes. Raises DamagedModelError if it is missing, or fails its checksum."""
    positions = tx.scalars(sa.select(model_chunks.c.position).filter_by(version=version).order_by("position")).all()
    query = "SELECT data FROM model_chunks WHERE version = %s AND position = %s"
    data = b"".join(row[0] for position in positions for row in cursor(tx).execute(query, [version, position]))
    if hashlib.sha256(data).hexdigest() != checksum(tx, version):
        raise DamagedModelError(f"model {version} is missing or fails its checksum")
    return data


def versions(tx: Transaction) -> list[Version]:
    """Newest first."""
    query = sa.select(models).where(models.c.outcome.is_not(None)).order_by(models.c.version.desc())
    return [Version(*row) for row in tx.execute(query)]


def before_active(kept: list[Version], active: int | None) -> Version | None:
    """Of versions given newest first, the last that was live before the active one."""
    return next((each for each in kept if each.outcome == "live" and each.version < (active or 0)), None)


def prune(tx: Transaction, keep: int) -> None:
    """Keep the active version, the newest that went live, and as many that did not: those never crowd these out."""
    tx.execute(sa.select(state.c.active_version).with_for_update())  # a rollback may be choosing one
    went_live = models.c.outcome == "live"
    concluded = models.c.outcome.is_not(None)
    newest = sa.select(models.c.version).order_by(models.c.version.desc()).limit(keep)
    tx.execute(
        models.delete().where(
            concluded | ~sa.exists().where(retrains.c.status == "running"),
            models.c.version.not_in(newest.where(went_live).correlate(None)),
            models.c.version.not_in(newest.where(concluded, ~went_live).correlate(None)),
            models.c.version.is_distinct_from(sa.select(state.c.active_version).scalar_subquery()),
        )
    )
