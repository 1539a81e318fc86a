"""Ranking users' lists on request, from their stored histories and the current model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

from streamrec.arrays.ragged import Ragged
from streamrec.catalog.catalog import Catalog
from streamrec.ranking.explain import Explanation, explain
from streamrec.ranking.pipeline import Lists, rank
from streamrec.ranking.request import Request
from streamrec.services.queries.inputs import Inputs, check_id, read_inputs
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing.records import rounded_scores
from streamrec.store import items
from streamrec.store.database import Transaction
from streamrec.store.items import Named

_CAUSES_SHOWN = 5
_MOST_NAMES = 200_000
_NAMES = WeakKeyDictionary[Catalog, dict[int, Named]]()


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


@dataclass(slots=True)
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


def recommend(
    deployment: Deployment,
    snapshot: RankingSnapshot,
    user_id: str | None,
    reasons: bool = False,
    request: Request = Request(),  # noqa: B008 (immutable)
) -> Recommendations:
    """Rank one user's list now. An unknown user, or None, has no history. Raises as `rules_for` does."""
    if user_id is not None:
        check_id("a user", user_id)
    with deployment.database.transaction() as tx:
        [inputs] = read_inputs(tx, deployment.settings, snapshot, [user_id or ""], [request])
        lists, [answer] = _answer(tx, snapshot, inputs)
        if not reasons:
            return answer
        why = explain(lists, inputs.histories, snapshot.model, snapshot.trend, inputs.rules, inputs.context)
        named = items.by_key(tx, {cause.item for each in why for cause in each.because[:_CAUSES_SHOWN]})
    picks = [replace(pick, reasons=_reasons(each, named)) for pick, each in zip(answer.items, why, strict=True)]
    return replace(answer, items=picks)


def recommend_each(
    deployment: Deployment, snapshot: RankingSnapshot, user_ids: list[str], requests: Sequence[Request]
) -> list[Recommendations]:
    """As `recommend` for each valid or empty id and its request, at little more than the cost of one.

    The requests are all of one `kind`.
    """
    answers: dict[int, Recommendations] = {}
    with deployment.database.transaction() as tx:
        for inputs in read_inputs(tx, deployment.settings, snapshot, user_ids, requests):
            answers.update(zip(inputs.places, _answer(tx, snapshot, inputs)[1], strict=True))
    return [answers[place] for place in range(len(requests))]


def _answer(tx: Transaction, snapshot: RankingSnapshot, inputs: Inputs) -> tuple[Lists, list[Recommendations]]:
    histories, rules, context, accounts, _, variant = inputs
    lists = rank(histories, snapshot.model, snapshot.trend, rules, context, partial(items.undescribed, tx))
    version, now, slot = snapshot.version or None, datetime.now(UTC), rules.slot.name
    sources = ["personal" if personal else "trending" for personal in lists.personal]
    listed = picks_of(tx, snapshot, lists)
    return lists, [
        Recommendations(user_id, slot, revision, count, version, source, now, picks, *variant)
        for (user_id, revision, count), source, picks in zip(accounts, sources, listed, strict=True)
    ]


def picks_of(tx: Transaction, snapshot: RankingSnapshot, lists: Lists) -> list[list[Pick]]:
    """Each list, with its items' ids and titles, which are remembered until the catalogue changes."""
    filled = lists.items >= 0
    keys, listed = lists.items[filled].tolist(), Ragged.from_lengths(lists.lengths, lists.scores[filled])
    known = _NAMES.setdefault(snapshot.catalog, {})
    if len(known) > _MOST_NAMES:  # replaced and not cleared, since other threads may be reading it
        known = _NAMES[snapshot.catalog] = {}
    if missing := {key for key in keys if key not in known}:
        known.update(items.by_key(tx, missing))
    named, scores = map(known.__getitem__, keys), rounded_scores(listed)
    picks = iter([Pick(item.id, score, item.title) for item, score in zip(named, scores, strict=True)])
    return [list(islice(picks, length)) for length in lists.lengths]


def _reasons(why: Explanation, named: dict[int, Named]) -> Reasons:
    shown, rest = why.because[:_CAUSES_SHOWN], why.because[_CAUSES_SHOWN:]
    because = [Because(named[cause.item].id, named[cause.item].title, cause.contribution) for cause in shown]
    return Reasons(why.signals, why.shares, because, sum(cause.contribution for cause in rest))
