"""Importing a file of items straight into Postgres, as changes or as a snapshot of the whole catalogue."""

from collections.abc import Callable, Iterator
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.errors import StreamrecError
from streamrec.events.batch import ITEM_COLUMNS
from streamrec.events.files.flat import ITEMS_A_CHUNK
from streamrec.events.files.items import ItemChunk, read_items, refuse_users
from streamrec.events.files.tally import VALID, Tally
from streamrec.events.terms import Rejection
from streamrec.progress import Progress
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing.event_writer import EventWriter
from streamrec.services.writing.store_cache import StoreCache
from streamrec.settings.sources import ITEM_SOURCE, Source
from streamrec.store import items
from streamrec.store.database import retrying

ITEMS_UPDATED, WITHDRAWN = "items", "withdrawn"


class ItemImport:
    """Each chunk is one short transaction. Every step is safe to repeat, so an import that failed is just run again."""

    def __init__(self, deployment: Deployment, path: Path, source: Source, progress: Progress) -> None:
        self._database, self._settings = deployment.database, deployment.settings.events
        self._path, self._source, self._progress = path, source, progress
        self._writer = EventWriter(StoreCache(self._database), deployment.settings.events)

    def apply_changes(self, tally: Tally) -> None:
        for chunk in self._chunks("importing items"):
            self._store(chunk, chunk.rows, tally)

    def apply_snapshot(self, tally: Tally, force: bool) -> None:
        """Also withdraws the items that the file lacks. That comes last, so that a failure withdraws none of them."""
        absent = self.check_snapshot(force)
        for chunk in self._chunks("importing items"):
            self._store(chunk, chunk.rows.with_columns(pl.col("available").fill_null(True)), tally)
        tally.require_mostly_usable()
        for done, keys in enumerate(batched(absent, ITEMS_A_CHUNK, strict=False)):
            self._progress("withdrawing items", done * ITEMS_A_CHUNK / len(absent))
            ids = [item.id for item in self._ask(items.by_key, keys).values()]
            rows = pl.DataFrame({"item_id": ids}).with_columns(available=False)
            self._record(rows.match_to_schema(ITEM_COLUMNS, missing_columns="insert"))
            tally.outcomes[WITHDRAWN] += len(ids)

    def check_snapshot(self, force: bool) -> NDArray[np.int32]:
        """The keys of the available items that the file lacks. Stores nothing, and raises if the file is in doubt."""
        if self._source == ITEM_SOURCE:
            refuse_users(self._path)
        before, tally, unidentified = self._ask(items.available_keys), Tally(None), None
        named, unavailable = np.zeros((2, before.max(initial=0) + 1), np.bool_)  # by key
        for chunk in tally.follow(self._chunks("checking the snapshot")):
            tally.outcomes[VALID] += len(chunk.rows)
            unidentified = unidentified or chunk.first_unidentified
            found = self._ask(items.keys_of, chunk.named.to_list())
            keys = {item_id: key for item_id, key in found.items() if key < len(named)}
            named[list(keys.values())] = True
            for item_id, available in chunk.rows.select("item_id", "available").iter_rows():
                if item_id in keys:
                    unavailable[keys[item_id]] = available is False
        try:
            tally.require_mostly_usable()
            if unidentified:
                raise StreamrecError("line {} cannot be read, and may hold any item ({})".format(*unidentified))
            if 2 * (lost := np.count_nonzero((~named | unavailable)[before])) > len(before) and not force:
                raise StreamrecError(
                    f"it would withdraw {lost:,} of the {len(before):,} available items; if that is meant, add --force"
                )
        except StreamrecError as error:
            raise StreamrecError(f"the snapshot is refused, and nothing has changed: {error}") from None
        return before[~named[before]]

    def _chunks(self, step: str) -> Iterator[ItemChunk]:
        self._progress(step, 0)
        for chunk in read_items(self._path, self._settings, self._source):
            yield chunk
            self._progress(step, chunk.fraction)

    def _store(self, chunk: ItemChunk, rows: pl.DataFrame, tally: Tally) -> None:
        tally.add(stored := chunk.without(self._record(rows)))
        tally.outcomes[ITEMS_UPDATED] += len(stored.rows)

    @retrying
    def _record(self, rows: pl.DataFrame) -> list[Rejection]:
        self._writer.prepare_items(rows)
        with self._database.transaction() as tx:
            return self._writer.record_items(tx, rows)

    @retrying
    def _ask[Answer](self, query: Callable[..., Answer], *arguments: object) -> Answer:
        with self._database.transaction() as tx:
            return query(tx, *arguments)
