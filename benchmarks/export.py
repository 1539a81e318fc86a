"""`export lists` for a million users, and `export events`, as an operator would call them.

The model is trained on a twentieth of the users, from a simulated log of 30 events each. The others are copies of
their rows under other ids, which spares a long import. The export ranks every one of them all the same.
"""

import argparse
import time
from contextlib import suppress

import polars as pl
import psutil

from benchmarks import finish, live
from benchmarks.simulated import simulated_events
from tests.system import System

COPIES, EVENTS_A_USER, MOST_SECONDS_A_MILLION = 20, 30, 60


def timed(system: System, *arguments: str) -> tuple[float, float]:
    """The command's seconds, start-up included, and its peak resident MB."""
    started, process, peak = time.perf_counter(), system.spawn(*arguments), 0.0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, live.megabytes(process))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(process.log.read_text())
    return time.perf_counter() - started, peak


def copy_users(system: System, total: int) -> None:
    columns = [name for (name,) in system.sql("SELECT json_object_keys(to_json(u)) FROM (TABLE users LIMIT 1) u")]
    same = ", ".join(name for name in columns if name not in ("key", "id"))
    copies = f"SELECT id || '_' || copy, {same} FROM generate_series(1, {2 * COPIES}) copy, users"
    system.sql(f"INSERT INTO users (id, {same}) {copies} LIMIT %s - (SELECT count(*) FROM users)", total)
    live.checkpoint(system)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", default=["parquet", "csv"], choices=["parquet", "csv", "jsonl"])
    arguments = parser.parse_args()
    log, figures, missed = simulated_events(arguments.users // COPIES * EVENTS_A_USER), [], []
    with live.running_servers() as (environment, folder), live.default_system(environment, folder) as system:
        services = [live.load(system, log), system.spawn("worker")]
        live.await_fresh(system)  # so that rows have their factors and lists, and their usual size
        for service in services:
            service.terminate()
            service.wait()
        seconds, peak = timed(system, "export", "events", "events.parquet")
        figures.append(f"events {len(log) / seconds:,.0f} a second, {peak:,.0f} MB")
        copy_users(system, arguments.users)
        for kind in arguments.formats:
            seconds, peak = timed(system, "export", "lists", name := f"lists.{kind}")
            scan = {"parquet": pl.scan_parquet, "csv": pl.scan_csv, "jsonl": pl.scan_ndjson}[kind](folder / name)
            full = scan.select((pl.col("rank") == system.settings.ranking.list_length).sum()).collect().item()
            if full != arguments.users:
                raise SystemExit(f"{name} has {full:,} full lists, for {arguments.users:,} users")
            figures.append(f"lists as {kind} {seconds:.1f} s, {peak:,.0f} MB")
            missed += [f"{kind} in a minute"] * (seconds > MOST_SECONDS_A_MILLION * max(arguments.users / 1e6, 1))
    finish(f"export of {arguments.users:,} users", "; ".join(figures), missed)
