"""Fifteen minutes with a backlog that never empties: does throughput hold, and does the users table level off?

The same users go on having the same items, so only the log has cause to grow. The scheduler runs throughout.
"""

import argparse
import time

import polars as pl

from benchmarks import data_file, finish, live

AHEAD, STEP, PERIODS, LEAST_KEPT = 300_000, 50_000, 5, 0.8

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--shared-buffers", default="2GB", help="Postgres's cache")
    arguments = parser.parse_args()
    period = arguments.minutes * 60 / PERIODS
    log = live.numbered(data_file("listens"))
    with (
        live.running_servers(arguments.shared_buffers) as (environment, folder),
        live.default_system(environment, folder, 6) as system,
    ):
        system.configure(scheduler={"retrain_on_growth": 0})
        live.load(system, log)
        worker, producer = system.spawn("worker"), system.producer(**{"queue.buffering.max.messages": 0})
        live.await_fresh(system)
        sent, rates, sizes = len(log), [], []
        for _ in range(PERIODS):
            before, end = live.logged(system), time.monotonic() + period
            while time.monotonic() < end:
                if sent - live.logged(system) > AHEAD:
                    time.sleep(0.25)
                    continue
                again = log.slice(sent % len(log), STEP).with_columns(
                    event_id=(pl.int_range(pl.len()) + sent).cast(str)
                )
                for key, value in live.records(again):
                    producer.produce(system.topics.events, value, key)
                producer.flush()
                sent += len(again)
            rates.append((live.logged(system) - before) / period)
            sizes.append(system.sql("SELECT pg_total_relation_size('users') / 1e6")[0][0])
            print(f"{rates[-1]:,.0f} events/s, users table {sizes[-1]:.0f} MB, worker {live.megabytes(worker):.0f} MB")
        per_event = system.sql("SELECT pg_total_relation_size('events')")[0][0] / live.logged(system)
    figures = f"events/s {' '.join(f'{r:,.0f}' for r in rates)}; users table MB {' '.join(f'{s:.0f}' for s in sizes)}"
    finish(
        "soak",
        f"{figures}; log {per_event:.0f} bytes/event",
        ["steady throughput"] * (rates[-1] < LEAST_KEPT * rates[0]),
    )
