"""A throw-away installation: local servers, and a worker and a scheduler in processes of their own."""

import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec

from streamrec.demo.display_state import SECOND_SLOT
from streamrec.errors import StreamrecError
from streamrec.local.process import Guarded, uninterrupted
from streamrec.local.servers import local_servers
from streamrec.progress import Progress
from streamrec.services.runtime.deployment import Deployment
from streamrec.settings import PREFIX, Settings

_NEED_A_CATALOG = {"where", "max_per", "boost", "pin", "reserve"}


class Installation:
    """Starts the servers. Closing `stack` stops every process and deletes all data."""

    def __init__(self, tables: dict[str, Any], progress: Progress, stack: ExitStack) -> None:
        self._stack = stack
        self._servers = servers = stack.enter_context(local_servers(progress=progress))
        self._tables = tables
        self._services: dict[str, Guarded] = {}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamrec-demo-")))
        addresses = {"database_url": servers.postgres.url(), "kafka_brokers": servers.kafka.brokers}
        self.deployment = stack.enter_context(Deployment(Settings.model_validate(self._tables | addresses)))

    def start(self, service: str) -> None:
        """Run `streamrec SERVICE`, with its output in a file."""
        outside = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
        tables = {PREFIX + name.upper(): msgspec.json.encode(table).decode() for name, table in self._tables.items()}
        log = self._stack.enter_context(self._log(service).open("w"))
        command = [sys.executable, "-P", "-m", "streamrec", service]
        with uninterrupted():
            process = Guarded(command, log, stdout=log, env=outside | tables | self._servers.environment)
            self._services[service] = process
            self._stack.callback(process.end, kill=True)  # nothing that it could finish is kept

    def require_running(self) -> None:
        for server in self._servers:
            if not server.running:
                raise StreamrecError(f"the demo's {server.name} stopped; its log ends: {_last_line(server.log)}")
        for service, process in self._services.items():
            if process.poll() is not None:
                raise StreamrecError(f"the demo's {service} stopped; its log ends: {_last_line(self._log(service))}")

    def _log(self, service: str) -> Path:
        return self.folder / f"{service}.log"


def demo_tables(user_settings: Settings) -> dict[str, Any]:
    """The demo's settings: those of the user's that shape lists, and none that names a server, a topic or a port."""
    ranking = user_settings.ranking.model_dump(mode="json", exclude_unset=True, exclude=_NEED_A_CATALOG)
    return {
        "events": user_settings.events.model_dump(mode="json", exclude_unset=True),
        "model": user_settings.model.model_dump(mode="json", exclude_unset=True, exclude={"cluster_address"}),
        "ranking": {"trend_interval_seconds": 5} | ranking,
        "slots": {SECOND_SLOT: {"allow_repeats": "only", "list_length": 5, "push": True}},
        "scheduler": {"min_events": 1, "retrain_on_growth": 0},
        "kafka": {"partitions": 1},
    }


def _last_line(log: Path) -> str:
    line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    with suppress(ValueError, LookupError, TypeError):  # not a line of the JSON log
        line = msgspec.json.decode(line)["event"]
    return line.removeprefix("streamrec: ")[:300] or "(empty)"
