"""Which items a user may be offered. This module alone decides it."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamrec.arrays.jit import kernel, read_only
from streamrec.arrays.ragged import Ragged
from streamrec.history.entry import HIDE, RECENT_TYPES, SECOND
from streamrec.history.histories import Events, Histories
from streamrec.ranking.rules import Rules, by_key
from streamrec.signals.als.factors import ALL_AVAILABLE
from streamrec.signals.protocol import Candidates, Proposals

_NO_LIMIT = 2**31 - 1
VOTES_ONLY = -1  # as `Proposals.most`: they add no candidate, and only vote for those that are there
SHOWN = np.dtype([("item", "i4"), ("count", "i4")])  # a user's impressions of an item since their last event on it


class Context(NamedTuple):
    """What eligibility depends on, besides the slot and the user."""

    unavailable: NDArray[np.bool_] = ALL_AVAILABLE  # by item key; keys past its end are available
    now: int | NDArray[np.int64] = 0  # µs, for all users or for each
    exclude: Ragged | None = None  # for each user, the keys that their request leaves out
    only: NDArray[np.int32] | None = None  # the keys that all their requests ask to have ranked
    shown: Ragged | None = None  # a row of SHOWN for each user, where a slot has `max_impressions`

    def take(self, rows: NDArray[np.intp]) -> Context:
        """For the users at these positions."""
        now = self.now[rows] if isinstance(self.now, np.ndarray) else self.now
        return self._replace(
            now=now, exclude=self.exclude and self.exclude.take(rows), shown=self.shown and self.shown.take(rows)
        )


class Eligibility(NamedTuple):
    """A user may be offered any item that is in their row of `only`, not in that of `excluded`, and not `blocked`."""

    excluded: Histories
    blocked: NDArray[np.bool_]  # by item key; keys past its end are not
    only: Ragged | None = None  # None allows all

    @classmethod
    def of(cls, histories: Histories, rules: Rules, context: Context, keys: int = 0) -> Self:
        """`keys` is one more than the highest that a signal may propose."""
        slot, excluded, only = rules.slot, histories, None
        if slot.allow_repeats or slot.consumed_by:
            excluded = histories.where(reduce(np.logical_or, _refusals(histories, rules, context).values()))
            if slot.allow_repeats == "only":
                only = _keys(histories).where(_had(histories.entries, rules))
        for more in filter(None, (_shown_too_often(rules, context), context.exclude)):
            excluded = _with_items(excluded, more)
        if context.only is not None:
            users = len(histories)
            only = Ragged(np.arange(users + 1) * len(context.only), np.tile(context.only, users))
        if only is not None:
            keys = max(keys, int(only.entries.max(initial=-1)) + 1)
        return cls(excluded, read_only(_blocked(rules, context, keys), np.bool_), only)

    def take(self, rows: NDArray[np.intp]) -> Eligibility:
        return Eligibility(self.excluded.take(rows), self.blocked, self.only and self.only.take(rows))

    def between(self, start: int, stop: int) -> Eligibility:
        return Eligibility(
            self.excluded.between(start, stop), self.blocked, self.only and self.only.between(start, stop)
        )

    def without(self, histories: Histories, marked: NDArray[np.bool_]) -> Eligibility:
        """Also excluding these entries of the histories that it was made from."""
        return self._replace(excluded=_with_items(self.excluded, _keys(histories).where(marked)))

    def gather(self, proposals: Sequence[Proposals], keys: int = _NO_LIMIT, most: int = _NO_LIMIT) -> Candidates:
        """Each user's first `most` distinct eligible proposals with keys under `keys`, in the order proposed.

        With `only`, the candidates are all of that row that are eligible. `votes` is (proposals, candidates).
        """
        if self.only is not None:
            allowed = Proposals.of_rows(self.only)
            voters = [each._replace(most=VOTES_ONLY if len(each.votes) else 0) for each in proposals]
            found = self._replace(only=None).gather([allowed, *voters], most=most)
            return found._replace(votes=found.votes[1:])
        offsets = np.cumsum([0, *(len(each.items) for each in proposals)])
        items, votes = np.concatenate([each.items for each in proposals], dtype="i4"), np.zeros(offsets[-1], "f4")
        for each, offset in zip(proposals, offsets, strict=False):
            votes[offset : offset + len(each.votes)] = each.votes
        spans = np.array([each[:2] for each in proposals], np.int64) + offsets[:-1, None, None]
        limits = np.array([each.most for each in proposals], np.int64)
        room = np.minimum(spans[:, 1] - spans[:, 0], limits.clip(0)[:, None]).sum()
        rows = *self.excluded.arrays, self.blocked
        places = np.zeros(min(keys, items.max(initial=-1) + 1), np.int32)
        return Candidates(*_gather(*rows, spans, limits, most, items, votes, places, room))

    def allows(self, lists: Ragged) -> NDArray[np.bool_]:
        """For each user, whether their row of item keys holds only distinct items that they may be offered."""
        listed = Proposals.of_rows(lists)._replace(votes=np.ones(len(lists.entries), np.float32))
        found = self.gather([listed])
        return np.diff(np.searchsorted(np.flatnonzero(found.votes[0]), found.starts)) == lists.lengths


def objections(item: int, history: Histories, rules: Rules, context: Context) -> list[str]:
    """The names of all that makes an item ineligible for one user. `Rules.failed_tests` has the detail of `where`."""
    key, its_entry = np.array([item], np.int32), history.entries["item"] == item
    only, shown = Eligibility.of(history, rules, context).only, _shown_too_often(rules, context)
    found = {
        "unavailable": context.unavailable[item : item + 1].any(),
        "where": rules.qualifies is not None and not by_key(rules.qualifies, key)[0],
        "excluded": context.exclude is not None and item in context.exclude.entries,
        **{name: refused[its_entry].any() for name, refused in _refusals(history, rules, context).items()},
        "max_impressions": shown is not None and item in shown.entries,
        "not_had" if context.only is None else "not_asked_for": only is not None and item not in only.entries,
    }
    return [name for name, holds in found.items() if holds]


def _had(entries: NDArray[np.void], rules: Rules) -> NDArray[np.bool_]:
    return (entries["types"] & rules.consumed_types) != 0 if rules.slot.consumed_by else np.ones(len(entries), bool)


def _refusals(histories: Histories, rules: Rules, context: Context) -> dict[str, NDArray[np.bool_]]:
    """By the name of each rule, the entries whose items it leaves out."""
    slot, entries = rules.slot, histories.entries
    refused = {"hidden": entries["types"] >> HIDE != 0, "disliked": entries["opinion"] < 0}
    if not slot.allow_repeats:
        refused["had"] = _had(entries, rules)
    elif slot.cooldown_seconds:
        now = np.repeat(np.broadcast_to(context.now, len(histories)), histories.lengths)
        refused["cooldown"] = _had(entries, rules) & (_last_had(entries, rules) > now - slot.cooldown_seconds * SECOND)
    return refused


def _shown_too_often(rules: Rules, context: Context) -> Ragged | None:
    if context.shown is None or not rules.slot.max_impressions:
        return None
    return _keys(context.shown).where(context.shown.entries["count"] >= rules.slot.max_impressions)


def _keys(rows: Ragged) -> Ragged:
    return Ragged(rows.starts, rows.entries["item"])


def _with_items(excluded: Histories, more: Ragged) -> Histories:
    """With an entry for each key in each row of `more`."""
    users = np.repeat(np.arange(len(more), dtype=np.int32), more.lengths)
    zeros = np.zeros(len(users), np.int64)
    return excluded.merge(Events.untyped(users, np.array(more.entries), zeros, zeros))


def _blocked(rules: Rules, context: Context, keys: int) -> NDArray[np.bool_]:
    unavailable, qualifies = context.unavailable, rules.qualifies
    if qualifies is None:
        return unavailable
    blocked = np.empty(max(keys, len(unavailable), rules.catalog.size + 1), np.bool_)
    blocked[: len(qualifies)], blocked[len(qualifies) :] = ~qualifies, ~qualifies[-1]
    blocked[: len(unavailable)] |= unavailable
    return blocked


def _last_had(entries: NDArray[np.void], rules: Rules) -> NDArray[np.int64]:
    """In µs. A type that is not among an entry's most recent ones is taken to be as recent as the last of those."""
    if not rules.slot.consumed_by:
        return entries["last_seen"]
    times = entries["recent_times"].astype(np.int64)
    counts = rules.consumed_types >> entries["recent_types"].astype(np.int64) & 1
    return np.maximum((times * counts).max(axis=1, initial=0), times[:, RECENT_TYPES - 1]) * SECOND


