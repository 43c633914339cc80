-- As before, but a payload may have 16 MiB. Only the cluster knows its queue's own max_payload.
-- Replacing the function keeps whatever rights were granted on it.
CREATE OR REPLACE FUNCTION shardq._problem(
    action text, queue text, key text, task_group text, payload bytea,
    delay interval, due_time timestamptz, expire_time timestamptz, options jsonb
) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_time constant timestamptz := '0001-01-01 00:00:00+00';
    last_time constant timestamptz := '9999-12-31 23:59:59.999999+00';
    problem text;
BEGIN
    problem := coalesce(
        CASE
            WHEN queue IS NULL OR length(queue) > 128
                OR queue COLLATE "C" !~ '^[A-Za-z0-9_.:-]+$'
            THEN format(
                '%s is %L; must be 1 to 128 of A-Z a-z 0-9 _ . : -',
                CASE action WHEN 'publish' THEN 'topic' ELSE 'queue' END, left(queue, 40)
            )
            WHEN coalesce(key, '') = '' THEN 'key is required'
            WHEN delay IS NOT NULL AND due_time IS NOT NULL THEN 'give due_time or delay, not both'
            WHEN delay > last_time - now() THEN 'delay ends after the year 9999'
            WHEN due_time NOT BETWEEN first_time AND last_time
            THEN 'due_time must be in the years 1 to 9999'
            WHEN expire_time NOT BETWEEN first_time AND last_time
            THEN 'expire_time must be in the years 1 to 9999'
        END,
        shardq._over('key', shardq._utf8_length(key), 512),
        shardq._over('group', shardq._utf8_length(task_group), 512),
        CASE action
            WHEN 'signal' THEN shardq._over('data', octet_length(payload), 1048576)
            ELSE shardq._over('payload', octet_length(payload), 16777216)
                || ', the most that max_payload can be'
        END
    );
    IF problem IS NOT NULL OR options = '{}' THEN
        RETURN problem;
    END IF;
    problem := coalesce(
        CASE
            WHEN (options->>'priority')::integer NOT BETWEEN -9 AND 9
            THEN format('priority is %s; the limit is -9 to 9', options->>'priority')
            WHEN (options->>'max_attempts')::integer < 0
            THEN format(
                'max_attempts is %s; must be 0 (for ever) or more', options->>'max_attempts'
            )
            WHEN options->>'on_conflict' NOT IN ('keep', 'ensure', 'coalesce', 'replace')
            THEN format(
                'on_conflict is %L; must be one of keep, ensure, coalesce, replace',
                left(options->>'on_conflict', 40)
            )
            WHEN jsonb_typeof(options->'headers') <> 'object' THEN 'headers must be a JSON object'
        END,
        shardq._over('tenant', shardq._utf8_length(options->>'tenant'), 128),
        shardq._over('name', shardq._utf8_length(options->>'name'), 256)
    );
    IF problem IS NOT NULL OR options->'headers' IS NULL THEN
        RETURN problem;
    END IF;
    RETURN (
        SELECT CASE
            WHEN bool_or(jsonb_typeof(value) <> 'string') THEN 'headers'' values must be strings'
            ELSE shardq._over(
                'headers',
                sum(greatest(shardq._utf8_length(name), 1) + shardq._utf8_length(value #>> '{}')),
                16384
            )
        END
        FROM jsonb_each(options->'headers') AS header (name, value)
    );
END
$$;
