"""`/healthz`, `/readyz` and `/metrics` for workers and schedulers, which serve nothing else."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamrec.errors import StreamrecError
from streamrec.services.runtime.health import Health
from streamrec.settings.services import HttpSettings


@contextmanager
def probes(settings: HttpSettings, services: Sequence[Health]) -> Iterator[None]:
    if settings.probe_port is None:
        yield
        return

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = _answer(self.path.partition("?")[0], services)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer((settings.host, settings.probe_port), Handler)
    except OSError as error:
        raise StreamrecError(f"cannot listen on {settings.host}:{settings.probe_port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _answer(path: str, services: Sequence[Health]) -> tuple[int, str, bytes]:
    if path == "/metrics":
        return 200, CONTENT_TYPE_LATEST, generate_latest()
    if path not in ("/healthz", "/readyz"):
        return 404, "text/plain", b"not found\n"
    reasons = [service.not_alive or (service.not_ready if path == "/readyz" else None) for service in services]
    reason = next(filter(None, reasons), None)
    return 503 if reason else 200, "text/plain; charset=utf-8", f"{reason or 'ok'}\n".encode()
