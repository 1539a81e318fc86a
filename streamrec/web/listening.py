"""The listening socket of `serve`, and of the other services' probes."""

import socket
from collections.abc import Callable

from streamrec.errors import StreamrecError


def listen(host: str, port: int, port_setting: str, vet: Callable[[str], None] = lambda address: None) -> socket.socket:
    """Listen on an IPv4 or IPv6 address, or a name. `::` is every address of both, or of IPv4 where IPv6 is off.

    `vet` may refuse the address before it is bound.
    """
    both = host == "::" and socket.has_dualstack_ipv6()
    try:
        found = socket.getaddrinfo("0.0.0.0" if host == "::" and not both else host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0])  # IPv4, where a name has both
        vet(str(address[0]))
        listener = socket.create_server(address, family=family, dualstack_ipv6=both)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StreamrecError(f"cannot listen on {host}:{port}: {cause}; see http.host and {port_setting}") from None
    # Connections inherit this. Without it, each body waits some 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
