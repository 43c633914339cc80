-- With a constant default, this rewrites no row.
ALTER TABLE tasks ADD COLUMN tenant bytea NOT NULL DEFAULT '';

-- The collation differs from that of tasks_by_lane, so each statement can use only one of the two.
CREATE INDEX tasks_by_tenant ON tasks (queue COLLATE "POSIX", lane, tenant, ready_at, id)
    WHERE tenant <> '';
