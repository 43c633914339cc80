"""Databases for the application under test, in the Postgres of the kit's cluster."""

import secrets
from urllib.parse import urlencode

from shardq._relay.database import prepare
from shardq._relay.store import connect_to


class Databases:
    def __init__(self, server_dsn: str) -> None:
        self._server_dsn = server_dsn
        # By name.
        self.urls: dict[str, str] = {}

    def create(self) -> str:
        """Returns its URL. It has an outbox, and nothing else."""
        name = f"app_{secrets.token_hex(6)}"
        with connect_to(self._server_dsn) as connection:
            connection.execute(f"CREATE DATABASE {name}")
            info = connection.info
            place = urlencode({"host": info.host, "port": info.port})
            self.urls[name] = f"postgresql://{info.user}@/{name}?{place}"
        prepare(self.urls[name], create=True)
        return self.urls[name]

    def drop_all(self) -> None:
        while self.urls:
            with connect_to(self._server_dsn) as connection:
                connection.execute(f"DROP DATABASE {self.urls.popitem()[0]} WITH (FORCE)")
