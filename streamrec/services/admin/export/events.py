"""The log and the aliases, as a file that `import` reads back to the same histories."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from streamrec.events.fields.stored import IDENTITY_FIELD, SKIPPED_FIELD, identity_text
from streamrec.events.files.writer import table_writer
from streamrec.progress import Progress
from streamrec.services.runtime.deployment import Deployment
from streamrec.settings.events import ALIAS
from streamrec.store import export, log, state

TIME = pl.Datetime("us", "UTC")
EVENT_ROWS = pl.Schema(
    {
        "user_id": pl.String(),
        "item_id": pl.String(),
        "type": pl.String(),
        "timestamp": TIME,
        "value": pl.Float64(),
        "previous_id": pl.String(),
        IDENTITY_FIELD: pl.String(),
        SKIPPED_FIELD: pl.Boolean(),
    }
)


@dataclass
class ExportedEvents:
    events: int = 0
    aliases: int = 0
    warnings: list[str] = field(default_factory=list)


def export_events(deployment: Deployment, path: Path, progress: Progress) -> ExportedEvents:
    """Write rows of EVENT_ROWS: the aliases, and then the events in no order. Raises as `table_writer` does."""
    done, types = ExportedEvents(), set[str]()
    with table_writer(path, EVENT_ROWS) as write, deployment.database.long_transaction(snapshot=True) as tx:
        now = state.read(tx)
        progress("writing events", 0)
        for aliases in export.aliases(tx):
            write(_alias_rows(aliases))
            done.aliases += len(aliases)
        for rows, fraction in log.blocks(tx):
            ids = {
                "user_id": export.ids_of(tx, "users", rows.user_key),
                "item_id": export.ids_of(tx, "items", rows.item_key),
            }
            events = as_exported(pl.DataFrame(rows._asdict() | ids), now.event_types)
            write(events.with_columns(previous_id=None))
            done.events += len(events)
            types.update(events["type"].unique())
            progress("writing events", fraction)
    if unweighted := sorted(types - now.weights.keys()):
        done.warnings.append(
            f"some events have a type that no longer has a weight ({', '.join(unweighted)}); "
            "an import drops them, unless events.weights gives it one, such as 0"
        )
    return done


def as_exported(logged: pl.DataFrame, event_types: Sequence[str]) -> pl.DataFrame:
    """Turn the columns `type`, `at`, `identity` and `skipped` of `LogRows` into those of EVENT_ROWS."""
    return logged.with_columns(
        pl.Series("type", event_types).gather(logged["type"]),
        pl.col("at").cast(TIME),
        identity_text(logged["identity"].to_numpy()).alias("identity"),
    ).rename({"at": "timestamp", "identity": IDENTITY_FIELD, "skipped": SKIPPED_FIELD})


def _alias_rows(aliases: pl.DataFrame) -> pl.DataFrame:
    """An alias has no identity. It gets one all the same, which tells an import to take its ids as they are."""
    marks = identity_text(np.zeros(len(aliases), np.int64)).alias(IDENTITY_FIELD)
    return aliases.with_columns(
        marks, pl.lit(None).alias(SKIPPED_FIELD), item_id=None, type=pl.lit(ALIAS), timestamp="time", value=None
    )
