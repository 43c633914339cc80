"""How a database becomes part of a cluster: by `init`, or by joining one that runs."""

import secrets
from contextlib import AsyncExitStack

import psycopg

from shardq_broker.core.slots import Slot
from shardq_broker.store import schema
from shardq_broker.store.session import Connection, Database, first_line
from shardq_cluster.config.file import Config
from shardq_cluster.config.placement import wanted_owners
from shardq_cluster.errors import Refused
from shardq_cluster.link.topology import Topology


async def found_cluster(config: Config) -> list[str]:
    """Store one plan in every shard, and only then activate them. Returns lines for the user."""
    databases = [Database.of(config, shard.name) for shard in config.shards]
    async with AsyncExitStack() as stack:
        connections: dict[Database, Connection] = {}
        for database in databases:
            try:
                connections[database] = await stack.enter_async_context(await database.connect())
            except psycopg.Error as error:
                raise Refused(
                    f"Cannot reach the Postgres of shard {database.shard}: {first_line(error)}"
                ) from None
        try:
            return await _found(config, connections)
        except psycopg.Error as error:
            raise Refused(f"Postgres refused: {first_line(error)}") from None


async def _found(config: Config, connections: dict[Database, Connection]) -> list[str]:
    name = config.cluster.name
    members = {
        database: member
        for database, connection in connections.items()
        if (member := await schema.read_membership(connection, database))
    }
    if len({member.cluster_id for member in members.values()}) > 1:
        raise Refused(
            "These databases were founded as different clusters: "
            + ", ".join(f"{db.shard} as {member.cluster_id}" for db, member in members.items())
            + ". Check each shard's postgres setting."
        )
    running = any(member.active for member in members.values())
    if not running:
        members = await _store_plan(config, connections, list(members))
    for database in members:
        await schema.activate(connections[database])
    if not running:
        return [f"Founded cluster {name} on shards {', '.join(config.weights)}."]
    return [f"Cluster {name} is already founded."] + [
        f"The database of shard {database.shard} is empty; it joins when its broker starts."
        for database in connections
        if database not in members
    ]


async def _store_plan(
    config: Config, connections: dict[Database, Connection], begun: list[Database]
) -> dict[Database, schema.Membership]:
    """The first plan stored is the plan, so interrupted and simultaneous runs agree."""
    first = (begun or list(connections))[0]
    plan = [Slot(number, owner, 1) for number, owner in enumerate(wanted_owners(config.weights))]
    founding = await schema.create(connections[first], first, secrets.token_hex(8), plan)
    plan = await schema.read_slots(connections[first])
    if missing := {slot.owner for slot in plan} - config.weights.keys():
        raise Refused(
            f"An unfinished init also named shard {min(missing)}; put it back in the file."
        )
    members = {}
    for database, connection in connections.items():
        members[database] = await schema.create(connection, database, founding.cluster_id, plan)
        if members[database].cluster_id != founding.cluster_id:
            raise Refused(f"Another init gave shard {database.shard} to a different cluster.")
    return members


async def join(connection: Connection, database: Database, topology: Topology) -> str:
    """The id of the cluster that this database belongs to; empty while it belongs to none."""
    member = await schema.read_membership(connection, database)
    if member and member.active:
        return member.cluster_id
    if not topology.cluster_id:
        return ""
    if not member:
        if not _owns_nothing(database, topology):
            return ""
        member = await schema.create(connection, database, topology.cluster_id, [])
    if member.cluster_id != topology.cluster_id:
        raise Refused(
            f"The schema {database.schema} is left from another, unfinished init. Check the "
            f"postgres setting of shard {database.shard}, or drop that schema."
        )
    await schema.activate(connection)
    return member.cluster_id


def _owns_nothing(database: Database, topology: Topology) -> bool:
    """False until that is certain. One peer's records may be old, so every owner must answer."""
    heard = topology.leaders.keys()
    slots = topology.owners.count(database.shard)
    if slots and topology.config.current.weights.keys() - {database.shard} <= heard:
        raise Refused(
            f"Shard {database.shard} owns {slots} slots, but its database has no schema "
            f"{database.schema}. Point its postgres setting at the database with its tasks."
        )
    return not slots and set(topology.owners) <= heard
