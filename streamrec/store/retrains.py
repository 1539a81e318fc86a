"""The queue of retrains, and the lease that says which scheduler works on it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from streamrec.store.database import Transaction
from streamrec.store.schema import lease, retrains

Status = Literal["queued", "running", "live", "refused", "held", "failed"]
_NOW = sa.func.clock_timestamp()


@dataclass(frozen=True)
class Retrain:
    id: int
    requested_at: datetime
    cause: str
    force: bool
    status: Status
    runner: str | None
    message: str  # the stage while it runs, and then the result
    fraction: float
    version: int | None
    finished_at: datetime | None


def request(tx: Transaction, cause: str, force: bool = False) -> Retrain:
    """Queue a retrain, or join one that has not started: it will cover the same events."""
    tx.execute(sa.select(lease).with_for_update())
    waiting = sa.select(retrains).filter_by(status="queued", force=force).with_for_update()
    new = retrains.insert().values(cause=cause, force=force).returning(retrains)
    return Retrain(*(tx.execute(waiting).first() or tx.execute(new).one()))


def recent(tx: Transaction, count: int) -> list[Retrain]:
    return [Retrain(*row) for row in tx.execute(sa.select(retrains).order_by(retrains.c.id.desc()).limit(count))]


def get(tx: Transaction, retrain_id: int) -> Retrain | None:
    row = tx.execute(sa.select(retrains).filter_by(id=retrain_id)).first()
    return Retrain(*row) if row else None


def claim(tx: Transaction, runner: str) -> Retrain | None:
    """Start the oldest request, if `runner` holds the lease. It runs nothing else, so whatever did was interrupted."""
    if not tx.execute(sa.select(lease).filter_by(holder=runner).with_for_update()).first():
        return None
    interrupted = {"status": "failed", "message": "its scheduler was interrupted", "finished_at": _NOW}
    tx.execute(retrains.update().filter_by(status="running").values(interrupted))
    oldest = sa.select(sa.func.min(retrains.c.id)).filter_by(status="queued").scalar_subquery()
    start = retrains.update().filter_by(id=oldest).values(status="running", runner=runner, message="starting")
    row = tx.execute(start.returning(*retrains.c)).first()
    return Retrain(**row._mapping) if row else None


def update(
    tx: Transaction, job: Retrain, status: Status, message: str, fraction: float = 1, version: int | None = None
) -> bool:
    """False when the job is no longer its runner's."""
    values = {"status": status, "message": message, "fraction": fraction, "version": version}
    ended = None if status in ("queued", "running") else _NOW
    still_ours = retrains.update().filter_by(id=job.id, runner=job.runner, status="running")
    return bool(tx.execute(still_ours.values(**values, finished_at=ended)).rowcount)


def prune(tx: Transaction, keep: int) -> None:
    newest = sa.select(sa.func.max(retrains.c.id)).scalar_subquery()
    tx.execute(retrains.delete().where(retrains.c.id <= newest - keep))


def renew_lease(tx: Transaction, holder: str, seconds: float, outage: str | None = None) -> bool:
    """Take or extend the lease for `seconds`. Returns False while another scheduler holds it."""
    free = (lease.c.holder == holder) | (lease.c.expires_at <= _NOW)
    renewal = {"holder": holder, "expires_at": _NOW + timedelta(seconds=seconds), "outage": outage}
    return bool(tx.execute(lease.update().where(free).values(renewal)).rowcount)


def release_lease(tx: Transaction, holder: str) -> None:
    tx.execute(lease.update().filter_by(holder=holder).values(holder=None, expires_at=_NOW))


def leader(tx: Transaction) -> str | None:
    """The scheduler that holds the lease, if any."""
    return tx.scalar(sa.select(lease.c.holder).where(lease.c.expires_at > _NOW))


def leaders_outage(tx: Transaction) -> str | None:
    """Why one of the leading scheduler's jobs keeps failing, if one does."""
    return tx.scalar(sa.select(lease.c.outage).where(lease.c.expires_at > _NOW))
