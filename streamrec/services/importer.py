"""Backfilling a file straight into Postgres. Workers then publish the lists."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import polars as pl

from streamrec.events import files
from streamrec.events.batch import NO_WEIGHT, FileChunk
from streamrec.model.jit import allowed_cores
from streamrec.progress import Progress
from streamrec.services.deployment import Deployment
from streamrec.services.ledger import Entries, Ledger, save_unranked
from streamrec.services.tally import IMPORTED_EARLIER, Tally
from streamrec.settings import Settings
from streamrec.settings.sources import Source
from streamrec.store import activity, imports
from streamrec.store.database import Database, retrying

ITEMS_UPDATED, VALID = "items", "valid"
_MOST_CONNECTIONS, _LEAST_SHARE = 4, 20_000

Chunk = TypeVar("Chunk")


def import_file(deployment: Deployment, path: Path, source: Source, tally: Tally, progress: Progress) -> None:
    """Safe to repeat, and to overlap with a topic. After a crash it goes on from the last chunk committed."""
    database, settings = deployment.database, deployment.settings.events
    ledger = Ledger(database)
    if _holds_items(path, source):
        for chunk in tally.follow(files.read_items(path, settings)):
            _update_items(database, ledger, chunk.rows)
            tally.outcomes[ITEMS_UPDATED] += len(chunk.rows)
            progress("importing items", chunk.fraction)
        return
    # The same file read another way, or under other weights, is another import.
    circumstances = (
        files.fingerprint(path),
        source.model_dump_json(),
        settings.max_bytes,
        ledger.assume().weights_version,
    )
    fingerprint = hashlib.sha256(repr(circumstances).encode()).hexdigest()
    with database.transaction() as tx:
        done = imports.chunks_done(tx, fingerprint)
    progress("importing events", 0)
    prepared = (
        (number, chunk, [_Share(database, ledger, rows) for rows in _by_user(chunk.rows)] if number > done else [])
        for number, chunk in enumerate(files.read_events(path, source, settings), 1)
    )
    with ThreadPoolExecutor(_MOST_CONNECTIONS) as pool:
        for number, chunk, shares in _read_ahead(prepared):
            tally.add(chunk)
            if shares:
                tally.outcomes.update(sum(pool.map(_Share.record, shares), Counter()))
                _note_chunk(database, chunk, fingerprint, number)
            else:
                tally.outcomes[IMPORTED_EARLIER] += len(chunk.rows)
            progress("importing events", chunk.fraction)
    with database.transaction() as tx:
        imports.finish(tx, fingerprint)


def dry_run(settings: Settings, path: Path, source: Source, tally: Tally, progress: Progress) -> pl.DataFrame:
    """Read the whole file as an import would, with no server. Returns its first valid rows, as mapped."""
    samples, items = pl.DataFrame(), _holds_items(path, source)
    chunks = files.read_items(path, settings.events) if items else files.read_events(path, source, settings.events)
    for chunk in tally.follow(chunks):
        rows = chunk.rows
        if not items:
            rows = rows.filter(pl.col("type").is_in(list(settings.events.counted_weights))).drop("identity")
            rows = rows.with_columns(pl.col("time").cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))
        tally.outcomes.update({VALID: len(rows), NO_WEIGHT: len(chunk.rows) - len(rows)})
        samples = samples if len(samples) else rows.head(5)
        progress("reading", chunk.fraction)
    return samples


def _holds_items(path: Path, source: Source) -> bool:
    return source == Source() and files.holds_items(path)


class _Share:
    """Some users' part of a chunk. One connection keeps one of Postgres's cores busy, so shares go side by side."""

    def __init__(self, database: Database, ledger: Ledger, rows: pl.DataFrame) -> None:
        self._database, self._ledger, self._rows = database, ledger, rows
        self._entries: Entries | None = retrying(self._prepare)()

    def _prepare(self) -> Entries:
        return self._ledger.prepare(self._rows, time.time_ns() // 1000)

    @retrying
    def record(self) -> Counter[str]:
        entries, self._entries = self._entries or self._prepare(), None  # a second attempt prepares afresh
        with self._database.transaction() as tx:
            touched, outcomes = self._ledger.record(tx, entries)
            save_unranked(tx, touched)
            activity.count(tx, "import", outcomes)
        return outcomes


def _by_user(rows: pl.DataFrame) -> list[pl.DataFrame]:
    shares = min(_MOST_CONNECTIONS, allowed_cores(), len(rows) // _LEAST_SHARE + 1)
    return [rows.filter(pl.col("user_id").hash() % shares == share) for share in range(shares)]


@retrying
def _note_chunk(database: Database, chunk: FileChunk, fingerprint: str, number: int) -> None:
    with database.transaction() as tx:
        activity.count(tx, "import", chunk.dropped)
        imports.record(tx, fingerprint, number)


@retrying
def _update_items(database: Database, ledger: Ledger, rows: pl.DataFrame) -> None:
    ledger.prepare_items(rows)
    with database.transaction() as tx:
        ledger.record_items(tx, rows)


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Parse and prepare the next chunk while Postgres works on this one."""
    with ThreadPoolExecutor(1, thread_name_prefix="reader") as reader:
        upcoming = reader.submit(next, chunks, None)
        while (chunk := upcoming.result()) is not None:
            upcoming = reader.submit(next, chunks, None)
            yield chunk
