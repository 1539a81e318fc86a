"""A worker's resident memory while it drains a backlog of five million events, and over ten swaps in a row."""

import time

from benchmarks import finish, live
from benchmarks.simulated import simulated_events

HISTORY, BACKLOG, SWAPS = 300_000, 5_000_000, 10
MOST_MEGABYTES, MOST_GROWTH = 1000, 1.15

if __name__ == "__main__":
    log = simulated_events(HISTORY + BACKLOG)
    with live.running_servers() as (environment, folder), live.default_system(environment, folder, 6) as system:
        system.configure(scheduler={"retrain_on_growth": 0, "keep_models": 3})
        scheduler = live.load(system, log[:HISTORY])
        log[HISTORY:].write_parquet(folder / "backlog.parquet")
        system.cli("send", "backlog.parquet")
        worker, by_fifth = system.spawn("worker"), [0.0] * 5

        def drained() -> bool:
            time.sleep(0.25)
            done = (live.logged(system) - HISTORY) / BACKLOG
            fifth = min(4, int(done * 5))
            by_fifth[fifth] = max(by_fifth[fifth], live.megabytes(worker))
            return done == 1

        system.eventually(drained, 3600)
        system.cli("retrain", "--wait", "--force")
        by_swap = []
        for swap in range(SWAPS):  # between the small first model and the full one, each loaded anew
            system.cli("rollback", 1 + swap % 2)
            live.await_fresh(system)
            by_swap.append(live.megabytes(worker))
    checks = {
        f"under {MOST_MEGABYTES} MB": max(by_fifth + by_swap) < MOST_MEGABYTES,
        "flat through the backlog": by_fifth[-1] < MOST_GROWTH * by_fifth[1],
        "flat through the swaps": by_swap[-1] < MOST_GROWTH * by_swap[1],
    }
    backlog, swaps = (" ".join(f"{size:.0f}" for size in sizes) for sizes in (by_fifth, by_swap))
    finish(
        "memory",
        f"peak MB in each fifth of the backlog {backlog}; after each swap {swaps}",
        [n for n, ok in checks.items() if not ok],
    )
