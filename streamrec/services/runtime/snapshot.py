"""The model, trend and catalogue that lists are ranked with, loaded in the background and swapped as one."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.ragged import Ragged
from streamrec.catalog.catalog import Catalog
from streamrec.errors import OutageError, StreamrecError
from streamrec.formats import NewerFormatError
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import observe
from streamrec.ranking import republish
from streamrec.ranking.eligibility import Context
from streamrec.ranking.fill import Undescribed
from streamrec.ranking.model import Model
from streamrec.ranking.params import RankingParams
from streamrec.ranking.pipeline import Lists, rank
from streamrec.ranking.request import Known
from streamrec.ranking.rules import Rules, compiled
from streamrec.services.runtime import metrics
from streamrec.services.runtime.catalog_loader import load_catalog
from streamrec.services.runtime.logs import logger
from streamrec.services.runtime.variants import rank_variants
from streamrec.settings import Settings
from streamrec.settings.experiments import Experiment
from streamrec.settings.ranking import RankingSettings
from streamrec.settings.slots import Slot
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import DEFAULT_HALF_LIVES, Trend
from streamrec.signals.trend.counts import wall_clock
from streamrec.store import items, models, state, trend
from streamrec.store.database import Database, Transaction
from streamrec.store.state import State

_POLL_SECONDS = 0.25
_DAMAGED_RETRY_SECONDS = 30


@dataclass(frozen=True, eq=False)
class RankingSnapshot:
    """An immutable set of all that ranking needs besides histories."""

    state: State  # as it was when this was loaded
    version: int  # 0 without a model
    model: Model | None
    trend: Trend | None
    unavailable: NDArray[np.bool_]
    catalog: Catalog

    @property
    def ranked_at(self) -> int:
        return self.trend.as_of if self.trend else 0

    def is_active(self, current: State) -> bool:
        """Whether its model is the one that `current` says is active."""
        return self.version == (current.active_version or 0)

    @cached_property
    def pushed(self) -> dict[str, Rules]:
        """The rules of each slot that workers push, by name, with `default` first."""
        return {name: compiled(slot, self.catalog, self.state.event_types) for name, slot in self.state.slots.items()}

    def known(self, settings: Settings) -> Known:
        """What a request is answered from, now."""
        return Known(settings, self.catalog, self.unavailable, self.state.event_types, wall_clock())

    def rank_pushed(
        self,
        user_ids: Sequence[str],
        histories: Histories,
        undescribed: Undescribed | None = None,
        shown: Ragged | None = None,
    ) -> dict[str, Lists]:
        """These users' lists in each pushed slot, from one fold-in."""
        factors, running = self.model.fold_in(histories) if self.model else None, self.state.experiments
        return {
            name: self.rank_slot(slot, running.get(name), user_ids, histories, undescribed, factors, shown)
            for name, slot in self.state.slots.items()
        }

    def rank_slot(
        self,
        slot: Slot,
        experiment: Experiment | None,
        user_ids: Sequence[str],
        histories: Histories,
        undescribed: Undescribed | None = None,
        factors: NDArray[np.float32] | None = None,
        shown: Ragged | None = None,
    ) -> Lists:
        """These users' lists in one slot, each by their variant of its `experiment`. `shown` is as in `Context`."""
        context = Context(self.unavailable, wall_clock(), shown=shown)

        def rank_some(rules: Rules, rows: NDArray[np.intp] | None) -> Lists:
            if rows is None:
                return rank(histories, self.model, self.trend, rules, context, undescribed, factors)
            own_factors = None if factors is None else factors[rows]
            return rank(
                histories.take(rows), self.model, self.trend, rules, context.take(rows), undescribed, own_factors
            )

        return rank_variants(compiled(slot, self.catalog, self.state.event_types), experiment, user_ids, rank_some)


type Preparation = Callable[[RankingSnapshot | None, RankingSnapshot], None]


def _warm_up(model: Model | None) -> None:
    """Rank for a made-up user, so that no batch or request waits for a kernel to compile."""
    keys = model.factors.keys[:2] if model else np.arange(2, dtype=np.int32)
    events = Events.untyped(np.zeros_like(keys), keys, np.ones(len(keys), np.int64), np.arange(len(keys)))
    counts = TrendCounts(DEFAULT_HALF_LIVES)
    counts.add(observe(Histories.empty(1), events))
    histories, trend = Histories.of(events, 1), Trend.from_bytes(counts.snapshot().to_bytes())
    every_signal = model and replace(model, params=RankingParams())
    for each, repeats in product((model, every_signal), (False, "only")):
        rank(histories, each, trend, Rules(Slot(allow_repeats=repeats)), Context(), lambda most: keys)
    republish.due(events.time, events.time, model, trend, RankingSettings())


def load_model(tx: Transaction, version: int) -> Model:
    """Raises DamagedModelError, or NewerFormatError for a model from a later release."""
    data = models.load(tx, version)
    try:
        return Model.from_bytes(data)
    except NewerFormatError:
        raise
    except (StreamrecError, LookupError, ValueError) as error:
        raise models.DamagedModelError(f"model {version} cannot serve: {error}") from error


