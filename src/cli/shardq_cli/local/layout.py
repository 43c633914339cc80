"""Which shards the local cluster runs. The database knows the old ones, so no file has to."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from string import ascii_lowercase
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from shardq_broker.core.slots import Phase, Slot
from shardq_broker.store import schema
from shardq_broker.store.session import Database, fetch, first_line
from shardq_cluster.errors import Refused

CLUSTER = "dev"


@contextmanager
def sole_use(dsn: str) -> Iterator[None]:
    """A second launcher's brokers would stand by for ever behind the first one's."""
    try:
        options: dict[str, Any] = {"connect_timeout": 5, **conninfo_to_dict(dsn)}
    except psycopg.ProgrammingError:
        # libpq's message quotes the string, which may hold a password.
        raise Refused(
            "--postgres is not a libpq string or URL, such as postgresql://user@host/database."
        ) from None
    try:
        connection = psycopg.connect(make_conninfo("", **options), autocommit=True)
    except psycopg.Error as error:
        raise Refused(f"Cannot reach Postgres: {first_line(error)}") from None
    with connection:
        # The wait lets Postgres notice that a launcher has just been killed.
        connection.execute("SET lock_timeout = '1s'")
        try:
            connection.execute("SELECT pg_advisory_lock(hashtext('shardq dev'), 0)")
        except psycopg.errors.LockNotAvailable:
            raise Refused(
                "Another `shardq dev` is using this database; stop it, or choose another database."
            ) from None
        yield


async def plan_weights(dsn: str, count: int) -> dict[str, int]:
    """The first `count` shards, and at weight 0 any other that has yet to hand over its slots."""
    records: dict[str, list[Slot]] = {}
    try:
        async with await Database(CLUSTER, "a", dsn).connect() as connection:
            tables = "SELECT schemaname FROM pg_tables WHERE tablename = 'slots'"
            founded = {name for (name,) in await fetch(connection, tables)}
            for shard in ascii_lowercase:
                if (name := Database(CLUSTER, shard, dsn).schema) in founded:
                    use = sql.SQL("SET search_path = {}").format(sql.Identifier(name))
                    await connection.execute(use, prepare=False)
                    records[shard] = await schema.read_slots(connection)
    except psycopg.Error as error:
        raise Refused(f"Postgres refused: {first_line(error)}") from None
    draining = dict.fromkeys(sorted(shards_in_use(records)), 0)
    return dict(sorted((draining | dict.fromkeys(ascii_lowercase[:count], 1)).items()))


def shards_in_use(records: dict[str, list[Slot]]) -> set[str]:
    """Each slot's latest owner, and both sides of every unfinished move."""
    by_epoch = sorted(chain(*records.values()), key=lambda slot: slot.epoch)
    used = set({slot.number: slot.owner for slot in by_epoch}.values())
    for shard, slots in records.items():
        if peers := {slot.peer for slot in slots if slot.phase != Phase.SETTLED}:
            used |= {shard, *peers}
    return used - {""}
