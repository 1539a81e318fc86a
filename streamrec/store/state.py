"""The one row that says which model and weights are in force, and when lists last had cause to change."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import sqlalchemy as sa

from streamrec.errors import OutageError
from streamrec.settings.events import EventSettings
from streamrec.settings.experiments import Experiment
from streamrec.settings.slots import DEFAULT_SLOT, EXPERIMENTS, Slot, stored_experiments
from streamrec.store import revisions, schema
from streamrec.store.database import CLOCK, Database, Transaction, cursor

Change = Literal["trend_changed", "catalog_changed", "vectors_changed", "output_lost", "lists_outdated"]


@dataclass(frozen=True)
class State:
    """The state row. The times of changes are by the database's clock, in µs."""

    active_version: int | None
    pinned: bool
    weights: dict[str, float]
    event_types: list[str]
    max_items_per_user: int
    weights_version: int
    rebuilding: bool
    trend_changed: int
    catalog_changed: int
    vectors_changed: int
    output_lost: int
    lists_outdated: int
    list_settings: dict[str, Any]
    half_lives: list[float] | None
    trend_counted_with: list[float] | None
    deployment_id: str
    versioned_in: str | None
    model_changed: int
    catalog_described: int
    catalog_grew: int
    catalog_refreshed: int
    next_window_change: int | None
    ever_pushed: list[str]
    database_epoch: str  # differs after a restart or restore, when anything cached may be wrong
    experiment_starts: dict[str, int] = field(default_factory=dict)  # by slot: when its experiment last changed

    @cached_property
    def slots(self) -> dict[str, Slot]:
        """Those that all workers push, by name, with `default` first."""
        return {DEFAULT_SLOT: Slot()} | {
            name: Slot.model_validate({key: value for key, value in each.items() if key != EXPERIMENTS})
            for name, each in self.list_settings.items()
        }

    @cached_property
    def experiments(self) -> dict[str, Experiment]:
        """Those in force, by slot, whether it is pushed or not."""
        return {each["slot"]: Experiment.model_validate(each) for each in stored_experiments(self.list_settings)}

    @cached_property
    def pushed_rules(self) -> list[Slot]:
        """All that pushed lists are ranked by: each pushed slot, or its variants if it has an experiment."""
        running = self.experiments
        return [r for name, slot in self.slots.items() for r in (running[name].rules if name in running else [slot])]

    @property
    def basis(self) -> int:
        """The last change to anything but the model that lists are ranked with."""
        return max(self.trend_changed, self.catalog_changed, self.lists_outdated)

    @property
    def trend_fits_model(self) -> bool:
        """False from a rollback to other half-lives until a scheduler has counted the trend with them."""
        return not (self.half_lives and self.trend_counted_with) or self.half_lives == self.trend_counted_with[:2]

    def counts_as(self, settings: EventSettings) -> bool:
        """Whether the weights and limit in force are those of these settings."""
        return (self.weights, self.max_items_per_user) == (settings.counted_weights, settings.max_items_per_user)


_STARTS = "experiment starts"  # stored beside the slots in `list_settings`; no slot can have this name
_EPOCH = """
concat_ws(' ', tableoid, pg_postmaster_start_time(), pg_relation_filenode(tableoid),
          (SELECT oid FROM pg_database WHERE datname = current_database()))
"""
_READ = f"SELECT {', '.join(schema.state.c.keys())}, {_EPOCH}, (SELECT version_num FROM alembic_version) FROM state"
_STAMP = f"xmin, {_EPOCH}, (SELECT version_num FROM alembic_version)"
_AWAITS_SCHEDULER = """
EXISTS (SELECT FROM retrains WHERE finished_at IS NULL) OR (SELECT max(id) FROM outcome_queue) IS NOT NULL
OR coalesce((SELECT max(id) FROM observations) > (SELECT counted_through FROM trend), false)
"""


def read(tx: Transaction, lock: bool = False) -> State:
    """Raises OutageError while the row is missing, and NewerFormatError once a later release has migrated."""
    row = cursor(tx).execute(_READ + " FOR UPDATE" * lock).fetchone()
    if row is None:
        raise OutageError("the database holds no state row; is a restore still running?")
    revisions.require_known(row[-1])
    found = State(*row[:-1])
    found.experiment_starts.update(found.list_settings.pop(_STARTS, {}))
    return found


