"""Training and ranking in a notebook, with no servers, through the code that the services run."""

import time
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self
from uuid import UUID

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.errors import NotFoundError, StreamrecError
from streamrec.events.batch import Rejection
from streamrec.events.fields.cells import id_text
from streamrec.events.files.frames import Data, as_file
from streamrec.events.files.reader import read_items
from streamrec.events.files.tally import VALID, Tally
from streamrec.history.entry import STRENGTH_UNIT
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import observe
from streamrec.progress import Progress, no_progress
from streamrec.ranking.explain import explain
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import rank
from streamrec.settings import Settings, load_settings
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import Trend
from streamrec.training.log import Log, read_log
from streamrec.training.release import build_candidate

__all__ = ["LostRowsWarning", "NotFoundError", "Recommender", "Settings", "StreamrecError", "load_settings"]

Id = str | int | float | UUID

_PICKS = pl.Schema({"item_id": pl.String(), "title": pl.String(), "score": pl.Float32()})
_SIGNALS = pl.List(pl.Struct({"signal": pl.String(), "contribution": pl.Float64()}))
_BECAUSE = pl.List(pl.Struct({"item_id": pl.String(), "contribution": pl.Float64()}))
_MOST_ITEMS = 500


class LostRowsWarning(UserWarning):
    """Some rows of an input, though not most, were invalid or had no user, no item or a type without a weight."""


