-- docs/schema.md describes the tables, and docs/store-design.md says why they are as they are.

-- In the order in which a version 1 worker takes them.
LOCK TABLE tickwheel.workers, tickwheel.jobs, tickwheel.runs;

-- `version` is the oldest schema that a release must know. One that only adds raises `migrations`.
ALTER TABLE tickwheel.version ADD migrations bigint NOT NULL DEFAULT 2;
UPDATE tickwheel.version SET version = 2;

ALTER TABLE tickwheel.jobs RENAME TO job_data;
ALTER TABLE tickwheel.job_data
    ADD group_name       text COLLATE "C" NOT NULL DEFAULT '',
    ADD priority         bigint NOT NULL DEFAULT 0,
    ADD metadata         text,
    ADD declared_set     text COLLATE "C",
    ADD retired          boolean NOT NULL DEFAULT false,
    ADD is_deferred      boolean NOT NULL DEFAULT false,
    ADD aborting         boolean NOT NULL DEFAULT false,
    ADD superseded       boolean NOT NULL DEFAULT false,
    ADD carried_slot     timestamptz,
    ADD failed_slot      timestamptz,
    ADD last_error       text,
    ADD planned_at       timestamptz,
    ADD lease_group      text COLLATE "C",
    ADD first_slot       timestamptz,
    ADD first_started_at timestamptz,
    ADD first_ended_at   timestamptz,
    ADD first_value      text;

ALTER TABLE tickwheel.runs RENAME TO history;
ALTER TABLE tickwheel.history ADD due_at timestamptz;
DELETE FROM tickwheel.history
WHERE NOT EXISTS (SELECT 1 FROM tickwheel.job_data WHERE name = job);

DROP INDEX tickwheel.jobs_due, tickwheel.jobs_finished, tickwheel.jobs_removed;

UPDATE tickwheel.job_data
SET failed_slot = latest.slot, last_error = latest.error, attempts = latest.attempt
FROM tickwheel.history AS latest
WHERE latest.job = name AND latest.entry = entries AND run_slot IS NULL
    AND latest.outcome IN ('failed', 'panicked', 'timed_out');
UPDATE tickwheel.job_data SET is_deferred = true WHERE run_slot IS NOT NULL;
UPDATE tickwheel.job_data SET lease_group = '' WHERE lease IS NOT NULL;

-- Each job is in exactly one of these four. A statement must repeat the condition to use one.
CREATE INDEX jobs_plain ON tickwheel.job_data (handler, due_at)
    WHERE enabled AND due_at IS NOT NULL AND problem IS NULL AND group_name = '' AND priority = 0;
CREATE INDEX jobs_queued ON tickwheel.job_data (group_name, handler, priority, due_at)
    WHERE enabled AND due_at IS NOT NULL AND problem IS NULL AND (group_name <> '' OR priority <> 0);
CREATE INDEX jobs_parked ON tickwheel.job_data (handler, due_at)
    WHERE enabled AND due_at IS NOT NULL AND problem IS NOT NULL;
CREATE INDEX jobs_inactive ON tickwheel.job_data (handler, finished_at)
    WHERE NOT enabled OR due_at IS NULL;

CREATE INDEX jobs_unqueued ON tickwheel.job_data (group_name)
    WHERE group_name <> '' AND (NOT enabled OR due_at IS NULL OR problem IS NOT NULL);
CREATE INDEX jobs_leased ON tickwheel.job_data (lease_group) WHERE lease_group IS NOT NULL;
CREATE INDEX jobs_failed ON tickwheel.job_data (handler, name) WHERE failed_slot IS NOT NULL;
CREATE INDEX jobs_deferred ON tickwheel.job_data (due_at) WHERE is_deferred;
CREATE INDEX jobs_disabled ON tickwheel.job_data (name) WHERE NOT enabled;
CREATE INDEX jobs_removed ON tickwheel.job_data (name) WHERE removed;
CREATE INDEX jobs_declared ON tickwheel.job_data (declared_set, name) WHERE declared_set IS NOT NULL;
CREATE INDEX jobs_planned ON tickwheel.job_data (planned_at) WHERE planned_at IS NOT NULL;
CREATE INDEX history_ended ON tickwheel.history (ended_at);

