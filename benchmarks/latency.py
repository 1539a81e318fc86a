"""From the moment that an event is handed to a producer until the broker has a list that reflects it.

One worker and the scheduler run on default settings, at 2,000 events/s: undisturbed, with 1,000 stock changes a second,
and through a retrain, its swap, and the refresh of every user. One more part has 10,000 events/s.
"""

import argparse
import bisect
import gc
import json
import random
import time
from collections import Counter, defaultdict

import numpy as np

from benchmarks import data_file, finish, live
from tests.system import System

RATE, HIGH_RATE = 2_000, 10_000
WARM_UP_SECONDS, STEADY_SECONDS = 5, 65  # a trend snapshot falls within each steady part
STOCK_RATE, MOST_STOCK_COST = 1_000, 1.5
MUST_REACH_MS = {"steady": 35, "high rate": 50, "retrain": 100}


class Feed:
    def __init__(self, system: System, records: list[tuple[str, str]], counts: Counter[str]) -> None:
        self._system, self._records, self._counts = system, records, counts
        self._producer = system.producer(**{"linger.ms": 1})
        self._producer.list_topics(system.topics.events, timeout=30)
        self.sent: list[tuple[str, int, float]] = []  # user, their event count, when

    def play(self, seconds: float, rate: int = RATE, stock: list[str] | None = None) -> slice:
        """Returns the positions of what was sent. Of the changes to random items of `stock`, a tenth withdraw one."""
        started, first, changes, rng = time.monotonic(), len(self.sent), 0, random.Random(0)
        while (elapsed := time.monotonic() - started) < seconds:
            while stock and changes < elapsed * STOCK_RATE:
                change = {"item_id": rng.choice(stock), "available": rng.random() > 0.1}
                self._producer.produce(self._system.topics.items, json.dumps(change), change["item_id"])
                changes += 1
            for number in range(len(self.sent), first + int(elapsed * rate)):
                user, value = self._records[number % len(self._records)]
                self._counts[user] += 1
                # Past the end of the log it starts again, under new event ids.
                value = value.replace('"event_id":"', f'"event_id":"{number // len(self._records)}-')
                self.sent.append((user, self._counts[user], time.time()))
                self._producer.produce(self._system.topics.events, value, user)
            self._producer.poll(0.002)
        return slice(first, len(self.sent))

    def await_logged(self) -> None:
        self._producer.flush()
        self._system.eventually(lambda: live.logged(self._system) >= self._counts.total(), 600)

    def delays(self) -> np.ndarray:
        """In ms, for each event sent."""
        self.await_logged()
        published = defaultdict(list)
        for record in self._system.drain(self._system.consumer(self._system.topics.recommendations)):
            published[record.key().decode()].append((json.loads(record.value())["event_count"], record.timestamp()[1]))
        return np.array(
            [published[u][bisect.bisect(published[u], (count, 0))][1] - 1000 * at for u, count, at in self.sent]
        )


def measure(name: str) -> dict[str, np.ndarray]:
    log = live.numbered(data_file(name))
    start = len(log) - min(400_000, len(log) // 2)
    with live.running_servers() as (environment, folder), live.default_system(environment, folder, 6) as system:
        system.configure(scheduler={"retrain_on_growth": 0})  # the steady part must stay steady
        live.load(system, log[:start])
        system.spawn("worker")
        live.await_fresh(system)
        feed = Feed(system, live.records(log[start:]), Counter(log[:start]["user_id"]))
        time.sleep(10)  # for the scheduler to check what the first refresh published
        gc.disable()  # a collection in the sender would count as delay
        feed.play(WARM_UP_SECONDS)
        parts = {"steady": feed.play(STEADY_SECONDS), "high rate": feed.play(STEADY_SECONDS, HIGH_RATE)}
        feed.await_logged()  # so that no backlog spills into the next part
        feed.play(WARM_UP_SECONDS)
        parts["stock changes"] = feed.play(STEADY_SECONDS, stock=log["item_id"].unique().sort().to_list())
        parts["retrain"], retrain = slice(len(feed.sent), None), system.spawn("retrain", "--wait", "--force")
        with system.connect(autocommit=True) as db:
            stale = "SELECT 1 FROM users, state WHERE model_version <> active_version LIMIT 1"
            system.eventually(
                lambda: feed.play(3) or (retrain.poll() is not None and not db.execute(stale).rowcount), 1800
            )
        if retrain.returncode:
            raise SystemExit(retrain.log.read_text())
        feed.play(3)
        delays = feed.delays()
    return {name: delays[part] for name, part in parts.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", default="news")
    delays = measure(parser.parse_args().log)
    figures = {phase: np.percentile(values, [50, 99]) for phase, values in delays.items()}
    missed = [f"{phase} p99 of {limit} ms" for phase, limit in MUST_REACH_MS.items() if figures[phase][1] > limit]
    if figures["stock changes"][1] > MOST_STOCK_COST * figures["steady"][1]:
        missed.append(f"a p99 with stock changes of {MOST_STOCK_COST} times the steady one")
    finish(
        "latency",
        "; ".join(f"{phase} median {p50:.0f} ms, p99 {p99:.0f} ms" for phase, (p50, p99) in figures.items()),
        missed,
    )
