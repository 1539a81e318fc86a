"""Every command and route in turn, on default settings, as an operator would call them.

The log is a shared one by name, or `SHAPE:EVENTS`, such as `skewed:30000000`, for a simulated one. The same run
measures an idle deployment, a restart, a rollback, and a refresh by one worker and by two.
"""

import argparse
import http.client
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import polars as pl
import psutil

from benchmarks import data_file, finish, idle, live, restart
from benchmarks.simulated import simulated_events
from tests.system import System, free_port


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def stop_all(*processes: subprocess.Popen) -> None:
    for process in processes:
        process.terminate()
        process.wait()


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


def measure(system: System, log: pl.DataFrame, audit: bool, idle_seconds: float) -> tuple[dict[str, str], list[str]]:
    """The figures, and the targets that they miss."""
    figures: dict[str, str] = {}

    def note(name: str, figure: str) -> None:
        figures[name] = figure
        print(f"{name:45}{figure}", flush=True)

    # A few events give a model to roll back to. Then come the history, a worker's backlog, and more for the restart.
    few, unsaved = min(5_000, len(log) // 10), min(restart.MOST_QUEUED, len(log) // 5)
    start = len(log) - unsaved
    end = start + min(200_000, unsaved // 2)
    log[few:start].write_parquet(system.folder / "history.parquet")
    users, item = log[:start]["user_id"].unique(), log[:start]["item_id"].mode()[0]
    note("--help", f"{seconds(lambda: system.cli('--help')):.2f} s")
    note("migrate", f"{seconds(lambda: system.cli('migrate')):.1f} s")
    restart.train_earlier_model(system, log[:few])
    note("import", f"{(start - few) / seconds(lambda: system.cli('import', 'history.parquet')):,.0f} events/s")

    system.cli("retrain", "--force")  # before the scheduler can ask for one of its own
    scheduler, unfinished = system.spawn("scheduler"), "SELECT 1 FROM retrains WHERE finished_at IS NULL"
    stop, peaks = threading.Event(), [0.0]
    threading.Thread(target=peak_megabytes_of_children, args=(scheduler.pid, stop, peaks)).start()
    taken = seconds(lambda: system.eventually(lambda: time.sleep(0.25) or not system.sql(unfinished), 3600))
    note("first retrain", f"{taken:.0f} s, {max(peaks):,.0f} MB")
    stop.set()
    report = max(system.cli_json("models"), key=lambda model: model["version"])["report"]
    note(
        "  of which",
        ", ".join(f"{k} {v:.0f} s" for k, v in ({"read": report["read_seconds"]} | report["seconds"]).items()),
    )

    worker = system.spawn("worker")
    live.await_fresh(system)
    [(span,)] = system.sql("SELECT (max(revision) - min(revision)) / 1e6 FROM users")
    note("refresh", f"{len(users) / float(span):,.0f} users/s" if span else "in one step")
    live.checkpoint(system)
    shares = idle.idle_shares(system, {"worker": worker, "scheduler": scheduler}, idle_seconds)
    parts = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
    note("idle", f"{sum(shares.values()):.2%} of a core: {parts}")
    stop_all(scheduler)
    backlog = live.records(log[start:end])
    revealed = live.reveal(system, backlog)
    system.eventually(lambda: live.logged(system) >= end, 1800)
    ended = time.time()
    note("worker", f"{len(backlog) / (ended - revealed):,.0f} events/s, {live.megabytes(worker):,.0f} MB")

    for route, milliseconds in time_routes(
        system, users.sample(200, with_replacement=True, seed=0).to_list(), item
    ).items():
        note(f"GET {route.replace(item, '{}') if 'items' in route else route}", f"{milliseconds:.1f} ms")
    stop_all(worker)

    log[end:].write_parquet(system.folder / "later.parquet")
    system.cli("import", "later.parquet")
    restarted, rolled_back, scheduler = restart.restart_and_roll_back(system)
    note("restart", f"{restarted:.1f} s, with {unsaved:,} events since the checkpoint")
    note("rollback", f"{rolled_back:.1f} s")
    workers = [system.spawn("worker")]
    alone, _ = idle.refresh_rate(system, workers, 10)
    workers.append(system.spawn("worker"))
    both, split = idle.refresh_rate(system, workers, 10)
    note(
        "refresh by one worker, and by two",
        f"{alone:,.0f} and {both:,.0f} lists/s, CPU split {split[0]:.0%} to {split[1]:.0%}",
    )
    stop_all(scheduler, *workers)

    [(size,)] = system.sql("SELECT pg_total_relation_size('events') + pg_total_relation_size('users')")
    note("disk", f"{size / len(log):.0f} bytes/event")
    commands = [["status"], ["recommend", users[0]], ["erase", users[0]]] + [["verify"], ["rebuild"]] * audit
    for command in commands:
        note(command[0], f"{seconds(lambda command=command: system.cli(*command)):.1f} s")
    missed = [f"a trend within {restart.MOST_SECONDS} s"] * (max(restarted, rolled_back) >= restart.MOST_SECONDS)
    return figures, missed + [f"idle under {idle.MOST_IDLE_SHARE:.0%}"] * (sum(shares.values()) >= idle.MOST_IDLE_SHARE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", default="news")
    parser.add_argument("--no-audit", action="store_true", help="leave out verify and rebuild")
    parser.add_argument("--idle-seconds", type=float, default=60)
    arguments = parser.parse_args()
    shape, _, count = arguments.log.partition(":")
    events = simulated_events(int(count), shape) if count else live.numbered(data_file(shape))
    with live.running_servers() as (environment, folder), live.default_system(environment, folder, 2) as system:
        figures, missed = measure(system, events, not arguments.no_audit, arguments.idle_seconds)
    shown = "import", "first retrain", "refresh", "worker", "idle", "restart", "rollback"
    finish(f"wide {arguments.log}", "; ".join(f"{name} {figures[name]}" for name in shown), missed)
