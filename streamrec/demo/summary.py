"""The summary printed after the demo: what it measured, and what to try next."""

import itertools
import shlex

from streamrec.demo.display_state import SECOND_SLOT, DisplayState, counted
from streamrec.inference.verdict import Verdict
from streamrec.services.queries.report import Row


def measurements(display: DisplayState) -> list[tuple[str, str]]:
    newcomer = not any(event.imported for event in display.events)  # whose first list is a change too
    changes = newcomer + sum(old.items != new.items for old, new in itertools.pairwise(display.lists))
    streamed = sum(not event.imported for event in display.events)
    models = " then ".join(f"version {version}" for version in display.versions) or "none could be trained"
    return [
        ("events", f"{display.imported:,} imported, {display.sent:,} streamed at a pace for watching"),
        ("event to list", f"{display.delay}, from sending to reading"),
        ("followed user", f"{counted(streamed, 'event')}; their list changed {counted(changes, 'time')}"),
        (f"their slot {SECOND_SLOT}", ", ".join(map(display.title, display.again[:3])) or "empty"),
        ("models", models),
        ("at the end", f"every list was current, for {counted(display.users, 'user')}"),
        *(("note", note) for note in display.notes),
    ]


def outcome(rows: list[Row], verdict: Verdict) -> list[tuple[str, str]]:
    """A line for each variant, and the verdict."""
    lines = [
        (
            row.variant or "",
            f"{counted(row.users, 'listener')} played {row.clicks:,} of {row.impressions:,} tracks shown",
        )
        for row in rows
    ]
    return [*lines, ("verdict", verdict.reason)]


def next_steps(display: DisplayState, options: list[str]) -> list[tuple[str, str]]:
    """Commands to suggest, each with its purpose. `options` are the flags that the log was read with."""
    if display.file is None:
        first = "streamrec demo --events FILE", "the same on a log of your own"
    else:
        first = shlex.join(["streamrec", "backtest", str(display.file), *options]), "how good the lists are"
    return [
        first,
        ("streamrec local", "Kafka and Postgres to keep running"),
        ("streamrec --help", "every command"),
    ]
