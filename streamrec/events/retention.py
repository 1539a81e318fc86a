"""Telling the events that are older than `events.retention_days` when they arrive."""

import polars as pl

from streamrec.settings.events import EventSettings

EXPIRED = "expired event"


def unexpired(events: pl.DataFrame, settings: EventSettings, now: int) -> pl.DataFrame:
    """The rows that may still be logged at `now`, in µs. A row with no time is as of now."""
    if settings.retention_days is None:
        return events
    return events.filter(pl.col("time").fill_null(now) >= settings.oldest_kept(now))
