"""End to end: one worker on default settings, then a script around `implicit`, drain the same backlog.

The clock runs from the moment that up to 200,000 events become readable until the broker has every touched user's
final list. The peer gets the batch size at which it publishes no more lists than streamrec did. The scheduler
runs throughout, but starts no retrain. With `--workers`, each has a partition, and the peer is still one process.
"""

import argparse
import json
import time
from pathlib import Path

import polars as pl

from benchmarks import data_file, finish, live, ratio_text
from tests.system import System

PEER = (Path(__file__).with_name("race_peer.py"),)
WARM_UP, MUST_REACH = 5_000, 4.5


def drain(system: System, log: pl.DataFrame, start: int) -> tuple[float, int]:
    """Seconds taken over `log[start:]`, and lists published."""
    system.send(json.loads(value) for _, value in live.records(log[start - WARM_UP : start]))
    system.eventually(lambda: live.output_size(system), 600)
    live.await_quiet(system, 4)
    live.checkpoint(system)
    live.await_quiet(system)
    system.lists()
    system.records.clear()

    started = live.reveal(system, live.records(log[start:]))
    time.sleep(5)  # the first batch may take that long
    live.await_quiet(system, 5)

    touched = log.filter(pl.col("user_id").is_in(log[start:]["user_id"].implode()))
    had, last, arrivals = dict(touched.group_by("user_id").agg("item_id").rows()), system.lists(), {}
    for record in system.records:
        arrivals.setdefault((record.key().decode(), json.loads(record.value())["event_count"]), record.timestamp()[1])
    for user, items in had.items():
        unseen = {item["item_id"] for item in last[user]["items"]}.difference(items)
        if (last[user]["event_count"], len(unseen)) != (len(items), 20) or not last[user]["model_version"]:
            raise SystemExit(f"the last list of {user} is wrong: {last[user]}")
    return max(arrivals[user, len(items)] for user, items in had.items()) / 1000 - started, len(arrivals)


def matching_batch_size(backlog: pl.DataFrame, lists: int) -> int:
    size = 500
    while size < len(backlog) and backlog.select("user_id", pl.int_range(pl.len()) // size).n_unique() > lists:
        size += size // 20
    return size


def race(name: str, workers: int) -> float:
    log = live.numbered(data_file(name))
    start = len(log) - min(200_000, len(log) // 2)
    with live.running_servers() as (environment, folder):
        with live.default_system(environment, folder, workers, scheduler={"retrain_on_growth": 0}) as system:
            live.load(system, log[: start - WARM_UP])
            for _ in range(workers):
                system.spawn("worker")
            ours, lists = drain(system, log, start)
        batch_size = matching_batch_size(log[start:], lists)
        with live.default_system(environment, folder) as system:
            system.create_topic(system.topics.recommendations, 1)
            if (preparing := system.spawn("prepare", "history.parquet", program=PEER)).wait():
                raise SystemExit(preparing.log.read_text())
            system.spawn("work", batch_size, program=PEER)
            theirs, _ = drain(system, log, start)
    events = len(log) - start
    print(f"{name}: streamrec {events / ours:,.0f} events/s, peer {events / theirs:,.0f} in batches of {batch_size:,}")
    return theirs / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=["listens", "news", "groceries"])
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    ratios = {name: race(name, arguments.workers) for name in arguments.logs}
    missed = [f"{MUST_REACH}× on {name}" for name, ratio in ratios.items() if ratio < MUST_REACH]
    finish(
        "race",
        ", ".join(f"{name} {ratio_text(ratio)}×" for name, ratio in ratios.items()) + " the peer",
        missed,
    )
