"""Peak resident memory with 6,000 users of 3,000 items each: all in one batch, and in a refresh, rebuild and verify."""

import subprocess
import time

import numpy as np
import polars as pl

from benchmarks import finish, live

USERS, ITEMS, CATALOGUE, MOST_MEGABYTES = 6_000, 3_000, 50_000, 1_000


def peak(process: subprocess.Popen, done) -> float:
    """The process is killed if it passes the cap."""
    most, deadline = 0.0, time.monotonic() + 3600
    while not done():
        assert time.monotonic() < deadline and process.poll() in (None, 0), process.log.read_text()
        if (most := max(most, live.megabytes(process))) > MOST_MEGABYTES:
            process.kill()
            break
        time.sleep(0.02)
    return most


if __name__ == "__main__":
    user, step = np.divmod(np.arange(USERS * ITEMS), ITEMS)
    log = pl.DataFrame({"user_id": user, "item_id": (user * 7 + step * 13) % CATALOGUE, "timestamp": 1.7e9 + step})
    with live.running_servers() as (environment, folder), live.default_system(environment, folder, 1) as system:
        log.write_parquet(folder / "log.parquet")
        system.cli("migrate")
        peaks = {}

        def command(*arguments):
            process = system.spawn(*arguments)
            peaks[arguments[0]] = peak(process, lambda: process.poll() == 0)

        command("import", "log.parquet")
        system.send({"user_id": str(user), "item_id": "new"} for user in range(USERS))
        worker = system.spawn("worker")
        peaks["one batch"] = peak(worker, lambda: live.logged(system) == len(log) + USERS)
        command("rebuild")
        peaks["refresh"] = peak(worker, lambda: not system.sql("SELECT 1 FROM users WHERE stale LIMIT 1"))
        command("verify")
    finish(
        "long histories",
        "peak MB: " + ", ".join(f"{name} {size:.0f}" for name, size in peaks.items()),
        [f"{name} under {MOST_MEGABYTES} MB" for name, size in peaks.items() if size > MOST_MEGABYTES],
    )