-- It has no key, so that writers never wait for each other.
CREATE TABLE tickwheel.wakeups (
    group_name  text COLLATE "C" NOT NULL,
    handler     text COLLATE "C" NOT NULL,
    priority    bigint NOT NULL,
    wake_at     timestamptz NOT NULL,
    held        boolean NOT NULL
);
-- For logical replication, which otherwise refuses to delete from a table with no key.
ALTER TABLE tickwheel.wakeups REPLICA IDENTITY FULL;
CREATE INDEX wakeups_order ON tickwheel.wakeups (handler, priority, wake_at);
CREATE INDEX wakeups_group ON tickwheel.wakeups (group_name);

CREATE TABLE tickwheel.limits (
    pattern     text COLLATE "C" NOT NULL PRIMARY KEY,
    is_prefix   boolean NOT NULL,
    concurrency bigint,
    rate_count  bigint,
    rate_micros bigint
);
CREATE INDEX limits_prefixes ON tickwheel.limits (pattern) WHERE is_prefix;

CREATE TABLE tickwheel.pauses (group_name text COLLATE "C" NOT NULL PRIMARY KEY);

CREATE TABLE tickwheel.rates (
    group_name  text COLLATE "C" NOT NULL PRIMARY KEY,
    paid_until  timestamptz NOT NULL
) WITH (fillfactor = 45);

-- A version 1 worker cannot fill these columns, so its upkeep fails before it prunes anything.
DELETE FROM tickwheel.workers;
ALTER TABLE tickwheel.workers
    ADD name        text NOT NULL,
    ADD started_at  timestamptz NOT NULL,
    ADD seen_at     timestamptz NOT NULL,
    ADD concurrency bigint NOT NULL;

-- `revision` cannot be written through this view. That stops a version 1 worker, which knows
-- nothing of limits and pauses, from claiming.
CREATE VIEW tickwheel.jobs AS
SELECT name, handler, schedule, options, enabled, removed, id, revision + 0 AS revision,
    runs_before, due_at, next_slot, asked, run_slot, attempts, errors, crashes, runs, failures,
    skipped, entries, problem, finished_at, lease, leased_at, lease_until, args,
    nullif(group_name, '') AS group_name, priority, metadata, declared_set, retired, failed_slot,
    last_error
FROM tickwheel.job_data;

CREATE VIEW tickwheel.runs AS
SELECT job, entry, number, attempt, slot, started_at, ended_at, outcome, error, value,
    coalesce(due_at, slot) AS due_at
FROM tickwheel.history
UNION ALL
SELECT name, 1::bigint, 1::bigint, 1::bigint, first_slot, first_started_at, first_ended_at,
    'succeeded', NULL, first_value, first_slot
FROM tickwheel.job_data WHERE first_slot IS NOT NULL AND NOT removed;

-- A job that is deleted by hand leaves no history for the next job of its name.
CREATE FUNCTION tickwheel.delete_job() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    DELETE FROM tickwheel.job_data WHERE name = OLD.name;
    DELETE FROM tickwheel.history WHERE job = OLD.name;
    RETURN OLD;
END $$;
CREATE TRIGGER delete_job INSTEAD OF DELETE ON tickwheel.jobs
    FOR EACH ROW EXECUTE FUNCTION tickwheel.delete_job();

-- Other roles get the rights on the new tables and views that they had on the old tables.
DO $$ DECLARE statement text; BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON %s TO %s', privilege_type, target,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (VALUES
            ('tickwheel.history', 'tickwheel.runs'),
            ('tickwheel.job_data', 'tickwheel.jobs'),
            ('tickwheel.job_data', 'tickwheel.wakeups'),
            ('tickwheel.job_data', 'tickwheel.limits'),
            ('tickwheel.job_data', 'tickwheel.pauses'),
            ('tickwheel.job_data', 'tickwheel.rates')
        ) AS pairs (source, target)
        JOIN pg_catalog.pg_class ON oid = source::regclass, aclexplode(relacl)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
