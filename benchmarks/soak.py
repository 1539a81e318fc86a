"""Fifteen minutes with a backlog that never empties: does throughput hold, and does the users table level off?

The same users go on having the same items, so only the log has cause to grow. The scheduler runs throughout.
With `--retention-minutes`, events are dated now and expire, and the log must level off too.
"""

import argparse
import time
from datetime import UTC, datetime

import polars as pl

from benchmarks import data_file, finish, live
from tests.system import System

AHEAD, STEP, PERIODS, LEAST_KEPT, MOST_GROWTH = 300_000, 50_000, 5, 0.9, 1.1


def applied(system: System) -> int:
    """The events logged so far, with those that have expired since."""
    return int(system.sql("SELECT sum(count) FROM counts WHERE name = 'logged' AND origin <> 'retention'")[0][0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--shared-buffers", default="2GB", help="Postgres's cache")
    parser.add_argument("--retention-minutes", type=float)
    arguments = parser.parse_args()
    period = arguments.minutes * 60 / PERIODS
    log = live.numbered(data_file("listens"))
    with (
        live.running_servers(arguments.shared_buffers) as (environment, folder),
        live.default_system(environment, folder, 6) as system,
    ):
        system.configure(scheduler={"retrain_on_growth": 0})
        scheduler = live.load(system, log)
        if arguments.retention_minutes:
            scheduler.terminate()
            system.configure(events={"retention_days": arguments.retention_minutes / 1440})
            system.spawn("scheduler")
        worker, producer = system.spawn("worker"), system.producer(**{"queue.buffering.max.messages": 0})
        live.await_fresh(system)
        sent, rates, sizes, log_sizes = len(log), [], [], []
        for _ in range(PERIODS):
            before, end = applied(system), time.monotonic() + period
            while time.monotonic() < end:
                if sent - applied(system) > AHEAD:
                    time.sleep(0.25)
                    continue
                again = log.slice(sent % len(log), STEP).with_columns(
                    event_id=(pl.int_range(pl.len()) + sent).cast(str)
                )
                if arguments.retention_minutes:
                    again = again.with_columns(timestamp=datetime.now(UTC))
                for key, value in live.records(again):
                    producer.produce(system.topics.events, value, key)
                producer.flush()
                sent += len(again)
            rates.append((applied(system) - before) / period)
            sizes.append(system.sql("SELECT pg_total_relation_size('users') / 1e6")[0][0])
            log_sizes.append(system.sql("SELECT pg_total_relation_size('events')")[0][0] / 1e6)
            print(f"{rates[-1]:,.0f} events/s, users table {sizes[-1]:.0f} MB, worker {live.megabytes(worker):.0f} MB")
        per_event = log_sizes[-1] * 1e6 / live.logged(system)
    figures = f"events/s {' '.join(f'{r:,.0f}' for r in rates)}; users table MB {' '.join(f'{s:.0f}' for s in sizes)}"
    grew = bool(arguments.retention_minutes) and log_sizes[-1] > MOST_GROWTH * log_sizes[-2]
    finish(
        "soak",
        f"{figures}; log MB {' '.join(f'{s:.0f}' for s in log_sizes)}, {per_event:.0f} bytes/event",
        ["steady throughput"] * (rates[-1] < LEAST_KEPT * rates[0]) + ["a log that levels off"] * grew,
    )
