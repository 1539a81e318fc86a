"""Training and ranking in a notebook, with no servers, through the code that the services run."""

import time
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self, TypedDict, Unpack
from uuid import UUID

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamrec.catalog.table import ItemTable
from streamrec.errors import NotFoundError, StreamrecError
from streamrec.events.fields.cells import id_text
from streamrec.events.files.frames import Data, as_file
from streamrec.events.files.tally import Tally
from streamrec.events.links import Links
from streamrec.events.terms import Rejection
from streamrec.history.histories import Events, Histories
from streamrec.history.observations import observe
from streamrec.progress import Progress, no_progress
from streamrec.ranking import relations
from streamrec.ranking.eligibility import Context
from streamrec.ranking.explain import explain
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import rank
from streamrec.ranking.related import related
from streamrec.ranking.request import Known, Request, after_clicks, rules_for
from streamrec.ranking.rules import Rules
from streamrec.settings import Settings, load_settings
from streamrec.settings.slots import MOST_ITEMS
from streamrec.signals.registry import TrendCounts
from streamrec.signals.snapshot import Trend
from streamrec.signals.trend.counts import wall_clock
from streamrec.training.log import Log, read_item_rows, read_log
from streamrec.training.release import build_candidate

__all__ = ["LostRowsWarning", "NotFoundError", "Recommender", "Settings", "StreamrecError", "load_settings"]

Id = str | int | float | UUID

_PICKS = pl.Schema({"item_id": pl.String(), "title": pl.String(), "score": pl.Float32()})
_SIGNALS = pl.List(pl.Struct({"signal": pl.String(), "contribution": pl.Float64()}))
_BECAUSE = pl.List(pl.Struct({"item_id": pl.String(), "contribution": pl.Float64()}))


