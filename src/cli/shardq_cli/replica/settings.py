"""What `shardq serve` is told by its options and variables. No message here shows a secret."""

import logging
import os
import re
import socket
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from shardq.protocol.addresses import CUT_PASSWORD, has_cut_password, split_address
from shardq_cluster.config.credentials import is_beyond_loopback
from shardq_cluster.config.file import check_section
from shardq_cluster.errors import Refused, quoted
from shardq_cluster.security.tokens import digest_of

log = logging.getLogger(__name__)

_PORTS = {"listen": 7470, "http": 7471, "link": 7480}
_TLS_VARIABLES = {
    "certificate": "SHARDQ_SERVER_CERT",
    "key": "SHARDQ_SERVER_KEY",
    "ca": "SHARDQ_SERVER_CA",
    "client_ca": "SHARDQ_CLIENT_CA",
}
_SWITCH = {"1": True, "true": True, "0": False, "false": False, "": False}
_GUESSABLE_LENGTH = 16
_REFERENCE = re.compile(r"\$\{\w+\}")


@dataclass(frozen=True)
class Settings:
    cluster: str
    # As the file has it: the DSN, or ${VARIABLE}.
    postgres: str = field(repr=False)
    allow_proxy: bool
    listen: str
    http: str
    link: str
    # Empty: found by asking the connection to Postgres.
    advertise: str
    hosts: list[str]
    plaintext: bool
    tls: dict[str, str]
    tokens: list[dict[str, Any]]


def read_settings(options: Mapping[str, str | None]) -> Settings:
    addresses = _addresses(options)
    source, cluster = _given(options, "cluster")
    check_section("cluster", {"name": cluster or "main"}, source)
    hosts = _variable("SHARDQ_HOSTS").replace(",", " ").split()
    check_section("router", {"hosts": hosts}, "SHARDQ_HOSTS")
    return Settings(
        cluster=cluster or "main",
        postgres=_postgres(options["postgres"]),
        allow_proxy=_switch("SHARDQ_ALLOW_PROXY"),
        advertise=_advertised(options, addresses["link"]),
        hosts=hosts,
        plaintext=_switch("SHARDQ_PLAINTEXT"),
        tls=_tls(hosts),
        tokens=_tokens(),
        listen=addresses["listen"],
        http=addresses["http"],
        link=addresses["link"],
    )


def check_exposure(settings: Settings) -> None:
    """Names all that is missing at once. The link has a secret of its own."""
    for_clients = list(filter(is_beyond_loopback, [settings.listen, settings.http]))
    exposed = [*for_clients, *filter(is_beyond_loopback, [settings.link])]
    lacking = []
    if for_clients and not settings.tokens:
        lacking.append("a token (set SHARDQ_ADMIN_TOKEN; `openssl rand -hex 32` makes one)")
    if exposed and not (settings.tls or settings.plaintext):
        lacking.append(
            "TLS (set SHARDQ_SERVER_CERT and SHARDQ_SERVER_KEY, or SHARDQ_PLAINTEXT=true if "
            "something else encrypts, such as your platform's proxy or network)"
        )
    if lacking:
        raise Refused(
            f"Refusing to listen on {exposed[0]} without {', and without '.join(lacking)}."
        )


def without_password(settings: Settings) -> Settings:
    """For a file that others read: a DSN that has a password is left to a variable."""
    dsn = settings.postgres
    if not _REFERENCE.fullmatch(dsn) and conninfo_to_dict(dsn).keys() & {"password", "sslpassword"}:
        return replace(settings, postgres="${SHARDQ_POSTGRES}")
    return settings


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _given(options: Mapping[str, str | None], name: str) -> tuple[str, str]:
    """Where it comes from, and its value. An option goes before its variable."""
    variable = f"SHARDQ_{name.upper()}"
    return (f"--{name}", value) if (value := options[name]) else (variable, _variable(variable))


def _switch(name: str) -> bool:
    if (text := _variable(name).lower()) not in _SWITCH:
        raise Refused(f"{name} is {quoted(text, 20)}; it must be true or false.")
    return _SWITCH[text]


