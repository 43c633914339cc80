"""The gRPC server's socket: its limits, its keep-alive and its TLS."""

import grpc

from shardq.limits import MAX_REQUEST_BYTES
from shardq_cluster.config.watcher import ConfigWatcher
from shardq_cluster.errors import Refused
from shardq_cluster.process.listening import listening_socket

# A client of one balanced address connects again this often, and so finds routers that were added.
_CONNECTION_SECONDS = 300

_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 4000),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # What a call may send before we read. Left to itself, gRPC widens this to whole requests.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    # Calls wait here for the event loop; the defaults cancel a burst of over 1,000.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 50_000),
]


def new_server(shared: bool) -> grpc.aio.Server:
    # With no grace period set, the calls in progress keep the old connection for as long as needed.
    age = ("grpc.max_connection_age_ms", int(_CONNECTION_SECONDS * 1000))
    # This is on by default, and then a second server would silently share the port.
    sharing = ("grpc.so_reuseport", int(shared))
    return grpc.aio.server(options=[*_OPTIONS, age, sharing])


def listen(server: grpc.aio.Server, address: str, config: ConfigWatcher, shared: bool) -> int:
    # gRPC says only that binding failed; a plain socket says why.
    # A shared one is reserved already, and this socket would take connections only to drop them.
    if not shared:
        listening_socket(address).close()
    try:
        if config.credentials.tls:
            return server.add_secure_port(address, _renewing_credentials(config))
        return server.add_insecure_port(address)
    except RuntimeError:
        raise Refused(f"Cannot listen on {address}.") from None


def _renewing_credentials(config: ConfigWatcher) -> grpc.ServerCredentials:
    """Each handshake gets the certificate that is in force."""
    given = config.credentials.tls

    def current() -> grpc.ServerCertificateConfiguration:
        assert given
        pair = given.key, given.certificate
        return grpc.ssl_server_certificate_configuration([pair], given.client_ca)

    def if_renewed() -> grpc.ServerCertificateConfiguration | None:
        # gRPC frees its TLS state when it gets a configuration, though another handshake may be
        # using it. Giving one for every handshake can crash the process.
        nonlocal given
        if config.credentials.tls == given:
            return None
        given = config.credentials.tls
        return current()

    mutual = config.credentials.checks_clients
    return grpc.dynamic_ssl_server_credentials(current(), if_renewed, mutual)  # type: ignore[arg-type]
