"""An application's database, as a program names it."""

import re
from importlib.util import find_spec
from typing import Any

from shardq._client.outbox import schema
from shardq._relay.log import log
from shardq._relay.store import Store, connect_to, parse_dsn
from shardq.errors import InvalidArgument


def is_database(given: Any) -> bool:
    """A DSN, or an engine of SQLAlchemy."""
    return isinstance(given, str) or hasattr(getattr(given, "url", None), "render_as_string")


def dsn_of(database: Any) -> str:
    """For psycopg, whichever driver the application uses."""
    if not find_spec("psycopg"):
        raise InvalidArgument("a relay needs psycopg, which is in the package's extra `outbox`")
    import psycopg

    rule = "the outbox must be a DSN, such as postgresql://USER@HOST/DATABASE, or an engine for one"
    if not is_database(database):
        raise InvalidArgument(rule)
    if not isinstance(database, str):
        if database.url.get_backend_name() != "postgresql":
            raise InvalidArgument(rule)
        return _dsn_of_url(database.url)
    dsn = database
    if dsn.startswith("postgresql+asyncpg:"):
        dsn = re.sub(r"([?&])ssl=", r"\1sslmode=", dsn)
    dsn = re.sub(r"^postgresql\+\w+:", "postgresql:", dsn)
    try:
        parse_dsn(dsn)
    except psycopg.Error:
        # The library's message may quote a password.
        raise InvalidArgument(rule) from None
    return dsn


def _dsn_of_url(url: Any) -> str:
    """As text, libpq would read SQLAlchemy's URL otherwise: with a socket's folder or several hosts
    it would reach another server. Options that only the application's driver knows are left out."""
    from psycopg import conninfo, pq

    url = url.set(drivername="postgresql+psycopg")
    options = url.get_dialect()().create_connect_args(url)[1]
    options.setdefault("sslmode", options.get("ssl"))
    known = {each.keyword.decode() for each in pq.Conninfo.get_defaults()}
    return conninfo.make_conninfo(**{name: it for name, it in options.items() if name in known})


def prepare(dsn: str, *, create: bool) -> None:
    """Raises if waiting would not help. A database that is out of reach may yet come up."""
    import psycopg

    try:
        with connect_to(dsn) as connection:
            store = Store(connection)
            if create:
                store.query(schema.script())
            schema.check_version(store.version())
    except psycopg.OperationalError as error:
        if create:
            raise
        log.warning("the outbox's database is out of reach: %s", error)
