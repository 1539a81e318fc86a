"""The route that says what the lists earn."""

from typing import Annotated

from fastapi import APIRouter, Query

from streamrec.services.queries.report import Report, read_report
from streamrec.web.parameters import Shared

router = APIRouter(tags=["report"])


@router.get("/report")
def report(
    backend: Shared, days: Annotated[int | None, Query(ge=1, description="In UTC, up to 92. Default: all time.")] = None
) -> Report:
    """Hits, clicks and revenue for each slot and variant, with intervals, and each experiment's verdict."""
    return read_report(backend.deployment, days)
