"""Where an item stands in a user's list, or which rules keep it out, in words."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from streamrec.catalog.item import Item
from streamrec.events.fields.paths import normal_name
from streamrec.ranking.eligibility import objections
from streamrec.ranking.omission import FullCap, full_caps, is_held_back
from streamrec.ranking.pipeline import rank
from streamrec.ranking.request import Request
from streamrec.ranking.rules import Rules
from streamrec.services.queries.inputs import check_id, read_inputs
from streamrec.services.queries.items import stored_item, window_end
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.settings.slots import Slot
from streamrec.store import items
from streamrec.store.database import Transaction
from streamrec.store.items import Stored

_MESSAGES = {
    "excluded": "the request excludes it",
    "not_asked_for": "it is not among the request's only",
    "hidden": "the user has hidden it",
    "disliked": "the user dislikes it",
    "had": "the user has had it{by}, and allow_repeats is false",
    "cooldown": "the user had it{by} within the last {cooldown:,.10g} s, which is cooldown_seconds",
    "max_impressions": "it has been shown max_impressions times since the user last responded to it",
    "not_had": 'the user has not had it{by}, and allow_repeats is "only"',
    "just_had": "the user has just had it, so it is offered only if nothing else fits",
    "ranked_too_low": "other items rank higher, or are pinned or reserved, and fill the list of {length}",
}


@dataclass(frozen=True)
class TitledItem:
    item_id: str
    title: str | None


@dataclass(frozen=True)
class Obstacle:
    rule: str
    message: str
    attribute: str | None = None  # of a `where` or a `max_per`
    table: str | None = None  # that holds a `where`: `ranking`, `slots.NAME`, `experiments.NAME` or `request`
    filled_by: list[TitledItem] = field(default_factory=list)  # the listed items that use up a `max_per`


@dataclass(frozen=True)
class Placement:
    user_id: str
    item_id: str
    title: str | None
    slot: str
    position: int | None  # from 1; None if it is not in the list
    kept_out_by: list[Obstacle]


def placement(
    deployment: Deployment, snapshot: RankingSnapshot, user_id: str, item_id: str, request: Request
) -> Placement:
    """For the list that `recommend` would give now. Raises as that does, and NotFoundError for an unknown item."""
    check_id("a user", user_id)
    with deployment.database.transaction() as tx:
        stored, ranked_with = stored_item(tx, item_id), (snapshot.model, snapshot.trend)
        [(history, rules, context, *_)] = read_inputs(tx, deployment.settings, snapshot, [user_id], [request])

        def list_under(rules: Rules) -> NDArray[np.int32]:
            lists = rank(history, *ranked_with, rules, context, partial(items.undescribed, tx))
            return lists.items[0, : lists.lengths[0]]

        key, position, obstacles = stored.key, None, []
        if names := objections(key, history, rules, context):
            obstacles = [each for name in names for each in _obstacles(name, stored, rules, int(context.now))]
        elif key in (listed := list_under(rules)):
            position = listed.tolist().index(key) + 1
        else:
            obstacles = [_cap(tx, cap) for cap in full_caps(key, listed, rules)]
            if not obstacles or key not in list_under(rules.uncapped(key)):
                held_back = is_held_back(key, history, *ranked_with, rules, context)
                obstacles.insert(0, _plain("just_had" if held_back else "ranked_too_low", rules.slot))
    return Placement(user_id, item_id, stored.item.title, rules.slot.name, position, obstacles)


def _obstacles(objection: str, stored: Stored, rules: Rules, now: int) -> list[Obstacle]:
    match objection:
        case "unavailable":
            return [_unavailable(stored.item, now)]
        case "where":
            return list(_failed_tests(stored, rules))
    return [_plain(objection, rules.slot)]


def _plain(rule: str, slot: Slot) -> Obstacle:
    by = f" ({' or '.join(slot.consumed_by)})" if slot.consumed_by else ""
    return Obstacle(rule, _MESSAGES[rule].format(by=by, cooldown=slot.cooldown_seconds, length=slot.list_length))


def _unavailable(item: Item, now: int) -> Obstacle:
    if not item.available:
        return Obstacle("withdrawn", "it is withdrawn")
    if item.is_offered(now):
        return Obstacle("pending", "it has just become available, and lists have yet to follow")
    verb, time = ("opens", item.available_from) if now < item.available_from else ("closed", item.available_until)
    return Obstacle("window", f"its window {verb} at {window_end(time):%Y-%m-%d %H:%M:%S} UTC")


def _failed_tests(stored: Stored, rules: Rules) -> Iterator[Obstacle]:
    slot, values = rules.slot, {normal_name(name): value for name, value in stored.item.attributes.items()}
    for table, where in slot.where_by_table.items():
        for name in rules.failed_tests(stored.key, where):
            value, test = values.get(normal_name(name)), where[name].model_dump(mode="json", exclude_none=True)
            has = f"it has no {name}" if value is None else f"its {name} is {_as_json(value)}"
            asker = "the request" if table == "request" else f"[{table}]"
            yield Obstacle("where", f"{has}, and {asker} asks for {_as_json(test)}", name, table)


def _cap(tx: Transaction, cap: FullCap) -> Obstacle:
    named = items.by_key(tx, cap.items)
    message = f"the list already holds {len(cap.items)} whose {cap.attribute} is {_as_json(cap.value)}"
    return Obstacle("max_per", message, cap.attribute, filled_by=[TitledItem(*named[key][1:]) for key in cap.items])


_as_json = partial(json.dumps, ensure_ascii=False)
