"""Retrains as they are shown. A stored message was true when it was written, and may not be now."""

from dataclasses import replace

from streamrec.services.runtime.deployment import Deployment
from streamrec.store import retrains, state
from streamrec.store.retrains import Retrain
from streamrec.store.state import State

HELD = "held back by a rollback"


def recent_retrains(deployment: Deployment, count: int) -> list[Retrain]:
    """Newest first."""
    with deployment.database.transaction() as tx:
        # In this order, the state is never older than a retrain's result.
        jobs, now, leader = retrains.recent(tx, count), state.read(tx), retrains.leader(tx)
    return [as_of_now(job, now, leader) for job in jobs]


def one_retrain(deployment: Deployment, number: int) -> Retrain | None:
    with deployment.database.transaction() as tx:
        job = retrains.get(tx, number)
        return job and as_of_now(job, state.read(tx), retrains.leader(tx))


def as_of_now(job: Retrain, now: State, leader: str | None) -> Retrain:
    match job.status:
        case "live" if job.version != now.active_version:
            return replace(job, message=f"model {job.version} was live until it was replaced")
        case "held":
            advice = "; see `streamrec unpin`" * now.pinned
            return replace(job, message=f"model {job.version} was {HELD}{advice}")
        case "running" if job.runner != leader:
            return replace(job, message="its scheduler has stopped")
    return job