@kernel
def _gather(
    excluded_starts: NDArray,
    excluded: NDArray,
    blocked: NDArray,
    spans: NDArray,
    limits: NDArray,
    most: int,
    proposed: NDArray,
    votes: NDArray,
    places: NDArray,
    room: int,
) -> tuple[NDArray, NDArray, NDArray]:
    starts, items = np.zeros(len(excluded_starts), np.int64), np.empty(room, np.int32)
    sums, filled = np.zeros((len(spans), room), np.float32), 0
    # places[item] is 1 + its place in `items`, or -1 - user where excluded, so it needs no clearing between users.
    for user in range(len(starts) - 1):
        first, is_excluded = filled, -1 - user
        for entry in excluded[excluded_starts[user] : excluded_starts[user + 1]]:
            if entry["item"] < len(places):
                places[entry["item"]] = is_excluded
        for source in range(len(spans)):
            full = min(filled + limits[source], first + most)
            for at in range(np.uint64(spans[source, 0, user]), np.uint64(spans[source, 1, user])):
                item = np.uint32(proposed[at])  # padding becomes too large a key
                if item >= len(places):
                    continue
                if places[item] > first:
                    sums[source, np.uint32(places[item] - 1)] += votes[at]
                elif limits[source] == VOTES_ONLY:
                    continue
                elif filled == full:
                    break
                elif places[item] != is_excluded and not (item < len(blocked) and blocked[item]):
                    items[np.uint64(filled)], sums[source, np.uint64(filled)] = item, votes[at]
                    places[item] = filled = filled + 1
        starts[user + 1] = filled
    return starts, items[:filled], sums[:, :filled]