class Arguments(TypedDict, total=False):
    """What may be asked of a list, as over HTTP. `count` is another name for `limit`."""

    slot: str | None
    items: Iterable[Id] | None
    where: dict[str, Any] | None
    exclude: Iterable[Id] | None
    only: Iterable[Id] | None
    limit: int | None
    count: int | None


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
        self._links = Links(settings.events.max_devices_per_user)
        self._items = ItemTable([pin.item_id for slot in settings.all_slots for pin in slot.pin])

    @classmethod
    def train(
        cls,
        events: Data,
        *,
        items: Data | None = None,
        source: str | None = None,
        item_source: str | None = None,
        settings: Settings | None = None,
        force: bool = False,
        progress: Progress = no_progress,
    ) -> Self:
        """Tune and fit on a file or frame. The sources name tables of `settings`; `force` waives the release check."""
        recommender = cls(settings or Settings.model_validate({}))
        frames = [] if items is None else recommender._read_items(items, item_source)
        recommender._append(recommender._read(events, source))
        recommender._update_items(frames)
        recommender._fit(None, force, progress)
        return recommender

    def retrain(self, *, force: bool = False, progress: Progress = no_progress) -> None:
        """Fit again on every event so far. If that fails or is refused, the model stays as it was."""
        self._fit(self._model, force, progress)

    def add(self, events: Data, *, source: str | None = None) -> int:
        """Count more events at once, in histories and the trend, as a worker does. Returns how many were new."""
        log = self._read(events, source)
        self._merge_devices()
        before, new = self._append(log)
        self._counts.add(observe(before, new.take(~self._bots[new.user])))
        vars(self).pop("_trend", None)
        return len(new.user)

    def update_items(self, items: Data, *, source: str | None = None) -> None:
        """Change the catalogue, as `streamrec import` does with a file of items."""
        self._update_items(self._read_items(items, source))

    def recommend(
        self, user: Id | None = None, *, history: Iterable[Id] | None = None, **request: Unpack[Arguments]
    ) -> pl.DataFrame:
        """The list for a user, or for someone who clicked `history`, oldest first. A stranger gets trending items."""
        lists = rank(*self._inputs(user, history, request))
        picks = self._picks(lists.items[0, : lists.lengths[0]], lists.scores[0, : lists.lengths[0]])
        return picks.with_columns(source=pl.repeat("personal" if lists.personal[0] else "trending", len(picks)))

    def explain(
        self, user: Id | None = None, *, history: Iterable[Id] | None = None, **request: Unpack[Arguments]
    ) -> pl.DataFrame:
        """The same list, with each signal's part of each score, and the past items behind it, the greatest first."""
        inputs = self._inputs(user, history, request)
        found = explain(rank(*inputs), *inputs)
        signals = [[{"signal": name, "contribution": part} for name, part in why.signals.items()] for why in found]
        because = [
            [{"item_id": self._items.ids[cause.item], "contribution": cause.contribution} for cause in why.because]
            for why in found
        ]
        return self._picks([why.item for why in found], [why.score for why in found]).with_columns(
            pl.Series("signals", signals, _SIGNALS), pl.Series("because", because, _BECAUSE)
        )

    def similar(self, item: Id, **request: Unpack[Arguments]) -> pl.DataFrame:
        """Alternatives to an item, by its attributes or title and by who likes it."""
        return self._related(relations.similar, item, request)

    def together(self, item: Id, **request: Unpack[Arguments]) -> pl.DataFrame:
        """What is had in the same visit or basket as an item, beyond what popularity explains."""
        return self._related(relations.together, item, request)

    def _related(self, relation: relations.Relation, item: Id, arguments: Arguments) -> pl.DataFrame:
        key, known = self._key(item), self._known()
        rules = rules_for([_request(arguments).about(self._items.ids[key])], self._items.keys, known)
        lists = related(relation(key, self._model, known.catalog), self._model, self._trend, *rules)
        return self._picks(lists.items[0, : lists.lengths[0]], lists.scores[0, : lists.lengths[0]])

    def _read(self, events: Data, source: str | None) -> Log:
        tally, links = Tally(None), self._links.copy()
        with as_file(events) as path:
            log = read_log(path, self.settings.source(source), self.settings.events, tally, links)
        self._account_for(tally)
        self._links = links
        return log

    def _read_items(self, items: Data, source: str | None) -> list[pl.DataFrame]:
        with as_file(items) as path:
            frames = read_item_rows(path, self.settings.item_source(source), self.settings.events, tally := Tally(None))
        self._account_for(tally)
        return frames

    def _update_items(self, frames: list[pl.DataFrame]) -> None:
        if refused := self._items.update(frames, wall_clock()):
            row, reason = refused[0]
            first = f"item {pl.concat(frames)['item_id'][row]}: {reason}"
            warnings.warn(f"{len(refused):,} rows of items were rejected ({first})", LostRowsWarning, stacklevel=3)

    def _account_for(self, tally: Tally) -> None:
        """Raises StreamrecError if most rows were lost, and warns the public method's caller if any were."""
        self.outcomes, self.rejected = +tally.outcomes, tally.first_rejections
        tally.require_mostly_usable()
        if losses := tally.losses():
            warnings.warn(losses, LostRowsWarning, stacklevel=4)
        for warning in tally.warnings:
            warnings.warn(warning, stacklevel=4)

    def _append(self, log: Log) -> tuple[Histories, Events]:
        """Merge a log in. Returns the histories from before, and the events that were new."""
        user, item, strength, times, kind = log.events
        if not log.timed:  # a microsecond apart, after all others
            latest = self._events.time.max() if len(self._events.time) else time.time_ns() // 1000 - len(times)
            times = latest + 1 + np.arange(len(times))
        users, items = _number(log.user_ids, self._user_rows), self._items.give_keys(log.item_ids, wall_clock())
        given = Events(users[user], items[item], strength, times, kind)
        is_new = _not_among(given, log.identity, self._events, self._identities)
        new, self._identities = given.take(is_new), np.concatenate([self._identities, log.identity[is_new]])
        self._events = Events(*(np.concatenate([held, new[column]]) for column, held in enumerate(self._events)))

        newcomers = 0, len(self._user_rows) - len(self._histories)
        before = Histories.from_lengths(np.pad(self._histories.lengths, newcomers), self._histories.entries)
        merged = before.merge(new)
        self._bots = np.pad(self._bots, newcomers) | (merged.lengths > self.settings.events.max_items_per_user)
        self._histories = merged.dislikes_only(self._bots)
        return before, new

    def _merge_devices(self) -> None:
        """Give the events of ids that have become devices to their accounts, and count everything again."""
        accounts, rows = self._links.accounts, dict[str, int]()
        if accounts.keys().isdisjoint(self._user_rows.keys()):
            return
        owners = _number([accounts.get(user, user) for user in self._user_rows], rows)
        events = self._events._replace(user=owners[self._events.user])
        keys = pl.DataFrame({"user": events.user, "item": events.item, "identity": self._identities})
        first = keys.to_struct().is_first_distinct().to_numpy()
        self._user_rows, self._events, self._identities = rows, events.take(first), self._identities[first]
        merged = Histories.of(self._events, len(rows))
        self._bots = merged.lengths > self.settings.events.max_items_per_user
        self._histories = merged.dislikes_only(self._bots)
        self._counts = self._counted_for(self._model)

    def _counted_for(self, model: Model) -> TrendCounts:
        counts = TrendCounts(model.half_lives)
        counts.add(observe(Histories.empty(len(self._histories)), self._events.take(~self._bots[self._events.user])))
        return counts

    def _fit(self, previous: Model | None, force: bool, progress: Progress) -> None:
        events, users = self._events.take(~self._bots[self._events.user]), len(self._histories)
        candidate = build_candidate(events, users, previous, self.settings, self._items.catalog, progress)
        if candidate.refusal and not force:
            raise StreamrecError(f"the model did not pass its check: {candidate.refusal}; force=True overrides")
        self._model, self._counts, self.report = candidate.model, self._counted_for(candidate.model), candidate.report
        vars(self).pop("_trend", None)

    def _inputs(
        self, user: Id | None, history: Iterable[Id] | None, arguments: Arguments
    ) -> tuple[Histories, Model, Trend, Rules, Context]:
        request, keys = _request(arguments), self._items.keys
        found = after_clicks(self._history(user, history), [request.items], keys, self._trend.as_of)
        return found, self._model, self._trend, *rules_for([request], keys, self._known())

    def _known(self) -> Known:
        types, now = list(self.settings.events.counted_weights), wall_clock()
        return Known(self.settings, self._items.catalog, self._items.unavailable(now), types, now)

    def _history(self, user: Id | None, history: Iterable[Id] | None) -> Histories:
        if history is None:
            user_id = id_text(user, "the user id") or ""
            row = self._user_rows.get(self._links.accounts.get(user_id, user_id))
            return Histories.empty(1) if row is None else self._histories.take(np.array([row]))
        if user is not None or isinstance(history, str):
            raise StreamrecError("give either a user, or a history that is a list of item ids")
        ids = [self._items.ids[self._key(item)] for item in history]
        return after_clicks(Histories.empty(1), [ids], self._items.keys, self._trend.as_of)

    def _key(self, item: Id) -> int:
        if (key := self._items.keys.get(id_text(item, "the item id") or "")) is None:
            raise NotFoundError(f"no event names the item {item}")
        return key

    def _picks(self, keys: Iterable[int], scores: Iterable[float]) -> pl.DataFrame:
        ids = [self._items.ids[key] for key in keys]
        titles = [self._items.item(item_id).title for item_id in ids]
        return pl.DataFrame({"item_id": ids, "title": titles, "score": list(map(float, scores))}, _PICKS)

    @cached_property
    def _trend(self) -> Trend:
        return self._counts.snapshot()


def _request(arguments: Arguments) -> Request:
    given: dict[str, Any] = dict(arguments)
    if (count := given.pop("count", None)) is not None:
        if count not in range(1, MOST_ITEMS + 1) or given.get("limit") is not None:
            raise StreamrecError(f"count must be from 1 to {MOST_ITEMS}, and is another name for limit")
        given["limit"] = int(count)
    return Request.of(**given)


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
