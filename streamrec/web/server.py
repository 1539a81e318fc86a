"""The `serve` service: the socket, the HTTP server, and whether it is ready."""

import asyncio
import socket
import threading
import time

import uvicorn

from streamrec.errors import OutageError, StreamrecError
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.runtime.health import Health
from streamrec.services.runtime.logs import logger
from streamrec.settings.services import HttpSettings
from streamrec.web.app import create_app
from streamrec.web.backend import Backend
from streamrec.web.guard import is_loopback, tokens_of
from streamrec.web.listening import listen

_WATCH_SECONDS = 0.5
_SILENCE_SECONDS = 5
_DRAIN_SECONDS = 20


class WebServer:
    def __init__(self, deployment: Deployment) -> None:
        settings = deployment.settings.http
        self.health = Health()
        self.others: list[Health] = []  # of this process's other services, which /healthz and /readyz answer for too
        self._listener = _listen(settings)
        try:
            self._backend = Backend(deployment, lambda: [self.health, *self.others])
        except BaseException:
            self._listener.close()
            raise
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://{f'[{settings.host}]' if ':' in settings.host else settings.host}:{self.port}"
        self._not_ready: str | None = "starting"
        self._asked_at: float | None = None  # of a question that Postgres has yet to answer
        self._failure: Exception | None = None

    def run(self, stop: threading.Event) -> None:
        config = uvicorn.Config(
            create_app(self._backend),
            log_config=None,
            access_log=False,  # paths hold user ids
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        watcher = threading.Thread(target=self._watch, args=[stop], name="readiness", daemon=True)
        with self._listener, self._backend:
            watcher.start()
            logger.info("server_started", url=self.url)
            try:
                asyncio.run(self._serve(uvicorn.Server(config), stop), loop_factory=config.get_loop_factory())
            finally:
                stop.set()
                watcher.join(_SILENCE_SECONDS)
        if self._failure:
            raise self._failure
        logger.info("server_stopped")

    async def _serve(self, server: uvicorn.Server, stop: threading.Event) -> None:
        serving = asyncio.create_task(server.serve([self._listener]))
        while not serving.done():
            silent = (asked_at := self._asked_at) and time.monotonic() > asked_at + _SILENCE_SECONDS
            self.health.beat("Postgres does not answer" if silent else self._not_ready)
            server.should_exit = stop.is_set()
            await asyncio.wait([serving], timeout=0.1)
        await serving

    def _watch(self, stop: threading.Event) -> None:
        """On its own thread, so that neither a frozen database nor a compiling kernel holds up the health checks."""
        try:
            while not stop.is_set():
                self._not_ready = self._outage()
                stop.wait(_WATCH_SECONDS)
        except Exception as error:
            self._failure = error
            stop.set()

    def _outage(self) -> str | None:
        self._asked_at = time.monotonic()
        try:
            self._backend.check_database()
            self._asked_at = None
            self._backend.warm_up()
        except OutageError as error:
            if str(error) != self._not_ready:
                logger.warning("not_ready", cause=str(error))
            return str(error)
        finally:
            self._asked_at = None
        return None


def _listen(settings: HttpSettings) -> socket.socket:
    place, token = f"{settings.host}:{settings.port}", tokens_of(settings)[0]

    def require_token(address: str) -> None:
        if token is None and not is_loopback(address):
            raise StreamrecError(f"to listen on {place}, which is not loopback, set STREAMREC_HTTP__TOKEN")

    return listen(settings.host, settings.port, "http.port", require_token)
