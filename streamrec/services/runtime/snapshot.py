"""The model, trend and catalogue that lists are ranked with, loaded in the background and swapped as one."""

import threading
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamrec.errors import OutageError, StreamrecError
from streamrec.formats import NewerFormatError
from streamrec.history.histories import Histories
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import Lists, rank
from streamrec.services.runtime import metrics
from streamrec.services.runtime.logs import logger
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.snapshot import Trend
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

    @property
    def basis(self) -> int:
        return max(self.state.trend_changed, self.state.catalog_changed)

    @property
    def ranked_at(self) -> int:
        return self.trend.as_of if self.trend else 0

    def is_active(self, current: State) -> bool:
        """Whether its model is the one that `current` says is active."""
        return self.version == (current.active_version or 0)

    def rank(self, histories: Histories, settings: RankingSettings) -> Lists:
        return rank(histories, self.model, self.trend, settings, self.unavailable)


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

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="loader", daemon=True)
        self._retry_at = 0.0
        self._current = self._load(None)
        self._failure: Exception | None = None

    @property
    def current(self) -> RankingSnapshot:
        if self._failure:
            raise self._failure
        return self._current

    def __enter__(self) -> "SnapshotLoader":
        self._thread.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stop.set()
        self._thread.join(5)

    def _follow(self) -> None:
        while not self._stop.wait(_POLL_SECONDS):
            try:
                self._current = self._load(self._current)
            except OutageError:
                continue  # whoever uses the bundle meets the same outage, and reports it
            except Exception as error:
                self._failure = error
                return

    def _load(self, old: RankingSnapshot | None) -> RankingSnapshot:
        with self._database.long_transaction(snapshot=True) as tx:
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
            same_catalog = old and old.state.catalog_changed == now.catalog_changed
            unavailable = old.unavailable if old and same_catalog else items.unavailable(tx)
        metrics.MODEL_VERSION.set(version)
        return RankingSnapshot(now, version, model, counted, unavailable)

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
