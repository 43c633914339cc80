"""The tables of queues' history. Hours and minutes are counted from 1970."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from shardq_broker.store.arrays import blobs, integers, texts
from shardq_broker.store.session import Connection, fetch


@asynccontextmanager
async def transaction(connection: Connection) -> AsyncIterator[None]:
    """A broker that freezes within it must not keep its locks, or hold vacuum back, for long."""
    async with connection.transaction():
        await fetch(connection, "SET LOCAL idle_in_transaction_session_timeout = '10s'")
        yield


async def add_minute(connection: Connection, minute: int) -> bool:
    """False if this minute or a later one of its hour is stored, as after a step of the clock.

    The hour's row stays locked until the commit, so even a deposed leader keeps entries in order.
    """
    added = await fetch(
        connection,
        """INSERT INTO history_hours AS stored VALUES ($1::bigint, $2::bigint)
        ON CONFLICT (hour) DO UPDATE SET known_minutes = stored.known_minutes | $2::bigint
        WHERE stored.known_minutes < $2::bigint RETURNING 1""",
        minute // 60,
        1 << minute % 60,
    )
    return bool(added)


async def append_entries(connection: Connection, hour: int, entries: dict[str, bytes]) -> None:
    await fetch(
        connection,
        """INSERT INTO history AS stored SELECT $1::bigint, * FROM unnest($2::text[], $3::bytea[])
        ON CONFLICT (hour, queue) DO UPDATE SET entries = stored.entries || excluded.entries""",
        hour,
        texts(list(entries)),
        blobs(list(entries.values())),
    )


async def delete_outside(connection: Connection, first_hour: int, last_hour: int) -> None:
    """Later hours were stored by a clock that was ahead."""
    await fetch(
        connection,
        """WITH gone AS (
            DELETE FROM history_hours WHERE hour NOT BETWEEN $1::bigint AND $2::bigint
            RETURNING hour
        ) DELETE FROM history WHERE hour = ANY (ARRAY(SELECT hour FROM gone))""",
        first_hour,
        last_hour,
    )


async def queues_in(connection: Connection, hour: int) -> list[str]:
    rows = await fetch(connection, "SELECT queue FROM history WHERE hour = $1::bigint", hour)
    return [queue for (queue,) in rows]


async def known_minutes(connection: Connection) -> list[int]:
    rows = await fetch(connection, "SELECT hour, known_minutes FROM history_hours ORDER BY hour")
    return [
        hour * 60 + minute for hour, known in rows for minute in range(60) if known >> minute & 1
    ]


async def entries_of(
    connection: Connection, hours: Sequence[int], queues: Sequence[str]
) -> list[tuple[int, bytes]]:
    return await fetch(
        connection,
        """SELECT hour, entries FROM history
        WHERE hour = ANY ($1::bigint[]) AND queue = ANY ($2::text[])""",
        integers(hours),
        texts(queues),
    )
