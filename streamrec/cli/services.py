"""The long-running commands."""

import gc
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol
lazy from concurrent.futures import ThreadPoolExecutor, wait

from streamrec.cli.terminal import ConfigOption, connect
lazy from streamrec.services.monitor import Monitor
lazy from streamrec.services.runtime.deployment import Deployment
lazy from streamrec.services.runtime.health import Health
lazy from streamrec.services.runtime.logs import log_to_standard_error
lazy from streamrec.services.scheduler.loop import Scheduler
lazy from streamrec.services.worker.loop import Worker
lazy from streamrec.web.probes import probes
lazy from streamrec.web.server import WebServer


class Service(Protocol):
    health: Health

    def run(self, stop: threading.Event) -> None: ...


def worker(config: ConfigOption = None) -> None:
    """Turn events into lists. Start as many as the events topic has partitions."""
    _run(config, lambda deployment: [Worker(deployment)])


def scheduler(config: ConfigOption = None) -> None:
    """Retrain, keep the trend current and repair the output topic. Replicas stand by."""
    _run(config, lambda deployment: [Scheduler(deployment)])


def serve(config: ConfigOption = None) -> None:
    """Serve the HTTP API and the dashboard."""
    _run(config, lambda deployment: [WebServer(deployment)])


def run(config: ConfigOption = None) -> None:
    """A worker, the scheduler and the HTTP server in one process."""
    _run(config, lambda deployment: _together(WebServer(deployment), Worker(deployment), Scheduler(deployment)))


def _together(server: WebServer, *others: Service) -> list[Service]:
    server.others = [service.health for service in others]
    return [server, *others]


def _tune_interpreter() -> None:
    sys.setswitchinterval(0.0005)  # a thread back from Postgres would otherwise wait 5 ms for a busy one
    gc.freeze()


def _run(config: Path | None, build: Callable[[Deployment], list[Service]]) -> None:
    """Run each service on a thread until a signal comes or one fails, then wait for all to stop."""
    log_to_standard_error()
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with connect(config) as deployment:
        services = build(deployment)
        _tune_interpreter()
        healths = [service.health for service in services]
        with Monitor(deployment).running(), probes(deployment.settings.http, healths), ThreadPoolExecutor() as pool:
            runs = [pool.submit(service.run, stop) for service in services]
            for running in runs:
                running.add_done_callback(lambda _: stop.set())
            # Any thread may receive a signal, and its handler waits until this one wakes.
            while wait(runs, timeout=0.2).not_done:
                pass
            for running in runs:
                running.result()
