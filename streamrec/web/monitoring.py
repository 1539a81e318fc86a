"""Routes that say how the system is doing."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamrec.errors import OutageError
from streamrec.services.queries.problems import Problem
from streamrec.services.queries.status import Status, read_dead_letters, read_history
from streamrec.web.parameters import Limit, Shared

router = APIRouter(tags=["monitoring"])


@dataclass(frozen=True)
class Sample:
    at: datetime
    events_per_second: float
    lists_per_second: float
    lag: int | None  # None while Kafka was unreachable
    delay_seconds: float | None  # the worst; None when no event came


@dataclass(frozen=True)
class DeadLetterNote:
    at: datetime
    topic: str
    partition: int
    offset: int
    reason: str


@dataclass(frozen=True)
class Healthy:
    status: str = "ok"


@router.get("/status")
async def status(backend: Shared) -> Status:
    """Counts, lag, the model's age and anything that needs attention. Usually under a second old."""
    try:
        return await backend.status.get()
    except OutageError as error:
        raise OutageError(str(Problem.of("Outage", str(error)))) from error


@router.get("/activity")
def activity(backend: Shared, minutes: Annotated[int, Query(ge=1, le=1440)] = 30) -> list[Sample]:
    """Throughput, lag and event-to-list delay of all workers together, oldest first."""
    return [Sample(**sample) for sample in read_history(backend.deployment, timedelta(minutes=minutes))]


@router.get("/dead-letters")
def dead_letters(backend: Shared, limit: Limit = 20) -> list[DeadLetterNote]:
    """The place and cause of the latest bad records, newest first. Their bytes are on the dead-letter topic."""
    return [DeadLetterNote(**letter) for letter in read_dead_letters(backend.deployment, limit)]


@router.get("/metrics", response_class=PlainTextResponse)
def metrics() -> Response:
    """This process's metrics, for Prometheus."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


# Coroutines, so that they answer while every thread waits for a server that is down.
@router.get("/healthz", openapi_extra={"security": []})
async def healthz(backend: Shared) -> Healthy:
    """503 when a service of this process is stuck, and a restart would help."""
    return _healthy([service.not_alive for service in backend.services()])


@router.get("/readyz", openapi_extra={"security": []})
async def readyz(backend: Shared) -> Healthy:
    """503 while a service of this process is starting, or cannot reach what it needs."""
    return _healthy([service.not_alive or service.not_ready for service in backend.services()])


def _healthy(reasons: list[str | None]) -> Healthy:
    if reason := next(filter(None, reasons), None):
        raise OutageError(reason)
    return Healthy()
