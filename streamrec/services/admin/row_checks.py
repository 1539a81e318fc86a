"""What `verify` checks of stored rows: histories against the log, and factors and lists against histories."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamrec.ranking.eligibility import Eligibility
from streamrec.ranking.model import Model
from streamrec.services.runtime.snapshot import RankingSnapshot
from streamrec.services.writing.histories import recompute
from streamrec.settings.ranking import RankingSettings
from streamrec.signals.protocol import Proposals
from streamrec.store.database import Transaction
from streamrec.store.state import State
from streamrec.store.users import Users

FACTOR_TOLERANCE = 1e-3
_SCORE_TOLERANCE = 1e-4  # of a list's greatest score. Another processor may order items this close differently


@dataclass(frozen=True)
class Difference:
    user_id: str | None
    check: str  # vector, factor, list, topic, log, model, trend or settings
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


def check_lists(rows: Users, snapshot: RankingSnapshot, settings: RankingSettings) -> Iterator[Difference]:
    """Hold every list to the rules, and rank afresh those that claim to come from this very snapshot."""
    stored, k = rows.list, settings.list_length
    listed = Proposals(
        stored.starts[:-1], stored.starts[1:], stored.entries["item"], int(stored.lengths.max(initial=0))
    )
    eligible = np.diff(Eligibility.of(rows.history, settings, snapshot.unavailable).gather([listed]).starts)
    broken = (eligible != stored.lengths) | (stored.lengths > k) | (stored.lengths < k) & ~rows.incomplete
    for user in rows.where(broken).id:
        yield Difference(user, "list", f"is not {k} distinct items that the user may be offered")

    rows = rows.where(~broken & (rows.basis == snapshot.state.basis))
    fresh = snapshot.rank(rows.history, settings)
    for row, user in enumerate(rows.id):
        items, scores = fresh.items[row, : fresh.lengths[row]], fresh.scores[row, : fresh.lengths[row]]
        found, tolerance = rows.list.row(row)[: len(items)], _SCORE_TOLERANCE * np.abs(scores).max(initial=0)
        if len(found) < len(items) or ((found["item"] != items) & (np.abs(found["score"] - scores) > tolerance)).any():
            yield Difference(user, "list", "is not what the active model, trend, catalogue and settings give")
