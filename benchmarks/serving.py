"""Lists over HTTP, one request at a time, with rules, on a catalogue of a million simulated items."""

import http.client
import json
import random
import statistics
import sys
import time
from contextlib import suppress

import numpy as np
import polars as pl

from benchmarks import finish, live
from benchmarks.simulated import simulated_events
from tests.system import free_port

EVENTS, REQUESTS, MOST_MILLISECONDS = 1_000_000, 300, 5
SETTINGS = {
    "ranking": {"where": {"department": {"not": ["d1", "d2"]}}, "max_per": {"category": 2}},
    "slots": {
        "deals": {"where": {"price": {"max": 5}}, "boost": [{"where": {"brand": "b3"}, "by": 2}]},
        "again": {"allow_repeats": "only"},
        "alike": {"where": {"department": {"same": True}}},
    },
}


def catalogue(size: int) -> pl.DataFrame:
    """An item's category is its taste in the simulated log."""
    rng, key = np.random.default_rng(0), np.arange(size)
    numbers = {"department": key % 20, "category": key % 100, "brand": rng.integers(5_000, size=size)}
    texts = {name: name[0] + pl.Series(values).cast(pl.String) for name, values in numbers.items()}
    return pl.DataFrame({"item_id": key, "available": True, "price": rng.integers(50, 5_000, size) / 100} | texts)


def kinds(user: str, item: str, rng: random.Random) -> dict[str, tuple[str, dict | None]]:
    """Each one's path, and its body if it is a POST."""
    own, others = f"/users/{user}/recommendations", [str(rng.randrange(5_000)) for _ in range(100)]
    return {
        "user": (own, None),
        "deals": (f"{own}?slot=deals", None),
        "again": (f"{own}?slot=again", None),
        "where": (f"{own}?where=department:d{rng.randrange(3, 20)}&exclude={item}", None),
        "trending": ("/trending", None),
        "basket": ("/recommendations", {"user_id": user, "items": others[:3]}),
        "search": ("/recommendations", {"user_id": user, "only": others}),
        "similar": (f"/items/{item}/similar", None),
        "similar, same": (f"/items/{item}/similar?slot=alike", None),
        "together": (f"/items/{item}/together", None),
    }


def milliseconds(connection: http.client.HTTPConnection, path: str, body: dict | None) -> float:
    started = time.perf_counter()
    connection.request("POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    assert response.status == 200, answer
    return (time.perf_counter() - started) * 1000


def is_ready(port: int) -> bool:
    with suppress(OSError, AssertionError):
        return milliseconds(http.client.HTTPConnection("127.0.0.1", port), "/readyz", None) > 0
    return False


if __name__ == "__main__":
    size, log, port = int(sys.argv[1]) if sys.argv[1:] else 1_000_000, simulated_events(EVENTS), free_port()
    with (
        live.running_servers() as (environment, folder),
        live.default_system(environment, folder, http={"port": port}, **SETTINGS) as system,
    ):
        catalogue(size).write_parquet(folder / "items.parquet")
        system.cli("migrate")
        started = time.monotonic()
        system.cli("import", "items.parquet")
        print(f"{size:,} items were imported in {time.monotonic() - started:.0f} s")
        live.load(system, log).terminate()
        live.checkpoint(system)
        started, server = time.monotonic(), system.spawn("serve")
        system.eventually(lambda: is_ready(port), 600)
        print(f"serve was ready in {time.monotonic() - started:.0f} s, with {live.megabytes(server):,.0f} MB")
        connection, rng, times = http.client.HTTPConnection("127.0.0.1", port), random.Random(0), {}
        for user, item in log.sample(REQUESTS, seed=0).select("user_id", "item_id").rows():
            for name, request in kinds(user, item, rng).items():
                times.setdefault(name, []).append(milliseconds(connection, *request))
    medians = {name: statistics.median(each) for name, each in times.items()}
    print("the slowest, in ms:", ", ".join(f"{name} {max(each):.0f}" for name, each in times.items()))
    finish(
        "serving",
        "median ms: " + ", ".join(f"{name} {median:.1f}" for name, median in medians.items()),
        [f"{name} under {MOST_MILLISECONDS} ms" for name, median in medians.items() if median > MOST_MILLISECONDS],
    )
