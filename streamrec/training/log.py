"""A whole file of events or items in memory, counted as an import would count it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.errors import StreamrecError
from streamrec.events.batch import EVENT_COLUMNS, EVENT_KEY
from streamrec.events.files.items import read_items
from streamrec.events.files.reader import read_events
from streamrec.events.files.tally import ALIASES, REJECTED, VALID, Tally
from streamrec.events.links import Links
from streamrec.events.terms import NO_WEIGHT
from streamrec.history.entry import type_codes
from streamrec.history.histories import Events, strengths
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source


@dataclass(frozen=True, eq=False)
class Log:
    """Events in time order. Users and items are numbered from 0, in the order in which they first appear."""

    events: Events
    value: NDArray[np.float64]
    identity: NDArray[np.int64]
    user_ids: list[str]
    item_ids: list[str]
    rejected: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    timed: bool = True  # False for a file with no times, whose rows are given times a second apart


def load_log(path: Path, source: Source, settings: EventSettings) -> Log:
    """Read a whole file. Raises StreamrecError if most rows are invalid, or none counts."""
    log = read_log(path, source, settings, tally := Tally(None), Links(settings.max_devices_per_user))
    if log.rejected > tally.outcomes[VALID] + tally.outcomes[NO_WEIGHT]:
        line, reason = tally.first_rejections[0]
        raise StreamrecError(f"most rows of {path} are not valid events; line {line}: {reason}")
    if not log.user_ids:
        causes = ", ".join(f"{count:,} dropped ({cause})" for cause, count in log.dropped.items())
        raise StreamrecError(f"{path} has no events that count" + (f": {causes}" if causes else ""))
    return log


def read_log(path: Path, source: Source, settings: EventSettings, tally: Tally, links: Links) -> Log:
    """The events of a file that count, however few, with a device's under its account.

    A new `tally` is told what became of every row, and the file's aliases are added to `links`.
    """
    weights, frames = settings.counted_weights, [pl.DataFrame(schema=EVENT_COLUMNS)]
    for chunk in tally.follow(read_events(path, source, settings)):
        frames.append(tally.weighted(chunk.rows, weights))
        tally.drop(ALIASES, links.add_all(chunk.aliases))
    weighted = links.under_accounts(pl.concat(frames))
    timed = weighted["time"].count() > 0
    rows = (
        weighted.unique(EVENT_KEY, keep="first", maintain_order=True)
        .with_columns(time=pl.col("time").backward_fill() if timed else pl.int_range(pl.len()) * 1_000_000)
        .sort("time", maintain_order=True)
    )
    (user, user_ids), (item, item_ids) = _numbered(rows["user_id"]), _numbered(rows["item_id"])
    weight = rows["type"].replace_strict(weights, return_dtype=pl.Float64).to_numpy()
    kind = type_codes(list(weights))[rows["type"].cast(pl.Enum(list(weights))).to_physical().to_numpy()]
    value = rows["value"].to_numpy(writable=True)
    strength = strengths(weight, value, rows["skipped"].to_numpy())
    events = Events(user, item, strength, rows["time"].to_numpy(writable=True), kind)
    dropped = +Counter({cause: n for cause, n in tally.outcomes.items() if cause not in (VALID, ALIASES, REJECTED)})
    return Log(events, value, rows["identity"].to_numpy(), user_ids, item_ids, tally.outcomes[REJECTED], dropped, timed)


def read_item_rows(path: Path, source: Source, settings: EventSettings, tally: Tally) -> list[pl.DataFrame]:
    """A file of items as rows of ITEM_COLUMNS. A new `tally` is told what became of every row."""
    frames = [chunk.rows for chunk in tally.follow(read_items(path, settings, source))]
    tally.outcomes[VALID] = sum(map(len, frames))
    return frames


def _numbered(ids: pl.Series) -> tuple[NDArray[np.int32], list[str]]:
    distinct = ids.unique(maintain_order=True)
    return ids.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int32), distinct.to_list()
