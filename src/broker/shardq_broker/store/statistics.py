"""How the shard's Postgres is doing."""

from typing import NamedTuple

from shardq_broker.store.session import Connection, fetch


class PostgresStats(NamedTuple):
    snapshot_seconds: float
    snapshot_transactions: int
    table_bytes: int
    # The oldest transaction id that vacuum must respect, if anything holds one.
    horizon: str | None


class VacuumStats(NamedTuple):
    automatic: bool
    live_rows: int
    dead_rows: int
    runs: int
    seconds_since_last: float


async def read_postgres_stats(connection: Connection) -> PostgresStats:
    """Vacuum keeps every row that the oldest snapshot might see.

    Any role can see how many transactions old a snapshot is; when another role's transaction
    began is shown only to pg_read_all_stats. A replica's session has no database.

    A snapshot counts only in its own database. A transaction that has written counts in any,
    because every new snapshot on the server reaches back to it.
    """
    [row] = await fetch(
        connection,
        """SELECT coalesce(extract(epoch FROM now() - least(min(began), now())), 0)::float8,
            coalesce(max(age(horizon)), 0), pg_total_relation_size('tasks'),
            (array_agg(horizon::text ORDER BY age(horizon) DESC))[1]
        FROM (
            SELECT xact_start, backend_xmin FROM pg_stat_activity
            WHERE (datname = current_database() OR datname IS NULL) AND pid <> pg_backend_pid()
                AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
            UNION ALL
            SELECT xact_start, backend_xid FROM pg_stat_activity
            UNION ALL
            SELECT prepared, transaction FROM pg_prepared_xacts
            UNION ALL
            SELECT NULL, xmin FROM pg_replication_slots
        ) AS holders (began, horizon)
        WHERE horizon IS NOT NULL""",
    )
    return PostgresStats(*row)


async def read_vacuum_stats(connection: Connection) -> VacuumStats:
    [row] = await fetch(
        connection,
        """SELECT current_setting('autovacuum')::boolean
                AND current_setting('track_counts')::boolean
                AND NOT EXISTS (
                    SELECT FROM pg_class, pg_options_to_table(reloptions)
                    WHERE oid IN ('tasks'::regclass, 'journal'::regclass) AND CASE
                        WHEN option_name = 'autovacuum_enabled' THEN NOT option_value::boolean END
                ),
            n_live_tup, n_dead_tup, vacuum_count + autovacuum_count,
            coalesce(extract(epoch FROM now() - last_vacuum)::float8, 'infinity')
        FROM pg_stat_all_tables WHERE relid = 'tasks'::regclass""",
    )
    return VacuumStats(*row)
