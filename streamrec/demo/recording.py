"""A scenario made from a real log: its older part is imported, and its newer part streamed."""

import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from streamrec.demo.scenario import EVENTS_PER_SECOND, Scenario, interleave
from streamrec.errors import StreamrecError
from streamrec.events.batch import EVENT_COLUMNS, EVENT_KEY
from streamrec.events.files import reader
from streamrec.events.files.tally import REJECTED, VALID, Tally
from streamrec.events.links import Links
from streamrec.events.topics.messages import Event, Item
from streamrec.progress import Progress
from streamrec.settings import Settings
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source

MOST_EVENTS = 150_000  # so that two retrains fit into the demo
_STREAMED_SHARE = 0.2
_FOLLOWED_EVENTS = 12


def recorded(
    path: Path, items: Path | None, source: str | None, settings: Settings, seconds: float, progress: Progress
) -> Scenario:
    """Read the log at `path`, and split it for a stream of `seconds`. Raises `StreamrecError` if it is unusable."""
    catalogue = _read_items(items, settings.events) if items else []
    tally = Tally(None)
    rows = _newest_rows(path, settings.source(source), settings.events, tally, progress)
    if len(rows) < 2:
        raise StreamrecError(f"the demo needs at least two events that count, and {path} has {len(rows)}")
    streamed = max(1, round(min(len(rows) * _STREAMED_SHARE, seconds * EVENTS_PER_SECOND)))
    events = _as_events(rows)
    history, stream = events[:-streamed], events[-streamed:]
    user = _user_to_follow(history, stream)
    own, others = stream.filter(user_id=user), stream.filter(pl.col("user_id") != user)

    counted, rejected = tally.outcomes[VALID], tally.outcomes[REJECTED]
    size = f"the newest {len(rows):,} of its {counted:,}" if counted > MOST_EVENTS else f"{len(rows):,}"
    label = f"{path.name}: {size} events" + (f", {rejected:,} rejected" if rejected else "")
    timed = interleave(_messages(others), len(others), _messages(own), len(own))
    return Scenario(label, user, history, catalogue, timed, path)


def _read_items(path: Path, settings: EventSettings) -> list[Item]:
    tally, items = Tally(None), list[Item]()
    for chunk in tally.follow(reader.read_items(path, settings)):
        items += Item.of_rows(chunk.rows)
    tally.outcomes[VALID] = len(items)
    tally.require_mostly_usable()
    return items


def _newest_rows(path: Path, source: Source, settings: EventSettings, tally: Tally, progress: Progress) -> pl.DataFrame:
    """The newest `MOST_EVENTS` events, by time and then by row, with a device's under its account.

    Memory grows only with the file's aliases.
    """
    newest, links = pl.DataFrame(schema=EVENT_COLUMNS), Links(settings.max_devices_per_user)
    for chunk in tally.follow(reader.read_events(path, source, settings)):
        counted = tally.weighted(chunk.rows, settings.counted_weights)
        links.add_all(chunk.aliases)
        distinct = links.under_accounts(pl.concat([newest, counted])).unique(
            EVENT_KEY, keep="first", maintain_order=True
        )
        newest = distinct.sort("time", maintain_order=True).tail(MOST_EVENTS)
        progress(f"Reading {path.name}", chunk.fraction)
    tally.require_mostly_usable()
    return newest


def _as_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert rows to the fields of `Event`. The rows of a file without times come a second apart, up to now."""
    in_file_order = (int(time.time()) + pl.int_range(-pl.len().cast(pl.Int64), 0)) * 1_000_000
    times = pl.col("time").backward_fill().fill_null(in_file_order)
    return rows.select(
        "user_id",
        "item_id",
        "type",
        timestamp=times.cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"),
        event_id=pl.col("identity").cast(pl.String),
        value="value",
        played_ms=pl.when("skipped").then(0),
    )


def _user_to_follow(history: pl.DataFrame, stream: pl.DataFrame) -> str:
    """A user with about a dozen events to come, on different items, and if possible a list to start from."""
    users = stream.group_by("user_id").agg(events=pl.len(), items=pl.col("item_id").n_unique())
    distance = sum((pl.col(count) / _FOLLOWED_EVENTS).log().abs() for count in ("events", "items"))
    newcomer = ~pl.col("user_id").is_in(history["user_id"].implode())
    return str(users.sort(distance + newcomer, "user_id")["user_id"][0])


def _messages(events: pl.DataFrame) -> Iterator[Event]:
    return (Event(**row) for row in events.iter_rows(named=True))
