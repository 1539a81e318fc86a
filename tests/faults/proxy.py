"""A loopback relay to Postgres that can swallow the reply to a COMMIT."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class CommitLosingProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = "127.0.0.1", urlsplit(url).port
        self.url = url.replace(f":{self.upstream[1]}/", f":{self.server_address[1]}/")
        self.to_lose = threading.Semaphore(0)
        self.lost = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def lose_next_commit(self):
        """Of a transaction that appended to the log."""
        self.to_lose.release()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client, appended = self.request, False
        with suppress(OSError), socket.create_connection(self.server.upstream) as postgres:
            for end in (client, postgres):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, postgres], [], [])[0][0]).recv(2**18):
                (postgres if source is client else client).sendall(data)
                appended |= source is client and b"COPY events" in data
                if source is client and data.endswith(b"COMMIT\0"):
                    if appended and self.server.to_lose.acquire(blocking=False):
                        committed = False
                        with suppress(OSError):  # a rival may have ended this connection
                            committed = b"COMMIT" in postgres.recv(1024)
                        self.server.lost += committed
                        if not committed:
                            self.server.lose_next_commit()
                        return
                    appended = False
