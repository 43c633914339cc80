"""Whether Postgres can write."""

import os

import psycopg

from shardq_broker.store.session import Connection, fetch, first_line

# Random, so that Postgres cannot compress them. The small ones stay in the table's own pages.
_SIZES = [1500] * 200 + [1 << 20]


def storage_problem(error: BaseException) -> str:
    """Empty unless the error is a full or failing disk."""
    if not isinstance(error, psycopg.Error):
        return ""
    # A quota or a limit on file sizes has no code of its own; md.c is where tables are written.
    if error.sqlstate in ("53100", "58030") or error.diag.source_file == "md.c":
        cause = first_line(error).rstrip(".")
        return f"Postgres cannot write: {cause}. The shard serves again by itself once it can."
    return ""


async def try_writing(connection: Connection) -> None:
    """Raises unless the tables have room for some turns. A full disk may still take a heartbeat."""
    await fetch(connection, "BEGIN")
    filler = "unnest($1::bytea[]) WITH ORDINALITY AS filler (data, number)"
    data = [os.urandom(size) for size in _SIZES]
    await fetch(connection, f"INSERT INTO journal SELECT -number, data FROM {filler}", data)
    await fetch(
        connection,
        f"""INSERT INTO tasks (id, ready_at, due_at, created_at, expire_at, alarm_at, attempts,
            max_attempts, lane, priority, flags, group_length, identity, queue, completed_by,
            payload, details)
        SELECT number, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, int8send(-number), '', '', data, ''
        FROM {filler}""",
        data,
    )
    await fetch(connection, "ROLLBACK")
