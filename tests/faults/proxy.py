"""Loopback relays to Postgres, which can swallow the reply to a COMMIT, go silent, or switch servers."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url, relay):
        super().__init__(("127.0.0.1", 0), relay)
        self.upstream = "127.0.0.1", urlsplit(url).port
        self.url = url.replace(f":{self.upstream[1]}/", f":{self.server_address[1]}/")
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()


class SwitchingProxy(_Proxy):
    """Like a load balancer, it keeps each connection open and on the server that it began with."""

    def __init__(self, url):
        self.open, self.silent, self.silence_new = set(), set(), False
        super().__init__(url, _SilentRelay)

    def go_silent(self, for_new_connections=False):
        """From now on, take what the open connections send and pass nothing on, either way."""
        self.silence_new = for_new_connections
        self.silent |= self.open


class _SilentRelay(socketserver.BaseRequestHandler):
    def handle(self):
        client, proxy = self.request, self.server
        (proxy.silent if proxy.silence_new else proxy.open).add(client)
        with suppress(OSError), socket.create_connection(proxy.upstream) as postgres:
            for end in (client, postgres):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while client not in proxy.silent:
                for source in select.select([client, postgres], [], [], 0.05)[0]:
                    if not (data := source.recv(2**18)):
                        return
                    if client not in proxy.silent:
                        (postgres if source is client else client).sendall(data)
            while client.recv(2**18):
                pass


class CommitLosingProxy(_Proxy):
    def __init__(self, url):
        self.to_lose = threading.Semaphore(0)
        self.lost = 0
        super().__init__(url, _Relay)

    def lose_next_commit(self):
        """Of a transaction that appended to the log."""
        self.to_lose.release()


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