class SnapshotLoader:
    """Polls the state row on a thread of its own, so that loading a new model pauses nothing."""

    def __init__(
        self, database: Database, warm: bool = False, slots: Sequence[Slot] = (), prepare: Preparation | None = None
    ) -> None:
        """`warm` is for services: a model's kernels are compiled before it serves, and its damage is recorded.

        `slots` are those that will be asked for, besides the pushed ones. `prepare` is called with the
        snapshot in use, if any, and the one that is about to replace it.
        """
        self._database, self._warm, self._slots, self._prepare = database, warm, slots, prepare
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="loader", daemon=True)
        self._retry_at = 0.0
        self._current = self._load(None)
        self._confirmed = self._current, 0.0
        self._failure: Exception | None = None

    @property
    def current(self) -> RankingSnapshot:
        if self._failure:
            raise self._failure
        return self._current

    @property
    def confirmed(self) -> tuple[RankingSnapshot, float]:
        """`current`, and a `time.monotonic` up to which it has every change. That is 0 if none is known."""
        (snapshot, at), current = self._confirmed, self.current
        return current, at if snapshot is current else 0.0

    def reload(self) -> None:
        """Catch up with the state row now. Only before the thread has started."""
        self._current = self._load(self._current)

    def __enter__(self) -> SnapshotLoader:
        self._thread.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stop.set()
        self._thread.join(5)

    def _follow(self) -> None:
        loaded = None
        while not self._stop.wait(_POLL_SECONDS):
            try:
                asked_at, stamp = time.monotonic(), state.stamp(self._database)
                if stamp != loaded or not self._current.is_active(self._current.state):
                    self._current, loaded = self._load(self._current), stamp
                self._confirmed = self._current, asked_at
            except OutageError:
                continue  # whoever uses the bundle meets the same outage, and reports it
            except Exception as error:
                self._failure = error
                return

    def as_of(self, tx: Transaction) -> RankingSnapshot:
        """The snapshot that a repeatable-read transaction sees. Only while the thread is not running."""
        self._current = self._read(tx, self._current)
        return self._current

    def _load(self, old: RankingSnapshot | None) -> RankingSnapshot:
        retry_at = self._retry_at
        with self._database.long_transaction(snapshot=True) as tx:
            new = self._read(tx, old)
        tried = self._retry_at != retry_at or not (old and old.model is new.model)
        if self._warm and tried and new.state.active_version:
            with suppress(OutageError), self._database.transaction() as tx:
                models.set_damaged(tx, new.state.active_version, not new.is_active(new.state))
        if self._warm and not (old and old.model is new.model):
            _warm_up(new.model)
        is_same = old and old.catalog is new.catalog and old.model is new.model and old.trend is new.trend
        if self._warm and new.model and not is_same:
            for slot in new.state.pushed_rules:  # derives what the rules need, so that no batch has to
                new.rank_slot(slot, None, [""], Histories.empty(1))
        if self._prepare:
            self._prepare(old, new)
        metrics.MODEL_VERSION.set(new.version)
        return new

    def _read(self, tx: Transaction, old: RankingSnapshot | None) -> RankingSnapshot:
        """Read only what has changed since `old`."""
        now = state.read(tx)
        if old and old.state.database_epoch != now.database_epoch:
            old = None
        retry = old and not old.is_active(now) and time.monotonic() > self._retry_at
        if old and old.state == now and not retry:
            return old
        if old and old.state.active_version == now.active_version and not retry:
            version, model = old.version, old.model
        else:
            version, model = self._sound_model(tx, now, old)
        if old and old.state.trend_changed == now.trend_changed:
            counted = old.trend
        else:
            counted = Trend.from_bytes(data) if (data := trend.load(tx)) else None
        if old and old.state.catalog_changed == now.catalog_changed:
            unavailable = old.unavailable
        else:
            unavailable = (
                items.unavailable(tx, old.unavailable, old.state.catalog_changed) if old else items.unavailable(tx)
            )
        catalog = load_catalog(tx, now, [*self._slots, *now.pushed_rules], (old.state, old.catalog) if old else None)
        return RankingSnapshot(now, version, model, counted, unavailable, catalog)

    def _sound_model(self, tx: Transaction, now: State, old: RankingSnapshot | None) -> tuple[int, Model | None]:
        """The active model; if it is damaged, the one in use, or else the newest sound one before it."""
        if now.active_version is None:
            return 0, None
        earlier = [v.version for v in models.versions(tx) if v.outcome == "live" and v.version < now.active_version]
        for version in [now.active_version, *earlier]:
            try:
                model = load_model(tx, version)
            except models.DamagedModelError as error:
                logger.error("model_damaged", cause=str(error), remedy="streamrec rollback, or streamrec retrain")
                metrics.DAMAGED_MODELS.inc()
                self._retry_at = time.monotonic() + _DAMAGED_RETRY_SECONDS
                if old and old.model:
                    return old.version, old.model
            else:
                logger.info("model_loaded", version=version)
                return version, model
        return 0, None
