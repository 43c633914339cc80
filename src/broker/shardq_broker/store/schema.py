"""Creating a shard's schema, migrating it, and reading whose it is."""

from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple

import psycopg
from psycopg import sql

from shardq_broker.core.slots import Phase, Slot
from shardq_broker.store.arrays import integers, texts
from shardq_broker.store.session import Connection, Database, fetch, first_line
from shardq_cluster.errors import Refused

MIGRATIONS = [
    path.read_text("utf-8")
    for path in sorted((files(__package__) / "migrations").iterdir(), key=lambda path: path.name)
]


# The shard is down while its migration waits, and everyone else queues behind it.
_LOCK_TIMEOUT = "2s"
# It exists only in a database that must not serve. An operator drops it.
COPY_MARK = "is_a_copy"


class Membership(NamedTuple):
    cluster_id: str
    active: bool


async def read_membership(connection: Connection, database: Database) -> Membership | None:
    """None for an empty database. Refuses a schema that is another's, or too new."""
    exists = "SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = 'shard'"
    if not await fetch(connection, exists, database.schema):
        return None
    [(version, cluster, shard, cluster_id, active)] = await fetch(
        connection, "SELECT schema_version, cluster_name, shard_name, cluster_id, active FROM shard"
    )
    if (cluster, shard) != (database.cluster, database.shard):
        raise Refused(
            f"The schema {database.schema} belongs to shard {shard} of cluster {cluster}, "
            f"not to shard {database.shard} of cluster {database.cluster}."
        )
    if version > len(MIGRATIONS):
        raise Refused(
            f"The schema {database.schema} is at version {version}, and this shardq knows only "
            f"up to {len(MIGRATIONS)}; upgrade shardq."
        )
    return Membership(cluster_id, active)


async def create(
    connection: Connection, database: Database, cluster_id: str, plan: Iterable[Slot]
) -> Membership:
    """Create the schema, inactive, unless it exists. Returns what it then says."""
    async with connection.transaction():
        await fetch(connection, "SELECT pg_advisory_xact_lock(hashtext($1), 0)", database.schema)
        if present := await read_membership(connection, database):
            return present
        if not await fetch(
            connection, "SELECT 1 FROM pg_namespace WHERE nspname = $1", database.schema
        ):
            name = sql.Identifier(database.schema)
            await connection.execute(sql.SQL("CREATE SCHEMA {}").format(name), prepare=False)
        await _apply(connection, MIGRATIONS)
        await fetch(
            connection,
            """INSERT INTO shard (schema_version, cluster_name, shard_name, cluster_id, active)
            VALUES ($1, $2, $3, $4, false)""",
            len(MIGRATIONS),
            database.cluster,
            database.shard,
            cluster_id,
        )
        await write_slots(connection, list(plan))
    return Membership(cluster_id, active=False)


async def activate(connection: Connection) -> None:
    await fetch(connection, "UPDATE shard SET active = true WHERE NOT active")


async def mark_as_copy(connection: Connection) -> None:
    await fetch(connection, f"CREATE TABLE IF NOT EXISTS {COPY_MARK} ()")


async def is_marked_as_copy(connection: Connection) -> bool:
    return await fetch(connection, "SELECT to_regclass($1) IS NOT NULL", COPY_MARK) == [(True,)]


async def needs_migration(connection: Connection) -> bool:
    [(version,)] = await fetch(connection, "SELECT schema_version FROM shard")
    return bool(version < len(MIGRATIONS))


async def lock_holders(connection: Connection, database: Database) -> list[str]:
    """The other sessions that have a lock on one of the shard's tables, oldest first."""
    rows = await fetch(
        connection,
        """SELECT pid, application_name FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND datname = current_database() AND pid IN (
            SELECT pid FROM pg_locks JOIN pg_class ON pg_class.oid = relation
            WHERE granted AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)
        ) ORDER BY xact_start NULLS FIRST LIMIT 3""",
        database.schema,
    )
    return [f"process {pid} ({name or 'unnamed'})" for pid, name in rows]


async def migrate(connection: Connection) -> None:
    """Only under the shard's lock. Raises LockNotAvailable if a table is in use, as by a dump."""
    async with connection.transaction():
        [(version,)] = await fetch(connection, "SELECT schema_version FROM shard")
        if version < len(MIGRATIONS):
            await fetch(connection, "SELECT set_config('lock_timeout', $1, true)", _LOCK_TIMEOUT)
            try:
                await _apply(connection, MIGRATIONS[version:])
            except (psycopg.ProgrammingError, psycopg.IntegrityError, psycopg.DataError) as error:
                # Trying again would only take the lock from a broker that can serve.
                raise Refused(
                    f"The schema stays at version {version}, because its migration failed: "
                    f"{first_line(error)}."
                ) from None
            await fetch(connection, "UPDATE shard SET schema_version = $1", len(MIGRATIONS))


async def read_slots(connection: Connection) -> list[Slot]:
    rows = await fetch(connection, "SELECT number, owner, epoch, phase, peer FROM slots ORDER BY 1")
    return [
        Slot(number, owner, epoch, Phase(phase), peer) for number, owner, epoch, phase, peer in rows
    ]


async def write_slots(connection: Connection, slots: list[Slot]) -> None:
    await fetch(
        connection,
        """INSERT INTO slots (number, owner, epoch, phase, peer)
        SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::text[], $5::text[])
        ON CONFLICT (number) DO UPDATE SET owner = excluded.owner, epoch = excluded.epoch,
            phase = excluded.phase, peer = excluded.peer""",
        integers([slot.number for slot in slots]),
        texts([slot.owner for slot in slots]),
        integers([slot.epoch for slot in slots]),
        texts([slot.phase for slot in slots]),
        texts([slot.peer for slot in slots]),
    )


async def _apply(connection: Connection, migrations: list[str]) -> None:
    for migration in migrations:
        await connection.execute(migration.encode(), prepare=False)