def _postgres(option: str | None) -> str:
    source = next(filter(_variable, ["SHARDQ_POSTGRES", "DATABASE_URL"]), "")
    if not (option or source):
        raise Refused(
            "Say where Postgres is: set DATABASE_URL, SHARDQ_POSTGRES or --postgres to a URL such "
            "as postgresql://user:password@host/database."
        )
    name, dsn = ("--postgres", option) if option else (source, _variable(source))
    if has_cut_password(dsn):
        raise Refused(f"{name} {CUT_PASSWORD}.")
    try:
        conninfo_to_dict(dsn)
    except ProgrammingError:
        # libpq's message quotes the string, which may hold a password.
        raise Refused(
            f"{name} is not a Postgres URL such as postgresql://user:password@host/database."
        ) from None
    return option or f"${{{source}}}"


def _addresses(options: Mapping[str, str | None]) -> dict[str, str]:
    host, ports = "127.0.0.1", dict(_PORTS)
    if port := _variable("PORT"):
        if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
            raise Refused(f"PORT is {quoted(port, 20)}; it must be a number from 1 to 65535.")
        host, ports["http"] = _every_interface(), int(port)
    return {name: _address(options, name) or f"{host}:{ports[name]}" for name in ports}


def _every_interface() -> str:
    """Some platforms' private networks have only IPv6."""
    return "[::]" if socket.has_dualstack_ipv6() else "0.0.0.0"


def _address(options: Mapping[str, str | None], name: str) -> str:
    source, address = _given(options, name)
    try:
        if address and not split_address(address)[1]:
            raise ValueError("must have a port other than 0")
    except ValueError as error:
        raise Refused(f"{source} is {quoted(address)}; it {error}.") from None
    return address


def _advertised(options: Mapping[str, str | None], link: str) -> str:
    source, address = _given(options, "advertise")
    if address and not re.search(r"^[^:]*:\d+$|\]:\d+$", address):
        # A platform's variable has only the host.
        host = f"[{address.strip('[]')}]" if address.count(":") > 1 else address
        address = f"{host}:{split_address(link)[1]}"
    try:
        host = split_address(address or link)[0]
    except ValueError as error:
        raise Refused(f"{source} is {quoted(address)}; it {error}.") from None
    if host not in ("0.0.0.0", "::"):
        return address or link
    if address:
        raise Refused(
            f"{source} is {quoted(address)}; it must be an address that others can reach."
        )
    return ""


def _tls(hosts: list[str]) -> dict[str, str]:
    tls = {name: f"${{{each}}}" for name, each in _TLS_VARIABLES.items() if _variable(each)}
    if not tls:
        return {}
    if missing := [_TLS_VARIABLES[name] for name in ("certificate", "key") if name not in tls]:
        raise Refused(f"TLS also needs {' and '.join(missing)}: the path of a PEM file.")
    # Replicas share a certificate, which cannot name addresses that change at every deploy.
    names = [host for host in hosts if not host.startswith("*")]
    return (
        tls | {"ca": tls.get("ca", tls["certificate"])} | ({"node_name": names[0]} if names else {})
    )


def _tokens() -> list[dict[str, Any]]:
    try:
        found = tomllib.loads(_variable("SHARDQ_TOKENS"))
    except tomllib.TOMLDecodeError as error:
        raise Refused(
            f"SHARDQ_TOKENS must be [[tokens]] tables, as `shardq token` prints them: {error}."
        ) from None
    if found.keys() - {"tokens"}:
        raise Refused(
            "SHARDQ_TOKENS must have only [[tokens]] tables, as `shardq token` prints them."
        )
    tokens: list[dict[str, Any]] = found.get("tokens", [])
    check_section("tokens", tokens, "SHARDQ_TOKENS")
    if not (secret := _variable("SHARDQ_ADMIN_TOKEN")):
        return tokens
    if not (secret.isascii() and secret.isprintable()):
        raise Refused(
            "SHARDQ_ADMIN_TOKEN must be printable ASCII; `openssl rand -hex 32` makes one."
        )
    if len(secret) < _GUESSABLE_LENGTH:
        log.warning("SHARDQ_ADMIN_TOKEN is short enough to guess; use `openssl rand -hex 32`")
    admin = {"name": "admin", "sha256": digest_of(secret), "administer": ["*"], "metrics": True}
    while any(each["name"] == admin["name"] for each in tokens):
        admin["name"] = f"{admin['name']}_"
    check_section("tokens", [admin, *tokens], "SHARDQ_TOKENS, with SHARDQ_ADMIN_TOKEN")
    return [admin, *tokens]
