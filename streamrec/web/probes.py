"""`/healthz`, `/readyz` and `/metrics` for workers and schedulers, which serve nothing else."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler

from streamrec.services.runtime.health import Health
from streamrec.settings.services import HttpSettings
from streamrec.web.listening import listen


@contextmanager
def probes(settings: HttpSettings, services: Sequence[Health]) -> Iterator[None]:
    if settings.probe_port is None:
        yield
        return

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            status, text = _answer(path, services)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    listener = listen(settings.host, settings.probe_port, "http.probe_port")
    server = ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    with server:
        threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _answer(path: str, services: Sequence[Health]) -> tuple[int, str]:
    if path not in ("/healthz", "/readyz"):
        return 404, "not found"
    reasons = [service.not_alive or (service.not_ready if path == "/readyz" else None) for service in services]
    reason = next(filter(None, reasons), None)
    return (503, reason) if reason else (200, "ok")