def stamp(database: Database) -> object:
    """A value that changes whenever `read` would give another result. Raises NewerFormatError as that does."""
    if found := database.ask(f"SELECT {_STAMP} FROM state"):
        revisions.require_known(found[-1])
    return found


def stirring(database: Database) -> tuple[object, bool]:
    """A value that changes with the state row and with every record read; and whether anything awaits a scheduler."""
    found = database.ask(f"SELECT {_STAMP}, (SELECT sum(count) FROM counts), {_AWAITS_SCHEDULER} FROM state")
    return found, found is None or found[-1]


def clock(tx: Transaction) -> int:
    """The database's time, in µs since the epoch."""
    return cursor(tx).execute(f"SELECT {CLOCK}").fetchall()[0][0]


def create(tx: Transaction, settings: EventSettings) -> None:
    """Fill the one-row tables of a new schema."""
    if tx.scalar(sa.select(sa.func.count()).select_from(schema.state)):
        return
    weights = settings.counted_weights
    limit = settings.max_items_per_user
    tx.execute(schema.state.insert().values(weights=weights, event_types=list(weights), max_items_per_user=limit))
    note_versions_unused(tx)
    tx.execute(schema.lease.insert().values(holder=None))
    tx.execute(schema.trend.insert().values(data=None))


def mark(tx: Transaction, change: Change) -> None:
    """Record that this change has just happened, with a time that always rises."""
    latest = f"greatest({change}, trend_changed, catalog_changed, lists_outdated)"
    tx.exec_driver_sql(f"UPDATE state SET {change} = greatest({latest} + 1, {CLOCK})")


def note_versions_unused(tx: Transaction) -> None:
    """Record that no model has had any of the versions to come, which holds until a restart or restore."""
    tx.exec_driver_sql(f"UPDATE state SET versioned_in = {_EPOCH}")


def set_list_settings(tx: Transaction, settings: dict[str, Any]) -> None:
    """Have all workers push these slots, and run these experiments.

    Any change outdates every list. A further slot, or a change of experiment in a pushed one, has all published anew.
    """
    before = read(tx, lock=True)
    if before.list_settings == settings:
        return
    old, new = _fingerprints(before.list_settings), _fingerprints(settings)
    changed, now = {slot for slot, _ in old.items() ^ new.items()}, clock(tx)
    starts = {slot: now if slot in changed else before.experiment_starts[slot] for slot in new}
    names = sorted({*before.ever_pushed, *settings} - {DEFAULT_SLOT})
    stored = settings | ({_STARTS: starts} if starts else {})
    tx.execute(schema.state.update().values(list_settings=stored, ever_pushed=names))
    if settings.keys() - before.slots.keys() or settings.keys() & changed:
        mark(tx, "output_lost")  # first, so that lists ranked with these settings have a later basis
    mark(tx, "lists_outdated")


def _fingerprints(settings: dict[str, Any]) -> dict[str, str]:
    return {each["slot"]: each["fingerprint"] for each in stored_experiments(settings)}


def activate(tx: Transaction, version: int, pinned: bool) -> None:
    """Make a stored version the active one."""
    tuned = schema.models.c.report["settings"]
    pair = sa.func.jsonb_build_array(tuned["trend_half_life_seconds"], tuned["slow_half_life_seconds"])
    half_lives = sa.select(pair).where(schema.models.c.version == version).scalar_subquery()
    changes = {"active_version": version, "pinned": pinned, "half_lives": half_lives, "model_changed": sa.text(CLOCK)}
    tx.execute(schema.state.update().values(changes))


def unpin(tx: Transaction) -> bool:
    return bool(tx.execute(schema.state.update().where(schema.state.c.pinned).values(pinned=False)).rowcount)


def begin_rebuild(tx: Transaction, current: State, settings: EventSettings) -> None:
    weights = settings.counted_weights
    tx.execute(
        schema.state.update().values(
            weights=weights,
            event_types=current.event_types + [kind for kind in weights if kind not in current.event_types],
            max_items_per_user=settings.max_items_per_user,
            weights_version=current.weights_version + 1,
            rebuilding=True,
        )
    )


def end_rebuild(tx: Transaction, weights_version: int) -> None:
    tx.execute(schema.state.update().where(schema.state.c.weights_version == weights_version).values(rebuilding=False))
