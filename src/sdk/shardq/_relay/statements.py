"""The SQL for an outbox in Postgres. Each statement stands alone, so any pooler will do."""

from shardq._relay.storage import BATCH_BYTES, BATCH_ROWS, LISTED

_CONTENT = "due_time, expire_time, action, queue, key, task_group, payload, options"
_COLUMNS = f"id, {_CONTENT}, create_time"
_IS_NO_NEWER = "create_time <= timestamptz 'epoch' + (%(newest)s || ' us')::interval"
_SUBJECT = "coalesce(nullif(task_group, ''), key)"
_NOT_SKIPPED = f"{_SUBJECT} <> ALL(%(skipping)s::text[])"

# The first row always fits. Measuring a payload does not fetch it.
_READ = f"""
    SELECT id, action, queue, key, task_group, payload, options::text,
        {{times}}
    FROM (
        SELECT *, sum(octet_length(payload) + octet_length(options::text)) OVER (
            ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS bytes_before
        FROM ({{rows}}) AS candidate
    ) AS measured
    WHERE coalesce(bytes_before, 0) < {BATCH_BYTES}
    ORDER BY id
"""


def _microseconds(column: str) -> str:
    """An infinite time is out of range, and raises."""
    seconds = f"extract(epoch FROM date_trunc('second', {column}))::float8::bigint"
    fraction = f"mod(extract(microseconds FROM {column})::float8::bigint, 1000000)"
    return f"{seconds} * 1000000 + {fraction}"


_TIMES = ", ".join(map(_microseconds, ("create_time", "due_time", "expire_time")))


def _reading(rows: str) -> str:
    return _READ.format(rows=rows, times=_TIMES)


# For the test kit, on any driver: the first row after an id as JSON, or null. It is deleted.
TAKE_NEXT = f"""
    WITH taken AS (
        DELETE FROM shardq.outbox
        WHERE id = (
            SELECT id FROM shardq.outbox WHERE id > CAST(CAST({{}} AS text) AS bigint)
            ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
        )
        RETURNING json_build_array(
            id, action, queue, key, task_group, encode(payload, 'hex'), options::text, {_TIMES}
        )::text AS fields
    )
    SELECT (SELECT fields FROM taken) AS answer
"""


_NEW = f"""
    FROM shardq.outbox
    WHERE id > %(after)s AND id NOT IN (SELECT unnest(%(without)s::bigint[])) AND {_NOT_SKIPPED}
    ORDER BY id LIMIT {BATCH_ROWS}
"""
READ_NEW = _reading(f"SELECT * {_NEW}")
NEW_IDS = f"SELECT id {_NEW}"
READ_ONE = _reading("SELECT * FROM shardq.outbox WHERE id = %s")

# Here and below, comparing rows leaves the planner only one index, whatever its statistics say.
READ_HELD = _reading(f"""
    SELECT * FROM shardq.outbox_held
    WHERE (destination, id) > (%(destination)s, %(after)s) AND destination <= %(destination)s
        AND {_NOT_SKIPPED}
    ORDER BY destination, id LIMIT {BATCH_ROWS}
""")

FIRST_HELD = """
    WITH RECURSIVE first (subject, destination, id) AS (
        SELECT subject COLLATE "C", '' COLLATE "C", 0::bigint FROM unnest(%s::text[]) AS subject
        UNION ALL
        SELECT next.* FROM first, LATERAL (
            SELECT subject, destination, id FROM shardq.outbox_held
            WHERE (subject, destination) > (first.subject, first.destination)
            ORDER BY subject, destination, id LIMIT 1
        ) AS next
        WHERE next.subject = first.subject
    )
    SELECT subject, destination, id FROM first WHERE id > 0
"""

TAKE_LEASE = """
    UPDATE shardq.outbox_relay
    SET term = term + (holder <> %(holder)s)::integer, holder = %(holder)s,
        expire_time = clock_timestamp() + make_interval(secs => %(seconds)s),
        trouble = %(trouble)s
    WHERE (holder = %(holder)s OR expire_time < clock_timestamp() OR trouble <> '' AND %(displace)s)
        AND (SELECT max(version) FROM shardq.outbox_version) <= %(version)s
    RETURNING term
"""

# A sequence that was reset, as by a move with logical replication, repeats refused calls' ids.
_REFUSE = f"""
    INSERT INTO shardq.outbox_refused ({_COLUMNS}, reason)
    SELECT CASE WHEN EXISTS (SELECT FROM shardq.outbox_refused AS old WHERE old.id = moved.id)
            THEN id + (SELECT max(id) FROM shardq.outbox_refused) + (SELECT max(id) FROM moved)
            ELSE id END,
        {_CONTENT}, create_time, refused_for
    FROM moved WHERE refused_for IS NOT NULL
"""

REFUSE_UNREADABLE = f"""
    WITH moved AS (
        DELETE FROM shardq.outbox WHERE id = %s RETURNING *, %s::text AS refused_for
    ) {_REFUSE}
"""

