"""`streamrec local`."""

import shlex
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.terminal import JsonOption, interrupt_once, print_json, progress_bar
from streamrec.errors import StreamrecError
lazy from streamrec.local.process import failure_line
lazy from streamrec.local.server import LocalServer
lazy from streamrec.local.servers import local_servers, replicated_servers

DataOption = Annotated[
    Path | None, typer.Option("--data", metavar="FOLDER", help="Keep the data here between runs. Default: discard it.")
]
ReplicatedOption = Annotated[
    bool, typer.Option("--replicated", help="Run three Kafka brokers, and Postgres with a synchronous standby.")
]


def local(data: DataOption = None, replicated: ReplicatedOption = False, as_json: JsonOption = False) -> None:
    """Run Kafka and Postgres on this machine, with no Docker, until stopped."""
    if sys.platform == "win32":
        raise StreamrecError("local servers need Linux or macOS; on Windows, use WSL or docker-compose.yml")
    interrupt_once()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with progress_bar() as progress:
            if replicated:
                cluster = stack.enter_context(replicated_servers(data, progress))
                environment, servers = cluster.environment, cluster.servers
            else:
                pair = stack.enter_context(local_servers(data, progress))
                environment, servers = pair.environment, list(pair)
        if as_json:
            print_json(environment)
        else:
            exports = (f"export {name}={shlex.quote(value)}" for name, value in environment.items())
            print("\n".join(exports), flush=True)
        print("Kafka and Postgres are ready. Ctrl-C stops them.", file=sys.stderr)
        _watch(servers, cluster.can_work if replicated else lambda: False)


def _watch(servers: list[LocalServer], can_work: Callable[[], bool]) -> None:
    """Say which servers stop, and raise once the others cannot work without them."""
    while True:
        time.sleep(0.2)
        for ended in [server for server in servers if not server.running]:
            servers.remove(ended)
            log_tail = ended.log.read_text(errors="replace").splitlines()[-20:]
            news = f"{ended.name} stopped by itself; its log ends: {failure_line(log_tail)}"
            if not can_work():
                raise StreamrecError(news)
            print(news, file=sys.stderr)
