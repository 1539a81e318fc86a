"""What `verify` checks of stored rows: histories against the log, and factors and lists against histories."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamrec.arrays.ragged import Ragged
from streamrec.ranking.eligibility import Context, Eligibility
from streamrec.ranking.model import Model
from streamrec.ranking.pipeline import Lists, rank
from streamrec.ranking.rules import Rules
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.runtime.variants import by_variant
from streamrec.services.writing import impression_caps
from streamrec.services.writing.histories import recompute
from streamrec.settings.slots import DEFAULT_SLOT
from streamrec.signals.trend.counts import wall_clock
from streamrec.store.database import Transaction
from streamrec.store.slot_lists import in_slot
from streamrec.store.state import State
from streamrec.store.users import Users

FACTOR_TOLERANCE = 1e-3
_SCORE_TOLERANCE = 1e-4  # of a list's greatest score. Another processor may order items this close differently


@dataclass(frozen=True)
class Difference:
    user_id: str | None
    check: str  # vector, factor, list, topic, log, alias, model, trend or settings
    detail: str


def check_histories(tx: Transaction, rows: Users, now: State) -> Iterator[Difference]:
    """Recompute each history from the log."""
    logged = copy.deepcopy(rows)
    recompute(tx, logged, np.ones(len(rows), bool), now)
    for row, user in enumerate(rows.id):
        if (count := rows.event_count[row]) != logged.event_count[row]:
            yield Difference(user, "vector", f"counts {count} events, but the log has {logged.event_count[row]}")
        elif rows.history.row(row).tobytes() != logged.history.row(row).tobytes() or rows.bot[row] != logged.bot[row]:
            yield Difference(user, "vector", "is not the sum of the logged events")


def check_factors(rows: Users, model: Model) -> Iterator[Difference]:
    """Solve for each factor in float64."""
    for row, user in enumerate(rows.id):
        exact, stored = model.reference_factor(rows.history.row(row)), rows.factor.row(row)
        error, length = np.linalg.norm(stored - exact) if stored.shape == exact.shape else np.inf, np.linalg.norm(exact)
        if not error <= FACTOR_TOLERANCE * length + np.finfo(np.float32).tiny:
            yield Difference(user, "factor", f"is {error:.2g} away from the exact solution, of length {length:.2g}")


def check_lists(tx: Transaction, rows: Users, snapshot: RankingSnapshot) -> Iterator[Difference]:
    """Hold every list of every pushed slot to its rules, and rank afresh those that claim to be from this snapshot."""
    for name, rules in snapshot.pushed.items():
        for own, members in by_variant(rules, snapshot.state.experiments.get(name), rows.id):
            yield from _check_slot(tx, rows.where(members), own, snapshot)


def _check_slot(tx: Transaction, rows: Users, rules: Rules, snapshot: RankingSnapshot) -> Iterator[Difference]:
    context, name = Context(snapshot.unavailable, wall_clock()), rules.slot.name
    (has, own), slot = in_slot(rows, name), rules.slot
    suffix = "" if name == DEFAULT_SLOT else f", in the slot {name}"
    yield from (Difference(user, "list", f"is missing{suffix}") for user in rows.where(~has).id)
    listed = Ragged(own.list.starts, own.list.entries["item"])
    shown = impression_caps.unanswered(tx, own.id, own.history, slot.max_impressions)
    eligibility = Eligibility.of(
        own.history, rules, context._replace(shown=shown), int(listed.entries.max(initial=0)) + 1
    )
    broken = ~eligibility.allows(listed) | (listed.lengths > slot.list_length)
    if not slot.attributes and slot.allow_repeats != "only":
        broken |= (listed.lengths < slot.list_length) & ~own.incomplete
    for user in own.where(broken).id:
        yield Difference(user, "list", f"is not {slot.list_length} distinct items that may be offered{suffix}")

    # Where the clock or items that only events have named had a say, a list cannot be made again.
    repeatable = ~(own.incomplete & bool(slot.pin)) & (not slot.reads_clock)
    own = own.where(~broken & repeatable & (own.basis == snapshot.state.basis))
    for user in _unlike(own, rank(own.history, snapshot.model, snapshot.trend, rules, context)):
        yield Difference(user, "list", f"is not what the active model, trend, catalogue and settings give{suffix}")


def _unlike(rows: Users, fresh: Lists) -> Iterator[str]:
    for row, user in enumerate(rows.id):
        items, scores = fresh.items[row, : fresh.lengths[row]], fresh.scores[row, : fresh.lengths[row]]
        found, tolerance = rows.list.row(row)[: len(items)], _SCORE_TOLERANCE * np.abs(scores).max(initial=0)
        if len(found) < len(items) or ((found["item"] != items) & (np.abs(found["score"] - scores) > tolerance)).any():
            yield user
