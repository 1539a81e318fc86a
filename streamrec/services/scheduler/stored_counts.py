"""The trend's counts: made from the whole log or from their checkpoint, and then kept up from the queue."""

import hashlib
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

import streamrec
from streamrec.arrays.attributes import attributes_of, restored
from streamrec.arrays.jit import allowed_cores, in_chunks
from streamrec.arrays.packing import pack, unpack
from streamrec.errors import StreamrecError
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import OBSERVATION, observe
from streamrec.services.runtime.background import read_ahead
from streamrec.services.runtime.logs import logger
from streamrec.services.runtime.spill import Spill
from streamrec.signals.registry import SIGNALS, TrendCounts, counters
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, HalfLives
from streamrec.store import activity, log, state, trend
from streamrec.store.database import ContentionError, Database
from streamrec.store.state import State

_QUEUE_ROWS = 64


def code_digest() -> str:
    """A hash of this package's source, and that of outside counters. Counts that other code made are never used."""
    files = sorted(Path(streamrec.__file__).parent.rglob("*.py"))
    made = counters(DEFAULT_HALF_LIVES)
    counting = [*made.values(), *(signal for signal in SIGNALS if signal.name in made)]
    files += [Path(inspect.getfile(type(each))) for each in counting]
    return hashlib.sha256(b"".join([" ".join(made).encode(), *map(Path.read_bytes, files)])).hexdigest()


@dataclass
class StoredCounts:
    """Counts of the stored checkpoint and of the rows `counted`, for as long as `match` says so."""

    by_half_lives: dict[HalfLives, TrendCounts]
    code: str
    weights_version: int
    removed: int  # `activity.removed_events` when the log was last counted. Those removed since are still in here
    database_epoch: str
    checkpoint: str | None
    # For each set of counts, the ids of the queue's rows that it holds, with their numbers of observations.
    counted: dict[HalfLives, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))

    @classmethod
    def of_log(cls, database: Database, code: str, wanted: Iterable[HalfLives]) -> Self:
        """Count the whole log, and store that as the checkpoint. Raises ContentionError if another came first."""
        counts = {half_lives: TrendCounts(half_lives) for half_lives in wanted}
        with closing(Spill()) as spill:
            with database.long_transaction(snapshot=True) as tx:
                now, parts = state.read(tx), activity.logged_events(tx) // log.EVENTS_PER_PART + 1
                basis = now.weights_version, activity.removed_events(tx), now.database_epoch
                made = cls(counts, code, *basis, trend.checkpoint_name(tx))
                made.counted |= dict.fromkeys(counts, dict.fromkeys(trend.queued(tx), 0))  # the log has their events
                with read_ahead(log.scan(tx, now)) as scanned:
                    for events in scanned:
                        spill.add(pl.DataFrame(events._asdict()), pl.col("user") % parts)
            by_part = (_observe_part(spill.read(part, 2 * log.EVENTS_PER_PART), parts) for part in spill.parts)
            with read_ahead(chain.from_iterable(by_part)) as observed:
                for observations in observed:
                    _add_to_each(list(counts.values()), observations)
        made.save(database)
        return made

    @classmethod
    def of_checkpoint(cls, database: Database, code: str) -> Self | None:
        """None unless a sound checkpoint was made by this code, with the weights in force."""
        with database.long_transaction(snapshot=True) as tx:
            now, name, data = state.read(tx), trend.checkpoint_name(tx), trend.load_checkpoint(tx)
        try:
            stored = unpack(data, "checkpoint of the trend", allowed_cores()) if data else None
        except StreamrecError as error:
            logger.warning("checkpoint_unusable", cause=str(error))
            return None
        if not stored or (stored["code"], stored["weights_version"]) != (code, now.weights_version):
            return None
        wanted = (HalfLives(*pair) for pair in stored["half_lives"].tolist())
        counts = {each: restored(TrendCounts(each), stored["counts"][str(at)]) for at, each in enumerate(wanted)}
        return cls(counts, code, now.weights_version, int(stored["removed"]), now.database_epoch, name)

    def match(self, now: State, checkpoint: str | None) -> bool:
        """False after a restart or restore of the database, new weights, or another scheduler's checkpoint."""
        own = self.database_epoch, self.weights_version, self.checkpoint
        return own == (now.database_epoch, now.weights_version, checkpoint)

    def count_queue(self, database: Database, half_lives: HalfLives) -> bool:
        """Add the new rows to one set of counts, and say whether there were any. An error loses and doubles nothing."""
        with database.transaction() as tx:
            new = trend.queued(tx) - self.counted[half_lives].keys()
        self._count_rows(database, half_lives, new)
        return bool(new)

    def _count_rows(self, database: Database, half_lives: HalfLives, ids: set[int]) -> None:
        for some in batched(sorted(ids), _QUEUE_ROWS, strict=False):
            with database.transaction() as tx:
                rows = trend.peek(tx, some)
            self.by_half_lives[half_lives].add(np.frombuffer(b"".join(rows.values()), OBSERVATION))
            self.counted[half_lives] |= {row: len(data) // OBSERVATION.itemsize for row, data in rows.items()}

    def save(self, database: Database) -> None:
        """Make these counts the checkpoint. Raises ContentionError if they no longer `match`."""
        rows = set[int]().union(*self.counted.values())
        for half_lives in self.by_half_lives:  # those that are not published have waited until now
            self._count_rows(database, half_lives, rows - self.counted[half_lives].keys())
        basis = {"code": self.code, "weights_version": self.weights_version, "removed": self.removed}
        counts = attributes_of(tuple(self.by_half_lives.values()))
        data = pack(basis | {"half_lives": list(self.by_half_lives), "counts": counts}, compressed=True)
        with database.transaction() as tx:
            if state.read(tx).database_epoch != self.database_epoch:
                raise ContentionError("the database has been restarted or restored")
            name = trend.save_checkpoint(tx, data, self.checkpoint, rows)
        self.checkpoint = name
        self.counted.clear()


def _add_to_each(counts: list[TrendCounts], observations: np.ndarray) -> None:
    def add(start: int, stop: int) -> None:
        for each in counts[start:stop]:
            each.add(observations)

    in_chunks(add, len(counts), 1)


def _observe_part(chunks: Iterator[pl.DataFrame], parts: int) -> Iterator[np.ndarray]:
    """Observe all events of every `parts`th user. They come in several chunks only if one user has millions."""
    histories, earlier = Histories.empty(0), Events.empty()
    for rows in chunks:
        events = Events(*(column.to_numpy(writable=True) for column in rows))
        events, histories = events._replace(user=events.user // parts), histories.merge(earlier)
        newcomers = max(0, int(events.user.max(initial=0)) + 1 - len(histories))
        histories, earlier = (
            Histories.from_lengths(np.pad(histories.lengths, (0, newcomers)), histories.entries),
            events,
        )
        yield observe(histories, events)
