"""Every command and route in turn, on default settings, as an operator would call them.

The log is a shared one by name, or `SHAPE:EVENTS`, such as `skewed:30000000`, for a simulated one.
"""

import argparse
import http.client
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import polars as pl
import psutil

from benchmarks import data_file, finish, live
from benchmarks.simulated import simulated_events
from tests.system import System, free_port


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_megabytes_of_children(parent: int, stop: threading.Event, peaks: list[float]) -> None:
    while not stop.wait(0.2):
        with suppress(psutil.Error):
            peaks += [child.memory_info().rss / 1e6 for child in psutil.Process(parent).children()]


def time_routes(system: System, users: list[str], item: str) -> dict[str, float]:
    """Median ms of each, on one kept-alive connection."""
    system.configure(http={"port": free_port()})
    server = system.spawn("serve")
    connection = http.client.HTTPConnection("127.0.0.1", system.settings.http.port)

    def get(path: str) -> bool:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return bool(response.read()) and response.status == 200
        except OSError:
            connection.close()
            return False

    system.eventually(lambda: get("/readyz"))
    routes = ["/users/{}/recommendations", "/users/{}/recommendations?explain=true", f"/items/{item}/similar"]
    routes += ["/trending", "/status", "/models", "/metrics", "/"]
    if failing := [route for route in routes if not get(route.format(users[0]))]:
        raise SystemExit(f"{failing} did not answer")
    times = {r: statistics.median(seconds(lambda r=r, u=u: get(r.format(u))) for u in users) * 1000 for r in routes}
    server.terminate()
    return times


def measure(system: System, log: pl.DataFrame, audit: bool) -> dict[str, str]:
    figures: dict[str, str] = {}

    def note(name: str, figure: str) -> None:
        figures[name] = figure
        print(f"{name:45}{figure}")

    start = len(log) - min(200_000, len(log) // 10)
    log[:start].write_parquet(system.folder / "history.parquet")
    users, item = log[:start]["user_id"].unique(), log[:start]["item_id"].mode()[0]
    note("--help", f"{seconds(lambda: system.cli('--help')):.2f} s")
    note("migrate", f"{seconds(lambda: system.cli('migrate')):.1f} s")
    note("import", f"{start / seconds(lambda: system.cli('import', 'history.parquet')):,.0f} events/s")

    waiting, scheduler = system.spawn("retrain", "--wait", "--force"), system.spawn("scheduler")
    stop, peaks = threading.Event(), [0.0]
    threading.Thread(target=peak_megabytes_of_children, args=(scheduler.pid, stop, peaks)).start()
    note("first retrain", f"{seconds(waiting.wait):.0f} s, {max(peaks):,.0f} MB")
    stop.set()
    system.eventually(lambda: not system.sql("SELECT 1 FROM retrains WHERE finished_at IS NULL"), 3600)
    report = system.cli_json("models")[-1]["report"]
    note(
        "  of which",
        ", ".join(f"{k} {v:.0f} s" for k, v in ({"read": report["read_seconds"]} | report["seconds"]).items()),
    )

    worker = system.spawn("worker")
    live.await_fresh(system)
    [(span,)] = system.sql("SELECT (max(revision) - min(revision)) / 1e6 FROM users")
    note("refresh", f"{len(users) / float(span):,.0f} users/s" if span else "in one step")
    scheduler.terminate()
    scheduler.wait()
    live.checkpoint(system)
    backlog = live.records(log[start:])
    revealed = live.reveal(system, backlog)
    system.eventually(lambda: live.logged(system) >= len(log), 1800)
    ended = time.time()
    note("worker", f"{len(backlog) / (ended - revealed):,.0f} events/s, {live.megabytes(worker):,.0f} MB")

    for route, milliseconds in time_routes(
        system, users.sample(200, with_replacement=True, seed=0).to_list(), item
    ).items():
        note(f"GET {route.replace(item, '{}') if 'items' in route else route}", f"{milliseconds:.1f} ms")
    [(size,)] = system.sql("SELECT pg_total_relation_size('events') + pg_total_relation_size('users')")
    note("disk", f"{size / len(log):.0f} bytes/event")
    commands = [["status"], ["recommend", users[0]], ["erase", users[0]]] + [["verify"], ["rebuild"]] * audit
    for command in commands:
        note(command[0], f"{seconds(lambda command=command: system.cli(*command)):.1f} s")
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", default="news")
    parser.add_argument("--no-audit", action="store_true", help="leave out verify and rebuild")
    arguments = parser.parse_args()
    shape, _, count = arguments.log.partition(":")
    events = simulated_events(int(count), shape) if count else live.numbered(data_file(shape))
    with live.running_servers() as (environment, folder), live.default_system(environment, folder) as system:
        figures = measure(system, events, not arguments.no_audit)
    finish(
        f"wide {arguments.log}",
        "; ".join(f"{name} {figures[name]}" for name in ("import", "first retrain", "refresh", "worker")),
        [],
    )
