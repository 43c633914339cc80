"""How the shard's Postgres is doing."""

from typing import NamedTuple

from shardq_broker.store.session import Connection, fetch


class PostgresStats(NamedTuple):
    snapshot_seconds: float
    snapshot_transactions: int
    table_bytes: int


async def read_postgres_stats(connection: Connection) -> PostgresStats:
    """Vacuum keeps every row that the oldest snapshot might see.

    Any role can see how many transactions old a snapshot is; when another role's transaction
    began is shown only to pg_read_all_stats. A replica's session has no database.
    """
    [row] = await fetch(
        connection,
        """SELECT coalesce(extract(epoch FROM now() - least(min(began), now())), 0)::float8,
            coalesce(max(age(horizon)), 0), pg_total_relation_size('tasks')
        FROM (
            SELECT xact_start, unnest(ARRAY[backend_xmin, backend_xid]) FROM pg_stat_activity
            WHERE (datname = current_database() OR datname IS NULL) AND pid <> pg_backend_pid()
                AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
            UNION ALL
            SELECT prepared, transaction FROM pg_prepared_xacts WHERE database = current_database()
            UNION ALL
            SELECT NULL, xmin FROM pg_replication_slots
        ) AS holders (began, horizon)
        WHERE horizon IS NOT NULL""",
    )
    return PostgresStats(*row)
