"""How soon a right trend is published after a scheduler's restart, and after a rollback to other half-lives."""

import json
import subprocess
import time
from collections.abc import Callable

import numpy as np
import polars as pl

from streamrec.services.admin import versions
from streamrec.services.scheduler.stored_counts import StoredCounts, code_digest
from streamrec.signals.snapshot import HalfLives, Trend
from streamrec.store import state, trend
from tests.system import System

MOST_SECONDS = 15
MOST_QUEUED = 1_990_000  # events: any more, and the scheduler would write a checkpoint
EARLIER = HalfLives(3_601, 230_401)  # which tuning never picks


def train_earlier_model(system: System, events: pl.DataFrame) -> None:
    """A model to roll back to, from a few events. The next swap then counts the whole log at its half-lives too."""
    events.write_parquet(system.folder / "first.parquet")
    system.cli("import", "first.parquet")
    version = system.train()
    # Only in its report, which the scheduler goes by. The next retrain could otherwise keep them.
    claimed = json.dumps({"trend_half_life_seconds": EARLIER.fast, "slow_half_life_seconds": EARLIER.slow})
    system.sql("UPDATE models SET report['settings'] = report['settings'] || %s::jsonb", claimed)
    with system.deployment.database.transaction() as tx:
        state.activate(tx, version, pinned=False)


def restart_and_roll_back(system: System) -> tuple[float, float, subprocess.Popen]:
    """Seconds for each, and the scheduler. None may be running before. The active model is put back, pinned."""
    database, started = system.deployment.database, []
    with database.transaction() as tx:
        before = state.read(tx)
    restart = _seconds_to_publish(system, lambda: started.append(system.spawn("scheduler")))
    published = [_published(system)]
    rollback = _seconds_to_publish(system, lambda: versions.rollback(system.deployment))
    published.append(_published(system))
    _seconds_to_publish(system, lambda: versions.rollback(system.deployment, before.active_version))

    counts = StoredCounts.of_checkpoint(database, code_digest())
    for half_lives, found in zip([HalfLives(*before.half_lives), EARLIER], published, strict=True):
        counts.count_queue(database, half_lives)
        _require_same(found, counts.by_half_lives[half_lives].snapshot())
    return restart, rollback, started[0]


def _seconds_to_publish(system: System, action: Callable[[], object]) -> float:
    query = "SELECT trend_changed FROM state"
    before, started = system.sql(query), time.monotonic()
    action()
    system.eventually(lambda: system.sql(query) != before, 900)
    return time.monotonic() - started


def _published(system: System) -> Trend:
    with system.deployment.database.long_transaction() as tx:
        return Trend.from_bytes(trend.load(tx))


def _require_same(found: Trend, expected: Trend) -> None:
    np.testing.assert_allclose(found.log_counts, expected.log_counts, atol=1e-4)
    for name, arrays in expected.counted.items():
        for field, array in arrays.items():
            np.testing.assert_allclose(found.counted[name][field], array, rtol=1e-4)
