"""Reading what requested lists are ranked from: their users' stored histories, and the rules that apply to each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamrec.errors import StreamrecError
from streamrec.events.fields.cells import ID_RULE, is_id
from streamrec.history.histories import Histories
from streamrec.ranking.eligibility import Context
from streamrec.ranking.request import Request, after_clicks, rules_for
from streamrec.ranking.rules import Rules
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing import impression_caps
from streamrec.services.writing.histories import recompute_outdated
from streamrec.settings import Settings
from streamrec.store import aliases, items, state, users
from streamrec.store.database import Transaction
from streamrec.store.state import State


class Account(NamedTuple):
    id: str  # empty for a visitor who gave none
    revision: int = 0
    event_count: int = 0


class Inputs(NamedTuple):
    """What the lists of some users who share their rules are ranked from, besides the model and the trend."""

    histories: Histories
    rules: Rules
    context: Context
    accounts: list[Account]
    places: list[int]  # among those that were asked for
    variant: tuple[str, str] | tuple[()]  # the names of the experiment and of these users' variant


def check_id(kind: str, text: str) -> None:
    """Raise StreamrecError unless `text` could be an id. `kind` names it in the message, as in "a user"."""
    if not is_id(text):
        raise StreamrecError(f"{kind} id is {ID_RULE}")


def read_inputs(
    tx: Transaction, settings: Settings, snapshot: RankingSnapshot, user_ids: list[str], requests: Sequence[Request]
) -> Iterator[Inputs]:
    """For one request from each user, all of one `kind`. Raises as `rules_for` does."""
    known, asked = snapshot.known(settings), requests[0]
    slot = settings.slot(asked.slot)
    experiment = settings.experiment(slot.name)
    accounts, histories = read_accounts(tx, user_ids, snapshot.state)
    keys = items.keys_of(tx, list({item for request in requests for item in request.item_ids}))
    histories = after_clicks(histories, [request.items for request in requests], keys, snapshot.ranked_at)

    ids, slots = [account.id for account in accounts], [slot, *(experiment.rules if experiment else ())]
    choices = (experiment.assign(ids) + 1).tolist() if experiment else [0] * len(ids)
    tests = [*asked.where.items(), *(test for each in slots for test in each.all_tests())]
    compares, groups = any(test.same is not None for _, test in tests), defaultdict(list)
    for place, (user_id, choice, request) in enumerate(zip(ids, choices, requests, strict=True)):
        groups[choice if user_id else 0, request.items if compares else ()].append(place)
    for (choice, _), places in groups.items():
        own = histories if len(groups) == 1 else histories.take(np.array(places))
        rules, context = rules_for([requests[at] for at in places], keys, known, slots[choice])
        shown = impression_caps.unanswered(tx, [ids[at] for at in places], own, rules.slot.max_impressions)
        variant = (experiment.name, experiment.variants[choice - 1]) if experiment and choice else ()
        yield Inputs(own, rules, context._replace(shown=shown), [accounts[at] for at in places], places, variant)


def read_accounts(tx: Transaction, user_ids: list[str], known: State) -> tuple[list[Account], Histories]:
    """For each id, its user's, or its account's if it is a device's. An empty id is a visitor's, who has none.

    A history that awaits a rebuild or an upgrade is recomputed, but not saved.
    """
    if not any(user_ids):
        return [Account("")] * len(user_ids), Histories.empty(len(user_ids))
    columns = (*users.HISTORY, "revision")
    rows = users.read(tx, user_ids, columns)
    if (rowless := set(user_ids).difference(rows.id, [""])) and (linked := aliases.accounts_of(tx, list(rowless))):
        user_ids = [linked.get(user_id, user_id) for user_id in user_ids]
        rows = users.read(tx, user_ids, columns)
    if (rows.weights_version != known.weights_version).any():
        recompute_outdated(tx, rows, state.read(tx))
    row_of = {user_id: row for row, user_id in enumerate(rows.id)}
    stored = list(map(Account, rows.id, rows.revision.tolist(), rows.event_count.tolist(), strict=True))
    accounts = [stored[row_of[user_id]] if user_id in row_of else Account(user_id) for user_id in user_ids]
    positions = np.array([row_of.get(user_id, len(rows)) for user_id in user_ids])
    return accounts, Histories.joined([rows.history, Histories.empty(1)]).take(positions)
