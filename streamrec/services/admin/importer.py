"""Backfilling a file straight into Postgres. Workers then publish the lists."""

import hashlib
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

import polars as pl

from streamrec.arrays.jit import allowed_cores
from streamrec.broker.publisher import Publisher
from streamrec.events.batch import FileChunk
from streamrec.events.files import reader
from streamrec.events.files.tally import ALIASES, IMPORTED_EARLIER, IMPRESSIONS, VALID, Tally
from streamrec.events.retention import EXPIRED, unexpired
from streamrec.events.terms import ALWAYS_FROM, ALWAYS_UNTIL
from streamrec.progress import Progress
from streamrec.services.admin.item_import import ItemImport
from streamrec.services.admin.lost_erasures import LostErasures
from streamrec.services.runtime.background import read_ahead
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.spill import Spill
from streamrec.services.writing import rollup
from streamrec.services.writing.event_writer import EventWriter, PreparedEvents
from streamrec.services.writing.histories import TooManyEntries, save_unranked
from streamrec.services.writing.login_writer import LoginWriter
from streamrec.services.writing.outcome_recorder import OutcomeRecorder
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings import Settings
from streamrec.settings.events import EventSettings
from streamrec.settings.sources import Source
from streamrec.store import activity, imports, intake
from streamrec.store.database import retrying
from streamrec.store.state import State

_MOST_CONNECTIONS, _SAMPLE_ROWS = 4, 5
_PART_ROWS, _MOST_PARTS, _BATCH_ROWS = 120_000, 256, 200_000
_ALIAS_ROWS = 10_000


def import_file(deployment: Deployment, path: Path, source: Source, tally: Tally, progress: Progress) -> None:
    """Safe to repeat, and to overlap with a topic. After a crash it skips the batches committed."""
    if (source := reader.source_for(path, source)).kind == "items":
        return ItemImport(deployment, path, source, progress).apply_changes(tally)
    cache, settings = StoreCache(deployment.database), deployment.settings.events
    with closing(_Backfill(deployment, cache, _fingerprint(path, source, settings, cache.assumed()))) as backfill:
        with read_ahead(reader.read_events(path, source, settings)) as chunks:
            backfill.sort(tally.follow(chunks), list(cache.assumed().weights), progress)
        backfill.link(tally, progress)
        backfill.record_impressions(tally, progress)  # before the events, since they decide which of those count
        backfill.record(tally.outcomes, progress)
        backfill.finish()
    rollup.catch_up(deployment)


def dry_run(settings: Settings, path: Path, source: Source, tally: Tally, progress: Progress) -> pl.DataFrame:
    """Read the whole file as an import would, with no server. Returns its first valid rows, as mapped."""
    samples, events = pl.DataFrame(), settings.events
    items = (source := reader.source_for(path, source)).kind == "items"
    chunks = reader.read_items(path, events, source) if items else reader.read_events(path, source, events)
    for chunk in tally.follow(chunks):
        rows = chunk.rows
        if items:
            tally.outcomes[VALID] += len(rows)
        else:
            rows = unexpired(rows, events, time.time_ns() // 1000)
            tally.outcomes += Counter({EXPIRED: len(chunk.rows) - len(rows)})
            rows = tally.weighted(rows, events.counted_weights).drop("identity")
        if not len(samples):
            shown = rows, chunk.aliases, chunk.impressions.drop("identity")
            samples = next(filter(len, shown), rows).head(_SAMPLE_ROWS)
        progress("reading", chunk.fraction)
    times = pl.col("^(time|available_from|available_until)$")
    written = times.replace([ALWAYS_FROM, ALWAYS_UNTIL], None).cast(pl.Datetime("us"))
    return samples.with_columns(written.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))


def _fingerprint(path: Path, source: Source, settings: EventSettings, now: State) -> str:
    """The same file read another way, under other weights or cut into other batches is another import."""
    given = source.model_dump_json(), settings.model_dump_json(exclude_unset=True)
    reading = reader.fingerprint(path), given, now.weights_version
    cutting = pl.__version__, _PART_ROWS, _MOST_PARTS, _BATCH_ROWS  # Polars's hash may change with its version
    return hashlib.sha256(repr((reading, cutting)).encode()).hexdigest()


def _parts_for(rows: float) -> int:
    return min(math.ceil(rows / _PART_ROWS), _MOST_PARTS)


