"""Answering for one user now, from the stored vector and the current model."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np

from streamrec.errors import StreamrecError
from streamrec.events.fields.cells import ID_RULE, is_id
from streamrec.history.entry import DISLIKE, NEVER, SECOND, STRENGTH_UNIT, type_codes
from streamrec.history.histories import Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.explain import Explanation, explain
from streamrec.ranking.pipeline import rank
from streamrec.ranking.request import Request, after_clicks, keys_of, rules_for
from streamrec.ranking.rules import Rules
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing import impression_caps
from streamrec.services.writing.histories import recompute_outdated
from streamrec.settings import Settings
from streamrec.store import aliases, items, state, users
from streamrec.store.database import Transaction
from streamrec.store.items import Named
from streamrec.store.state import State
from streamrec.store.users import Users

_CAUSES_SHOWN = 5


@dataclass(frozen=True)
class Because:
    item_id: str
    title: str | None
    contribution: float


@dataclass(frozen=True)
class Reasons:
    signals: dict[str, float]  # each signal's part; they add up to the score
    shares: dict[str, float]
    because: list[Because]  # the past items that add most
    other_items: float  # what the rest of the history adds


@dataclass(frozen=True)
class Pick:
    item_id: str
    score: float
    title: str | None
    reasons: Reasons | None = None


@dataclass(frozen=True)
class Recommendations:
    """A list as on the topic, with titles. `revision` is that of the user's last record there, or 0."""

    user_id: str
    slot: str
    revision: int
    event_count: int
    model_version: int | None
    source: str
    generated_at: datetime
    items: list[Pick]
    experiment: str | None = None
    variant: str | None = None


@dataclass(frozen=True)
class PastItem:
    item_id: str
    title: str | None
    strength: float  # the sum over its events
    last_seen: datetime
    first_seen: datetime
    events: int
    types: list[str]
    disliked: bool
    last_liked: datetime | None
    last_disliked: datetime | None


def check_id(kind: str, text: str) -> None:
    """Raise StreamrecError unless `text` could be an id. `kind` names it in the message, as in "a user"."""
    if not is_id(text):
        raise StreamrecError(f"{kind} id is {ID_RULE}")


class Inputs(NamedTuple):
    """What one list is ranked from, besides the model and the trend."""

    history: Histories
    rules: Rules
    context: Context
    revision: int
    event_count: int
    user_id: str | None  # the account, where a device was asked for
    variant: tuple[str, str] | tuple[()]  # the names of the experiment and of the user's variant


def read_inputs(
    tx: Transaction, settings: Settings, snapshot: RankingSnapshot, user_id: str | None, request: Request
) -> Inputs:
    history, revision, count = Histories.empty(1), 0, 0
    if user_id is not None:
        check_id("a user", user_id)
        if len(row := _read_user(tx, user_id, snapshot.state)):
            history, revision, count = row.history, int(row.revision[0]), int(row.event_count[0])
            [user_id] = row.id
        else:  # an account has no row before its first event
            user_id = aliases.account_of(tx, user_id)
    keys = items.keys_of(tx, request.item_ids)
    history = after_clicks(history, keys_of(request.items, keys), snapshot.ranked_at)
    rules, context = rules_for(request, keys, snapshot.known(settings))
    if user_id is None:
        return Inputs(history, rules, context, revision, count, user_id, ())
    experiment = settings.experiment(rules.slot.name)
    names: tuple[str, str] | tuple[()] = ()
    if experiment:
        [variant] = experiment.assign([user_id])
        slot = experiment.rules[variant].narrowed(request.where, request.limit, request.only is not None)
        rules, names = rules.for_slot(slot), (experiment.name, experiment.variants[variant])
    shown = impression_caps.unanswered(tx, [user_id], history, rules.slot.max_impressions)
    return Inputs(history, rules, context._replace(shown=shown), revision, count, user_id, names)


def recommend(
    deployment: Deployment,
    snapshot: RankingSnapshot,
    user_id: str | None,
    reasons: bool = False,
    request: Request = Request(),  # noqa: B008 (immutable)
) -> Recommendations:
    """Rank one user's list now. An unknown user, or None, has no history. Raises as `rules_for` does."""
    ranked_with = snapshot.model, snapshot.trend
    with deployment.database.transaction() as tx:
        inputs = read_inputs(tx, deployment.settings, snapshot, user_id, request)
        history, rules, context, revision, count, user_id, variant = inputs
        lists = rank(history, *ranked_with, rules, context, partial(items.undescribed, tx))
        keys = lists.items[0, : lists.lengths[0]].tolist()
        why = explain(lists, history, *ranked_with, rules, context) if reasons else []
        named = items.by_key(tx, {*keys, *(cause.item for each in why for cause in each.because[:_CAUSES_SHOWN])})
    picks = [
        Pick(
            named[key].id, short_score(lists.scores[0, at]), named[key].title, _reasons(why[at], named) if why else None
        )
        for at, key in enumerate(keys)
    ]
    origin = snapshot.version or None, "personal" if lists.personal[0] else "trending", datetime.now(UTC)
    return Recommendations(user_id or "", rules.slot.name, revision, count, *origin, picks, *variant)


def history(deployment: Deployment, user_id: str, count: int) -> list[PastItem]:
    """The items that the user last had, newest first."""
    check_id("a user", user_id)
    with deployment.database.transaction() as tx:
        now = state.read(tx)
        return past_items(tx, _read_user(tx, user_id, now).history.entries, now.event_types, count)


def past_items(tx: Transaction, entries: np.ndarray, event_types: list[str], most: int | None = None) -> list[PastItem]:
    """The entries of one history, newest first."""
    latest = entries[np.argsort(-entries["last_seen"], kind="stable")[:most]]
    named = items.by_key(tx, latest["item"])
    return [_past_item(entry, named[entry["item"]], event_types) for entry in latest]


def _read_user(tx: Transaction, user_id: str, known: State) -> Users:
    """Their account's row, if any. A history that awaits a rebuild or an upgrade is recomputed, but not saved."""
    row = users.read_account(tx, user_id, (*users.HISTORY, "revision"))
    if (row.weights_version != known.weights_version).any():
        recompute_outdated(tx, row, state.read(tx))
    return row


def _past_item(entry: np.void, item: Named, event_types: list[str]) -> PastItem:
    def moment(field: str) -> datetime | None:
        return None if entry[field] == NEVER else datetime.fromtimestamp(entry[field] / SECOND, UTC)

    return PastItem(
        item.id,
        item.title,
        strength=int(entry["strength"]) / STRENGTH_UNIT,
        last_seen=datetime.fromtimestamp(entry["last_seen"] / SECOND, UTC),
        first_seen=datetime.fromtimestamp(int(entry["first_seen"]), UTC),
        events=int(entry["count"]),
        types=[
            kind
            for kind, code in zip(event_types, type_codes(event_types).tolist(), strict=True)
            if entry["types"] >> code & 1
        ],
        disliked=bool(entry["opinion"] == DISLIKE),
        last_liked=moment("last_liked"),
        last_disliked=moment("last_disliked"),
    )


def short_score(score: np.float32) -> float:
    """Without the digits that widening to a double would invent."""
    return float(str(score))


def _reasons(why: Explanation, named: dict[int, Named]) -> Reasons:
    shown, rest = why.because[:_CAUSES_SHOWN], why.because[_CAUSES_SHOWN:]
    because = [Because(named[cause.item].id, named[cause.item].title, cause.contribution) for cause in shown]
    return Reasons(why.signals, why.shares, because, sum(cause.contribution for cause in rest))
