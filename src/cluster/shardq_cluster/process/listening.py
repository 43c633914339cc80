"""Listening sockets, and their TLS."""

import socket
import ssl
from collections.abc import Callable

from shardq._addresses import split_address
from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.errors import Refused, quoted
from shardq_cluster.security.tls import Tls


def listening_socket(address: str) -> socket.socket:
    try:
        host, port = split_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server(
            (host, port), family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except ValueError as error:
        raise Refused(f"The address {quoted(address)} {error}.") from None
    except OSError as error:
        reason = (error.strerror or str(error)).split(" (while")[0]
        raise Refused(f"Cannot listen on {address}: {reason}.") from None


def renewing_context(
    config: ConfigWatcher, choose: Callable[[Tls], ssl.SSLContext]
) -> ssl.SSLContext | None:
    """Each handshake gets the certificate that is in force."""

    def use_latest(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        if tls := config.credentials.tls:
            connection.context = choose(tls)

    if not config.credentials.tls:
        return None
    context = choose(config.credentials.tls)
    context.sni_callback = use_latest
    return context
