"""Loopback relays that can cut connections, go silent, switch servers, or swallow the reply to a COMMIT."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from multiprocessing.managers import BaseManager
from urllib.parse import urlsplit


class Proxy(socketserver.ThreadingTCPServer):
    """Like a load balancer, it keeps each connection open and on the server that it began with."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = "127.0.0.1", port
        self.open, self.silent, self.silence_new = set(), set(), False
        self.to_lose, self.lost = threading.Semaphore(0), 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *failure):
        self.cut()
        self.shutdown()
        self.server_close()

    def port(self):
        return self.server_address[1]

    def cut(self, only_silent=False):
        """Close the open connections."""
        for client in self.open & self.silent if only_silent else self.open.copy():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        self.silent.clear()

    def go_silent(self, for_new_connections=False):
        """From now on, take what the open connections send and pass nothing on either way, not even their closing."""
        self.silence_new = for_new_connections
        self.silent |= self.open.copy()

    def take_new_connections(self):
        self.silence_new = False

    def lose_next_commit(self):
        """Of a Postgres transaction that appended to the log."""
        self.to_lose.release()

    def commits_lost(self):
        return self.lost


class PostgresProxy(Proxy):
    def __init__(self, url):
        super().__init__(urlsplit(url).port)
        self.url = url.replace(f":{self.upstream[1]}/", f":{self.port()}/")


class ProxyProcess(BaseManager):
    """`Proxy(port)` makes one in another process, where it need not wait for this one's interpreter lock."""


ProxyProcess.register("Proxy", Proxy)


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client, proxy = self.request, self.server
        proxy.open.add(client)
        with suppress(OSError):
            if proxy.silence_new:
                proxy.silent.add(client)
                self.swallow(client)
            else:
                with socket.create_connection(proxy.upstream) as server:
                    self.relay(client, server)
                    if client in proxy.silent:
                        self.swallow(client, server)
        proxy.open.discard(client)

    def relay(self, client, server):
        proxy, appended = self.server, False
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source in _readable(client, server):
            if client in proxy.silent or not (data := source.recv(2**18)):
                return
            (server if source is client else client).sendall(data)
            appended |= source is client and b"COPY events" in data
            if source is client and data.endswith(b"COMMIT\0"):
                if appended and proxy.to_lose.acquire(blocking=False):
                    return self.lose_reply(server)
                appended = False

    def lose_reply(self, server):
        with suppress(OSError):  # a rival may have ended this connection
            if b"COMMIT" in server.recv(1024):
                self.server.lost += 1
                return
        self.server.lose_next_commit()

    def swallow(self, *ends):
        """Until each end has closed by itself."""
        for end in ends:
            with suppress(OSError):
                while end.recv(2**18):
                    pass


def _readable(*ends):
    poll, by_number = select.poll(), {end.fileno(): end for end in ends}
    for end in ends:
        poll.register(end, select.POLLIN)
    while True:
        yield from (by_number[number] for number, _ in poll.poll())