class _Backfill:
    """A user's row costs as much to write as a dozen events, so a file is sorted by user and each is written once."""

    def __init__(self, deployment: Deployment, cache: StoreCache, fingerprint: str) -> None:
        self._deployment, self._database, self._cache = deployment, deployment.database, cache
        self._writer, self._fingerprint = EventWriter(cache, deployment.settings.events), fingerprint
        self._spill, self._aliases, self._turn = Spill(), Spill(), threading.Lock()
        self._recorder, self._impressions = OutcomeRecorder(deployment.settings, importing=True), Spill()
        self._erasures = LostErasures(deployment, cache)
        self._item_ids: set[str] = set()
        self._dropped, self._dropped_types = Counter[str](), Counter[str]()
        with self._database.transaction() as tx:
            self._done = imports.batches_done(tx, fingerprint)

    def close(self) -> None:
        self._spill.close()
        self._aliases.close()
        self._impressions.close()

    def sort(self, chunks: Iterator[FileChunk], weighted_types: list[str], progress: Progress) -> None:
        parts, shown_parts, weighted = 0, 0, pl.col("type").is_in(weighted_types)
        progress("reading the file", 0)
        for chunk in chunks:
            if len(chunk.rows):
                parts = parts or _parts_for(len(chunk.rows) / chunk.fraction)
                self._spill.add(chunk.rows, pl.col("user_id").hash() % parts)
                kept = unexpired(chunk.rows, self._deployment.settings.events, time.time_ns() // 1000)
                self._item_ids.update(kept.filter(weighted)["item_id"].unique().to_list())
            if len(chunk.aliases):
                self._aliases.add(chunk.aliases, pl.lit(0))
            if len(chunk.impressions):
                shown_parts = shown_parts or _parts_for(len(chunk.impressions) / chunk.fraction)
                self._impressions.add(chunk.impressions, pl.col("user_id").hash() % shown_parts)
            self._dropped += chunk.dropped
            self._dropped_types += chunk.dropped_types
            progress("reading the file", chunk.fraction)

    def link(self, tally: Tally, progress: Progress) -> None:
        """Aliases go first, in the file's order, so that its events need not be moved."""
        if not self._aliases.parts:
            return
        settings, total, done = self._deployment.settings, tally.outcomes[ALIASES], 0
        self._deployment.cluster.require(settings.topics.recommendations)
        logins = LoginWriter(self._deployment, self._cache, Publisher(settings), self._erasures.repeat_all)
        for rows in self._aliases.read(0, _ALIAS_ROWS):
            dropped, done = logins.apply(rows, save_unranked), done + len(rows)
            self._dropped += dropped
            tally.drop(ALIASES, dropped)
            progress("linking devices", done / total)

    def record(self, outcomes: Counter[str], progress: Progress) -> None:
        """One connection keeps one of Postgres's cores busy, so parts go side by side."""
        progress("importing events", 0)
        # Here, so that keys, and with them the model, do not depend on which connection is quickest.
        for ids in pl.DataFrame({"item_id": sorted(self._item_ids)}).iter_slices(_BATCH_ROWS):
            retrying(self._writer.prepare_items)(ids)
        parts, pool = self._spill.parts, ThreadPoolExecutor(min(_MOST_CONNECTIONS, allowed_cores() + 1))
        try:
            for finished, more in enumerate(pool.map(self._record_part, parts), 1):
                outcomes.update(more)
                progress("importing events", finished / len(parts))
        finally:
            pool.shutdown(cancel_futures=True)

    def record_impressions(self, tally: Tally, progress: Progress) -> None:
        """Each part is counted before the next is queued. Repeats are dropped then, so a crash needs no care."""
        for finished, part in enumerate(parts := self._impressions.parts, 1):
            for rows in self._impressions.read(part, _BATCH_ROWS):
                with self._database.transaction() as tx:
                    dropped = self._recorder.record_impressions(tx, rows)
                self._dropped += dropped
                tally.drop(IMPRESSIONS, dropped)
            rollup.catch_up(self._deployment)
            progress("importing impressions", finished / len(parts))

    @retrying
    def finish(self) -> None:
        with self._database.transaction() as tx:
            activity.count(tx, "import", self._dropped)
            intake.count_causes(tx, "import", "type", self._dropped_types)
            imports.finish(tx, self._fingerprint)

    def _record_part(self, part: int) -> Counter[str]:
        outcomes = Counter[str]()
        for batch, rows in enumerate(self._spill.read(part, _BATCH_ROWS)):
            if (part, batch) in self._done:
                outcomes[IMPORTED_EARLIER] += len(rows)
            else:
                # An account's devices are in several parts, whose transactions would wait for each other.
                with self._turn if self._writer.has_met_devices else nullcontext():
                    outcomes += self._record_batch(rows, part, batch)
        return outcomes

    @retrying
    def _record_batch(self, rows: pl.DataFrame, part: int, batch: int) -> Counter[str]:
        return self._record(self._writer.prepare(rows, time.time_ns() // 1000), (part, batch))

    def _record(self, prepared: PreparedEvents, completes: tuple[int, int] | None) -> Counter[str]:
        writer = self._writer
        if writer.has_met_devices:
            self._erasures.repeat_all()
        try:
            with self._database.transaction() as tx:
                locked = writer.lock(tx, prepared)
                merged = writer.merge(locked, writer.append(tx, locked))
                outcomes = writer.finish(tx, locked, merged)
                self._recorder.record_events(tx, locked, merged)
                save_unranked(tx, merged.touched)
                activity.count(tx, "import", outcomes)
                intake.count_causes(tx, "import", "type", prepared.unweighted)
                if completes:
                    imports.record(tx, self._fingerprint, *completes)
            return outcomes
        except TooManyEntries as error:
            *earlier, last = prepared.split(error.parts)
        return sum((self._record(piece, None) for piece in earlier), Counter[str]()) + self._record(last, completes)
