"""What an operator does with models: ask for one, list them, roll back and unpin."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from streamrec.errors import NotFoundError, OutageError, StreamrecError
from streamrec.progress import Progress
from streamrec.services.queries.retrains import HELD
from streamrec.services.runtime.deployment import Deployment
from streamrec.store import models, retrains, state
from streamrec.store.database import retrying
from streamrec.store.retrains import Retrain
lazy from streamrec.services.runtime.snapshot import load_model

NO_SCHEDULER = "no scheduler is running; start `streamrec scheduler`, and it will take the request"
_SCHEDULER_GRACE_SECONDS = 8  # for one that is starting, or taking over
_OUTAGE_GRACE_SECONDS = 60


@dataclass(frozen=True)
class ModelInfo:
    version: int
    active: bool
    pinned: bool
    created_at: datetime
    events: int
    bytes: int
    outcome: str
    reason: str | None
    report: dict[str, Any]

    def summary(self) -> dict[str, str]:
        """One row of a table for people."""
        settings, scores, index = (self.report[part] for part in ("settings", "scores", "index"))
        state = "pinned" if self.pinned else "active" if self.active else self.outcome.replace("live", "was live")
        return {
            "version": str(self.version),
            "state": state,
            "created (UTC)": f"{self.created_at.astimezone(UTC):%Y-%m-%d %H:%M}",
            "events": f"{self.events:,}",
            "NDCG": ", ".join(f"{name} {score:.3f}" for name, score in scores.items()) or "–",
            "α, λ": f"{settings['alpha']:g}, {settings['regularization']:g}",
            "index recall": f"{index['recall']:.3f}",
            "why": self.reason or self.report["reason"],
        }


def list_models(deployment: Deployment) -> list[ModelInfo]:
    """The model versions kept, newest first."""
    with deployment.database.transaction() as tx:
        now, versions = state.read(tx), models.versions(tx)
    return [
        ModelInfo(v.version, live, live and now.pinned, v.created_at, v.events, v.bytes, v.outcome, reason, v.report)
        for v in versions
        for live, reason in [(v.version == now.active_version, HELD if v.outcome == "held" else v.reason)]
    ]


@retrying
def request_retrain(deployment: Deployment, force: bool = False) -> Retrain:
    """Queue a retrain for the scheduler. `force` waives the release check."""
    with deployment.database.transaction() as tx:
        return retrains.request(tx, "operator", force)


def scheduler_is_running(deployment: Deployment) -> bool:
    with deployment.database.transaction() as tx:
        return retrains.leader(tx) is not None


def await_retrain(deployment: Deployment, job: Retrain, progress: Progress) -> Retrain:
    """Wait for the job to end. Raises StreamrecError, with exit code 5, if no scheduler takes it."""
    answered_at = led_at = time.monotonic()
    while job.finished_at is None:
        time.sleep(0.1)
        try:
            with deployment.database.transaction() as tx:
                found, leader = retrains.get(tx, job.id), retrains.leader(tx)
        except OutageError:
            if (led_at := time.monotonic()) > answered_at + _OUTAGE_GRACE_SECONDS:
                raise
            continue
        if found is None:
            raise StreamrecError(f"retrain {job.id} is no longer in the database; was it restored?")
        job, answered_at = found, time.monotonic()
        if leader or job.finished_at:
            led_at = answered_at
        elif answered_at > led_at + _SCHEDULER_GRACE_SECONDS:
            raise StreamrecError(NO_SCHEDULER, exit_code=5)
        if job.finished_at is None:
            progress(job.message if job.status == "running" else "waiting for the scheduler", job.fraction)
    return job


@retrying
def rollback(deployment: Deployment, version: int | None = None) -> int:
    """Activate and pin a version: by default, the last that was live before the active one."""
    with deployment.database.long_transaction(snapshot=True) as tx:
        active, versions = state.read(tx).active_version, models.versions(tx)
        if version is None and (previous := models.before_active(versions, active)):
            version = previous.version
        if version not in [v.version for v in versions] or version is None:
            wanted = "earlier model to roll back to" if version is None else f"model {version}"
            raise NotFoundError(f"there is no {wanted}; `streamrec models` lists the versions kept")
        load_model(tx, version)
    with deployment.database.transaction() as tx:
        state.activate(tx, version, pinned=True)
        if models.checksum(tx, version) is None:
            raise StreamrecError(f"model {version} has just been pruned")
    return version


@retrying
def unpin(deployment: Deployment) -> bool:
    """Let retrains replace the active model again. Returns False if nothing was pinned."""
    with deployment.database.transaction() as tx:
        return state.unpin(tx)
