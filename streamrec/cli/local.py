"""`streamrec local`."""

import shlex
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from streamrec.cli.terminal import JsonOption, interrupt_once, print_json, progress_bar
from streamrec.errors import StreamrecError
lazy from streamrec.local.process import failure_line
lazy from streamrec.local.servers import local_servers

DataOption = Annotated[
    Path | None, typer.Option("--data", metavar="FOLDER", help="Keep the data here between runs. Default: discard it.")
]


def local(data: DataOption = None, as_json: JsonOption = False) -> None:
    """Run Kafka and Postgres on this machine, with no Docker, until stopped."""
    if sys.platform == "win32":
        raise StreamrecError("local servers need Linux or macOS; on Windows, use WSL or docker-compose.yml")
    interrupt_once()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with progress_bar() as progress:
            servers = stack.enter_context(local_servers(data, progress))
        if as_json:
            print_json(servers.environment)
        else:
            exports = (f"export {name}={shlex.quote(value)}" for name, value in servers.environment.items())
            print("\n".join(exports), flush=True)
        print("Kafka and Postgres are ready. Ctrl-C stops them.", file=sys.stderr)
        while all(server.running for server in servers):
            time.sleep(0.2)
        ended = next(server for server in servers if not server.running)
        log_tail = ended.log.read_text(errors="replace").splitlines()[-20:]
        raise StreamrecError(f"{ended.name} stopped by itself; its log ends: {failure_line(log_tail)}")
