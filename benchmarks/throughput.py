"""How many lists a second one `serve` gives over HTTP, with a p99 under 25 ms.

Requests come at random moments, at a rate that rises until that limit is passed. Each is timed from when it was due,
so a server that falls behind cannot slow the requests down. The scheduler, Postgres and the client share the cores.
"""

import argparse
import asyncio
import json
import random
import re
import time
from urllib.parse import quote

import numpy as np
import uvloop

from benchmarks import data_file, finish, live
from benchmarks.serving import is_ready
from tests.system import free_port

RATES, SECONDS, CONNECTIONS = (250, 500, 750, 1_000, 1_250, 1_500, 2_000, 2_500, 3_000, 4_000), 8, 128
MOST_MILLISECONDS, MUST_REACH = 25, 1_000
_HEADERS = "HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length"


def for_user(user: str, item: str) -> bytes:
    return f"GET /users/{quote(user, safe='')}/recommendations {_HEADERS}: 0\r\n\r\n".encode()


def with_item_in_view(user: str, item: str) -> bytes:
    body = json.dumps({"user_id": user, "items": [item]})
    return f"POST /recommendations {_HEADERS}: {len(body)}\r\n\r\n{body}".encode()


async def delays(port: int, requests: list[bytes], rate: int) -> list[float]:
    """In ms. A client library would take more of the two cores than the server does."""
    due: asyncio.Queue[float] = asyncio.Queue()
    taken, rng = [], random.Random(rate)

    async def client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while since := await due.get():
            writer.write(rng.choice(requests))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert body.count(b'"item_id"') == 20, body
            taken.append((time.perf_counter() - since) * 1000)
        writer.close()

    async with asyncio.TaskGroup() as clients:
        for _ in range(CONNECTIONS):
            clients.create_task(client(*await asyncio.open_connection("127.0.0.1", port)))
        moment = time.perf_counter()
        for _ in range(rate * SECONDS):
            moment += rng.expovariate(rate)
            while (early := moment - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            due.put_nowait(moment)
        for _ in range(CONNECTIONS):
            due.put_nowait(0)
    return taken


def highest_rate(port: int, requests: list[bytes]) -> int:
    best = 0
    for rate in RATES:
        median, p99 = np.percentile(uvloop.run(delays(port, requests, rate)), [50, 99])
        print(f"{rate:,} a second: median {median:.1f} ms, p99 {p99:.1f} ms")
        if p99 > MOST_MILLISECONDS:
            break
        best = rate
    return best


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", default="listens")
    log, port = live.numbered(data_file(parser.parse_args().log)), free_port()
    visits = log.sample(50_000, seed=0).select("user_id", "item_id").rows()
    with (
        live.running_servers() as (environment, folder),
        live.default_system(environment, folder, http={"port": port}) as system,
    ):
        live.load(system, log)
        live.checkpoint(system)
        system.spawn("serve")
        system.eventually(lambda: is_ready(port), 600)
        rates = {
            kind.__name__.replace("_", " "): highest_rate(port, [kind(*visit) for visit in visits])
            for kind in (for_user, with_item_in_view)
        }
    finish(
        "throughput",
        "lists a second: " + ", ".join(f"{rate:,} {kind}" for kind, rate in rates.items()),
        [f"{MUST_REACH:,} {kind}" for kind, rate in rates.items() if rate < MUST_REACH],
    )
