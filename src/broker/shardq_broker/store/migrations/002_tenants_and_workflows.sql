-- With a constant default, this rewrites no row.
ALTER TABLE tasks ADD COLUMN tenant bytea NOT NULL DEFAULT '';

-- The collation differs from that of tasks_by_lane, so each statement can use only one of the two.
CREATE INDEX tasks_by_tenant ON tasks (queue COLLATE "POSIX", lane, tenant, ready_at, id)
    WHERE tenant <> '';

-- This shard's copy of the whole cluster's history. Hours are counted from 1970.
CREATE TABLE history_hours (
    hour bigint PRIMARY KEY,
    -- A bit for each minute of which every shard gave its part.
    known_minutes bigint NOT NULL
);

CREATE TABLE history (
    hour bigint,
    queue text COLLATE "C",
    entries bytea NOT NULL,
    PRIMARY KEY (hour, queue)
) WITH (vacuum_truncate = false);