class Recommender:
    """A log, its users' histories, a model and a trend, in memory. Made by `train`. For one thread at a time."""

    report: dict[str, Any]
    """The last training's settings, scores and timings, as `streamrec models` shows them."""

    outcomes: Counter[str]
    """What became of the rows of the last input, as `streamrec import --dry-run` counts them."""

    rejected: list[Rejection]
    """The line, or a frame's row from 1, and the cause of the first few invalid rows of the last input."""

    _model: Model
    _counts: TrendCounts

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._events = Events.empty()
        self._identities = np.empty(0, np.int64)  # of `_events`
        self._histories = Histories.empty(0)
        self._bots = np.zeros(0, bool)
        self._user_rows: dict[str, int] = {}
        self._item_keys: dict[str, int] = {}
        self._titles: dict[str, str] = {}
        self._withdrawn: set[str] = set()

    @classmethod
    def train(
        cls,
        events: Data,
        *,
        items: Data | None = None,
        source: str | None = None,
        settings: Settings | None = None,
        force: bool = False,
        progress: Progress = no_progress,
    ) -> Self:
        """Tune and fit on a file or frame. `source` names a table of `settings`; `force` waives the release check."""
        recommender = cls(settings or Settings.model_validate({}))
        if items is not None:
            recommender._set_items(recommender._read_items(items))
        recommender._append(recommender._read(events, source))
        recommender._fit(None, force, progress)
        return recommender

    def retrain(self, *, force: bool = False, progress: Progress = no_progress) -> None:
        """Fit again on every event so far. If that fails or is refused, the model stays as it was."""
        self._fit(self._model, force, progress)

    def add(self, events: Data, *, source: str | None = None) -> int:
        """Count more events at once, in histories and the trend, as a worker does. Returns how many were new."""
        before, new = self._append(self._read(events, source))
        self._counts.add(observe(before, new.take(~self._bots[new.user])))
        self._forget("_trend")
        return len(new.user)

    def update_items(self, items: Data) -> None:
        """Set titles and availability from the columns `item_id`, `title` and `available`."""
        self._set_items(self._read_items(items))

    def recommend(
        self, user: Id | None = None, *, history: Iterable[Id] | None = None, count: int | None = None
    ) -> pl.DataFrame:
        """The list for a user, or for someone who clicked `history`, oldest first. A stranger gets trending items."""
        lists = rank(*self._inputs(user, history, count), self._catalog)
        picks = self._picks(lists.items[0, : lists.lengths[0]], lists.scores[0, : lists.lengths[0]])
        return picks.with_columns(source=pl.repeat("personal" if lists.personal[0] else "trending", len(picks)))

    def explain(
        self, user: Id | None = None, *, history: Iterable[Id] | None = None, count: int | None = None
    ) -> pl.DataFrame:
        """The same list, with each signal's part of each score, and the past items behind it, the greatest first."""
        inputs = self._inputs(user, history, count)
        found = explain(rank(*inputs, self._catalog), *inputs)
        signals = [[{"signal": name, "contribution": part} for name, part in why.signals.items()] for why in found]
        because = [
            [{"item_id": self._item_ids[cause.item], "contribution": cause.contribution} for cause in why.because]
            for why in found
        ]
        return self._picks([why.item for why in found], [why.score for why in found]).with_columns(
            pl.Series("signals", signals, _SIGNALS), pl.Series("because", because, _BECAUSE)
        )

    def similar(self, item: Id, *, count: int | None = None) -> pl.DataFrame:
        """An item's nearest neighbours, scored by the cosine of their factors."""
        key, factors = self._key(item), self._model.factors
        if factors.rows_of(np.array([key]))[0] < 0:
            raise NotFoundError(f"the model does not know {item}: nobody had liked it by the last training")
        return self._picks(*factors.similar(key, self._ranking(count).list_length, self._unavailable))

    def _read(self, events: Data, source: str | None) -> Log:
        with as_file(events) as path:
            log = read_log(path, self.settings.source(source), self.settings.events, tally := Tally(None))
        self._account_for(tally)
        return log

    def _read_items(self, items: Data) -> list[pl.DataFrame]:
        tally = Tally(None)
        with as_file(items) as path:
            frames = [chunk.rows for chunk in tally.follow(read_items(path, self.settings.events))]
        tally.outcomes[VALID] = sum(map(len, frames))
        self._account_for(tally)
        return frames

    def _account_for(self, tally: Tally) -> None:
        """Raises StreamrecError if most rows were lost, and warns the public method's caller if any were."""
        self.outcomes, self.rejected = +tally.outcomes, tally.first_rejections
        tally.require_mostly_usable()
        if losses := tally.losses():
            warnings.warn(losses, LostRowsWarning, stacklevel=4)

    def _set_items(self, frames: list[pl.DataFrame]) -> None:
        for item_id, title, available in (row for frame in frames for row in frame.iter_rows()):
            if title is not None:
                self._titles[item_id] = title
            if available is not None:
                (self._withdrawn.discard if available else self._withdrawn.add)(item_id)
        self._forget("_unavailable")

    def _append(self, log: Log) -> tuple[Histories, Events]:
        """Merge a log in. Returns the histories from before, and the events that were new."""
        user, item, strength, times, kind = log.events
        if not log.timed:  # a microsecond apart, after all others
            latest = self._events.time.max() if len(self._events.time) else time.time_ns() // 1000 - len(times)
            times = latest + 1 + np.arange(len(times))
        users, items = _number(log.user_ids, self._user_rows), _number(log.item_ids, self._item_keys)
        given = Events(users[user], items[item], strength, times, kind)
        is_new = _not_among(given, log.identity, self._events, self._identities)
        new, self._identities = given.take(is_new), np.concatenate([self._identities, log.identity[is_new]])
        self._events = Events(*(np.concatenate([held, new[column]]) for column, held in enumerate(self._events)))

        newcomers = 0, len(self._user_rows) - len(self._histories)
        before = Histories.from_lengths(np.pad(self._histories.lengths, newcomers), self._histories.entries)
        merged = before.merge(new)
        self._bots = np.pad(self._bots, newcomers) | (merged.lengths > self.settings.events.max_items_per_user)
        self._histories = merged.dislikes_only(self._bots)
        self._forget("_item_ids", "_unavailable")
        return before, new

    def _fit(self, previous: Model | None, force: bool, progress: Progress) -> None:
        events, users = self._events.take(~self._bots[self._events.user]), len(self._histories)
        candidate = build_candidate(events, users, previous, self.settings.model, self.settings.ranking, progress)
        if candidate.refusal and not force:
            raise StreamrecError(f"the model did not pass its check: {candidate.refusal}; force=True overrides")
        counts = TrendCounts(candidate.model.half_lives)
        counts.add(observe(Histories.empty(users), events))
        self._model, self._counts, self.report = candidate.model, counts, candidate.report
        self._forget("_trend")

    def _inputs(
        self, user: Id | None, history: Iterable[Id] | None, count: int | None
    ) -> tuple[Histories, Model, Trend, RankingSettings, NDArray[np.bool_]]:
        return self._history(user, history), self._model, self._trend, self._ranking(count), self._unavailable

    def _catalog(self, most: int) -> NDArray[np.int32]:
        return np.flatnonzero(~self._unavailable)[::-1][:most].astype(np.int32)

    def _history(self, user: Id | None, history: Iterable[Id] | None) -> Histories:
        if history is None:
            row = self._user_rows.get(id_text(user, "the user id") or "")
            return Histories.empty(1) if row is None else self._histories.take(np.array([row]))
        if user is not None or isinstance(history, str):
            raise StreamrecError("give either a user, or a history that is a list of item ids")
        keys = np.array([self._key(item) for item in history], np.int32)
        times = self._trend.as_of + np.arange(len(keys))
        return Histories.of(Events.untyped(np.zeros_like(keys), keys, np.full(len(keys), STRENGTH_UNIT), times), 1)

    def _key(self, item: Id) -> int:
        if (key := self._item_keys.get(id_text(item, "the item id") or "")) is None:
            raise NotFoundError(f"no event names the item {item}")
        return key

    def _ranking(self, count: int | None) -> RankingSettings:
        if count is None:
            return self.settings.ranking
        if count not in range(1, _MOST_ITEMS + 1):
            raise StreamrecError(f"count must be from 1 to {_MOST_ITEMS}")
        return self.settings.ranking.model_copy(update={"list_length": int(count)})

    def _picks(self, keys: Iterable[int], scores: Iterable[float]) -> pl.DataFrame:
        ids = [self._item_ids[key] for key in keys]
        titles = [self._titles.get(item_id) for item_id in ids]
        return pl.DataFrame({"item_id": ids, "title": titles, "score": list(map(float, scores))}, _PICKS)

    @cached_property
    def _trend(self) -> Trend:
        return self._counts.snapshot()

    @cached_property
    def _item_ids(self) -> list[str]:
        return list(self._item_keys)

    @cached_property
    def _unavailable(self) -> NDArray[np.bool_]:
        return np.array([item_id in self._withdrawn for item_id in self._item_keys], bool)

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)


def _number(ids: list[str], numbers: dict[str, int]) -> NDArray[np.int32]:
    """Each id's number. A new id takes the next."""
    return np.array([numbers.setdefault(name, len(numbers)) for name in ids], np.int32)


def _not_among(
    given: Events, identities: NDArray[np.int64], held: Events, known: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Which of the given events differ from every held one in user, item or identity, as the log's key tells."""
    shared = np.isin(held.user, given.user)
    ours = pl.DataFrame({"user": given.user, "item": given.item, "identity": identities})
    theirs = pl.DataFrame({"user": held.user[shared], "item": held.item[shared], "identity": known[shared]})
    is_new = np.zeros(len(ours), bool)
    is_new[ours.with_row_index().join(theirs, theirs.columns, "anti")["index"].to_numpy()] = True
    return is_new
