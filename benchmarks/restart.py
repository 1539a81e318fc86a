"""How soon a right trend is published after a scheduler's restart, and after a rollback to other half-lives.

The log has 30 million events on 100,000 items, and the queue is as long as it gets between two checkpoints.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import polars as pl

from benchmarks import finish, live
from streamrec.services.admin import versions
from streamrec.services.scheduler.stored_counts import StoredCounts, code_digest
from streamrec.signals.snapshot import HalfLives, Trend
from tests.logs import START, clicks
from tests.system import System

EVENTS_EACH, MOST_SECONDS = 100, 15
EARLIER, ACTIVE = HalfLives(3_600, 230_400), HalfLives(14_400, 921_600)
# Only what the trend is counted from, since an import of this size takes minutes.
FILL = """
INSERT INTO items (id) SELECT 'item' || n FROM generate_series(1, {items}) n;
INSERT INTO users (id, event_count) SELECT 'user' || n, {each} FROM generate_series(1, {users}) n;
INSERT INTO events (user_key, identity, at, value, item_key, type, skipped)
SELECT key, n, to_timestamp({start} - random() * 3e7), 1, 1 + floor({items} * random() ^ 3), 0, false
FROM users, generate_series(1, {each}) n WHERE id LIKE 'user%' ORDER BY key, n;
INSERT INTO counts VALUES ('benchmark', 'logged', {users} * {each});
"""


def seconds_to_publish(system: System, action: Callable[[], object], expected: Trend) -> float:
    query = "SELECT trend_changed FROM state"
    before, started = system.sql(query), time.monotonic()
    action()
    system.eventually(lambda: system.sql(query) != before, 900)
    seconds = time.monotonic() - started
    published = Trend.from_bytes(system.sql("SELECT data FROM trend")[0][0])
    np.testing.assert_allclose(published.log_counts, expected.log_counts, atol=1e-4)
    for name, arrays in expected.counted.items():
        for field, array in arrays.items():
            np.testing.assert_allclose(published.counted[name][field], array, rtol=1e-4)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"events": 28_000_000, "queued": 1_990_000, "items": 100_000}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    given, rng = parser.parse_args(), np.random.default_rng(0)
    with (
        live.running_servers() as (environment, folder),
        live.default_system(environment, folder, scheduler={"retrain_on_growth": 0}) as system,
    ):
        system.deployment.migrate()
        system.load(clicks(1_000))
        for fast, slow in EARLIER, ACTIVE:
            system.configure(ranking={"trend_half_life_seconds": fast, "slow_half_life_seconds": slow})
            system.train()
        system.sql(FILL.format(items=given.items, users=given.events // EVENTS_EACH, each=EVENTS_EACH, start=START))
        database, started = system.deployment.database, time.monotonic()
        counts = StoredCounts.of_log(database, code_digest(), [ACTIVE, EARLIER])
        recount = time.monotonic() - started

        items = 1 + (given.items * rng.random(given.queued) ** 3).astype(int)
        pl.DataFrame({"user_id": rng.integers(given.queued // EVENTS_EACH, size=given.queued)}).with_columns(
            item_id="item" + pl.Series(items).cast(pl.String), timestamp=START + pl.int_range(pl.len()) / 1_000
        ).write_parquet(folder / "later.parquet")
        system.cli("import", "later.parquet")
        for half_lives in ACTIVE, EARLIER:
            counts.count_queue(database, half_lives)
        expected = {half_lives: each.snapshot() for half_lives, each in counts.by_half_lives.items()}
        [(megabytes,)] = system.sql("SELECT sum(length(data)) / 1e6 FROM trend_chunks")

        restart = seconds_to_publish(system, lambda: system.spawn("scheduler"), expected[ACTIVE])
        rollback = seconds_to_publish(system, lambda: versions.rollback(system.deployment), expected[EARLIER])
        logged = live.logged(system)
    finish(
        "restart",
        f"{logged:,} events: restart {restart:.1f} s, rollback {rollback:.1f} s, "
        f"a count of the whole log {recount:.0f} s, checkpoint {megabytes:.0f} MB",
        [f"under {MOST_SECONDS} s"] * (max(restart, rollback) >= MOST_SECONDS),
    )
