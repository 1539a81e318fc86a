"""The lock on impressions and counts, and the groups that they are counted in."""

from typing import NamedTuple

from streamrec.store.database import Transaction, cursor

DAY = 86_400_000_000  # µs

_ADD_GROUP = "INSERT INTO report_groups (slot, experiment, variant, started) VALUES (%s, %s, %s, %s) RETURNING key"


class Group(NamedTuple):
    """One row of the report: a slot, and a variant in one run of an experiment."""

    slot: str
    experiment: str | None = None
    variant: str | None = None
    started: int = 0  # µs: when that run began


def lock(tx: Transaction) -> None:
    """Become the only one to change impressions and counts. It comes before any lock on a user."""
    cursor(tx).execute("SELECT FROM outcome_state FOR UPDATE")


def created(tx: Transaction) -> int:
    """When counting began, in µs."""
    return cursor(tx).execute("SELECT created FROM outcome_state").fetchall()[0][0]


def first_day(tx: Transaction) -> int:
    """The first day whose impressions have not expired."""
    return cursor(tx).execute("SELECT first_day FROM outcome_state").fetchall()[0][0]


def raise_first_day(tx: Transaction, day: int) -> None:
    """It never falls, since a replay of expired impressions could not be recognised."""
    cursor(tx).execute("UPDATE outcome_state SET first_day = %s WHERE first_day < %s", [day, day])


def groups(tx: Transaction) -> dict[int, Group]:
    """By key."""
    found = cursor(tx).execute("SELECT key, slot, experiment, variant, started FROM report_groups")
    return {key: Group(*names) for key, *names in found}


def add_group(tx: Transaction, group: Group) -> int:
    """Returns its key. The caller holds the lock."""
    return cursor(tx).execute(_ADD_GROUP, group).fetchall()[0][0]