# It changes nothing unless the term is still this relay's. A takeover waits for its commit.
# After a failover that lost commits, an id may be a newer row's; its time tells them apart.
# It waits for no row's lock, and returns the rows that it had to leave. In its JSON objects and
# in that answer, a held row's id is negative.
RECORD = f"""
    WITH lease AS (
        SELECT FROM shardq.outbox_relay WHERE term = %(term)s FOR UPDATE
    ), from_new AS (
        DELETE FROM shardq.outbox WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM shardq.outbox AS call
            WHERE id = ANY(%(new)s::bigint[]) AND {_IS_NO_NEWER} AND EXISTS (SELECT FROM lease)
                AND (%(holding)s::jsonb -> id::text IS NULL
                    OR (SELECT id FROM shardq.outbox_held WHERE id = call.id) IS NULL)
            FOR UPDATE SKIP LOCKED
        )) RETURNING {_COLUMNS}, id AS signed_id
    ), from_held AS (
        DELETE FROM shardq.outbox_held WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM shardq.outbox_held
            WHERE id = ANY(%(old)s::bigint[]) AND EXISTS (SELECT FROM lease) FOR UPDATE SKIP LOCKED
        )) RETURNING {_COLUMNS}, -id
    ), moved AS (
        SELECT *, %(holding)s::jsonb ->> signed_id::text AS held_for,
            %(refusing)s::jsonb ->> signed_id::text AS refused_for,
            %(dropping)s::jsonb ? signed_id::text AS is_dropped
        FROM (TABLE from_new UNION ALL TABLE from_held) AS removed
    ), held AS (
        INSERT INTO shardq.outbox_held ({_COLUMNS}, reason, destination, subject)
        SELECT {_COLUMNS}, held_for, CASE action WHEN 'publish' THEN '@' || queue ELSE queue END,
            {_SUBJECT}
        FROM moved WHERE held_for IS NOT NULL
    ), explained AS (
        UPDATE shardq.outbox_held SET reason = %(still_held)s::jsonb ->> (-id)::text
        WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM shardq.outbox_held
            WHERE id = ANY(%(staying)s::bigint[]) AND EXISTS (SELECT FROM lease)
                AND reason <> %(still_held)s::jsonb ->> (-id)::text
            FOR UPDATE SKIP LOCKED
        ))
    ), refused AS ({_REFUSE}), counted AS (
        UPDATE shardq.outbox_relay
        SET forwarded = forwarded + gone.calls - gone.not_found, dropped = dropped + gone.not_found
        FROM (
            SELECT count(*) AS calls, count(*) FILTER (WHERE is_dropped) AS not_found
            FROM moved WHERE held_for IS NULL AND refused_for IS NULL
        ) AS gone
        WHERE EXISTS (SELECT FROM lease)
    )
    SELECT CASE WHEN (SELECT count(*) FROM moved) < %(rows)s THEN ARRAY(
        SELECT id FROM shardq.outbox WHERE id = ANY(%(new)s::bigint[]) AND {_IS_NO_NEWER}
        UNION ALL SELECT -id FROM shardq.outbox_held WHERE id = ANY(%(old)s::bigint[])
        EXCEPT SELECT signed_id FROM moved
    ) END
    FROM lease
"""

COUNTS = """
    SELECT new.count + held.count, held.count, (SELECT count(*) FROM shardq.outbox_refused),
        coalesce(extract(epoch FROM clock_timestamp() - least(new.oldest, held.oldest)), 0)::float8,
        CASE WHEN expire_time > clock_timestamp() THEN holder END,
        CASE WHEN expire_time > clock_timestamp() THEN nullif(trouble, '') END, forwarded, dropped
    FROM shardq.outbox_relay,
        (SELECT count(*), min(create_time) AS oldest FROM shardq.outbox) AS new,
        (SELECT count(*), min(create_time) AS oldest FROM shardq.outbox_held) AS held
"""

# No index serves these two, since every write would pay for it. The tables are usually small.
HAS_CALL_FOR = f"""
    SELECT 1 FROM (
        SELECT action, queue FROM shardq.outbox WHERE {_SUBJECT} = %(subject)s
        UNION ALL SELECT action, queue FROM shardq.outbox_held WHERE subject = %(subject)s
    ) AS call
    WHERE action = 'publish' OR queue = %(queue)s LIMIT 1
"""

FIND_ENQUEUE = """
    SELECT queue, payload, extract(epoch FROM create_time)::float8, refusal FROM (
        SELECT action, queue, key, payload, create_time, NULL::text AS refusal FROM shardq.outbox
        UNION ALL SELECT action, queue, key, payload, create_time, NULL FROM shardq.outbox_held
        UNION ALL SELECT action, queue, key, payload, create_time, reason FROM shardq.outbox_refused
    ) AS call
    WHERE action = 'enqueue' AND key = %s LIMIT 1
"""

_CHOSEN = "DELETE FROM shardq.outbox_refused WHERE %s OR id = ANY(%s::bigint[])"
DISCARD = f"WITH chosen AS ({_CHOSEN} RETURNING id) SELECT count(*) FROM chosen"
RETRY = f"""
    WITH chosen AS ({_CHOSEN} RETURNING *), added AS (
        INSERT INTO shardq.outbox ({_CONTENT})
        SELECT due_time, expire_time, action, queue, key, task_group, payload,
            CASE jsonb_typeof(options) WHEN 'object' THEN options - 'request_id' ELSE options END
        FROM chosen ORDER BY id
    )
    SELECT count(*) FROM chosen
"""

MOST_HELD = f"""
    SELECT destination, calls, (SELECT reason FROM shardq.outbox_held WHERE id = first)
    FROM (
        SELECT destination, count(*) AS calls, min(id) AS first FROM shardq.outbox_held
        GROUP BY destination ORDER BY calls DESC, destination LIMIT {LISTED}
    ) AS largest
"""

LATEST_REFUSED = f"""
    SELECT id, action, queue, key, task_group, reason FROM shardq.outbox_refused
    ORDER BY id DESC LIMIT {LISTED}
"""
