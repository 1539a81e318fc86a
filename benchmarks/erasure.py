"""The time that `erase --file` takes for 10,000 of 50,000 users, each with 20 events, two devices and two lists."""

import argparse
import time

import numpy as np
import polars as pl

from benchmarks import finish, live

EVENTS_EACH, DEVICES_EACH, ITEMS, MOST_SECONDS = 20, 2, 5_000, 30

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--erased", type=int, default=10_000, help="There are five times as many users.")
    erased = parser.parse_args().erased
    users, rng = 5 * erased, np.random.default_rng(0)
    step = np.arange(users * EVENTS_EACH)
    events = pl.DataFrame(
        {
            "user_id": rng.permutation(step % users),
            "item_id": rng.integers(ITEMS, size=len(step)),
            "timestamp": 1.7e9 + step,
        }
    )
    devices = np.arange(users * DEVICES_EACH)
    aliases = pl.DataFrame({"user_id": devices % users, "previous_id": users + devices}).with_columns(
        type=pl.lit("alias")
    )
    slots = {"again": {"allow_repeats": "only", "push": True}}
    with (
        live.running_servers() as (environment, folder),
        live.default_system(environment, folder, slots=slots) as system,
    ):
        system.cli("migrate")
        for name, rows in {"events.parquet": events, "aliases.parquet": aliases}.items():
            rows.write_parquet(folder / name)
            system.cli("import", name)
        system.spawn("worker")
        live.await_fresh(system)
        live.await_quiet(system)
        live.checkpoint(system)
        (folder / "ids.txt").write_text("".join(f"{user}\n" for user in rng.choice(users, erased, replace=False)))
        started = time.monotonic()
        report = system.cli_json("erase", "--file", "ids.txt")
        seconds = time.monotonic() - started
        assert (report["events_erased"], report["unknown"]) == (erased * EVENTS_EACH, [])
        left = system.sql("SELECT (SELECT count(*) FROM users), (SELECT count(*) FROM aliases)")
        assert left == [(users - erased, (users - erased) * DEVICES_EACH)]
    finish(
        "erasure",
        f"{erased:,} users, {erased * DEVICES_EACH:,} devices and {erased * EVENTS_EACH:,} events in {seconds:.1f} s",
        [f"under {MOST_SECONDS} s"] * (seconds >= MOST_SECONDS),
    )
