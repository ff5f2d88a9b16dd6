-- docs/schema.md describes the views, and docs/store-design.md the tables behind them.

-- The store's usual settings allow only index lookups, and this reads whole tables.
SET LOCAL enable_seqscan = on;
SET LOCAL enable_hashjoin = on;
SET LOCAL enable_mergejoin = on;

-- An exclusive lock on the jobs waits for the transactions of version 2 that are under way. Every
-- later one fails, since each of them uses `job_data` or the old columns of `wakeups`.
LOCK TABLE tickwheel.job_data, tickwheel.history, tickwheel.wakeups, tickwheel.rates,
    tickwheel.workers;

UPDATE tickwheel.version SET version = 3, migrations = 3;

DROP TRIGGER delete_job ON tickwheel.jobs;
DROP INDEX tickwheel.history_ended;
DROP TABLE tickwheel.wakeups;
ALTER TABLE tickwheel.history RENAME TO old_history;

-- What a job is. Only edits write here.
CREATE TABLE tickwheel.definitions (
    key          bigint NOT NULL,
    id           bigint NOT NULL,
    priority     bigint NOT NULL,
    removed      boolean NOT NULL DEFAULT false,
    name         text COLLATE "C" NOT NULL,
    handler      text COLLATE "C" NOT NULL,
    group_name   text COLLATE "C" NOT NULL,
    declared_set text COLLATE "C",
    schedule     text NOT NULL,
    options      text NOT NULL,
    metadata     text,
    -- Never null in a stored row. A write passes null to keep the arguments that are there.
    args         text,
    -- Reserved for jobs that follow other jobs.
    batch        text COLLATE "C",
    after_batch  text COLLATE "C"
);

-- How far a job has come. A one-shot that has succeeded may have no row here.
CREATE TABLE tickwheel.queue (
    key            bigint NOT NULL,
    revision       bigint NOT NULL,
    priority       bigint NOT NULL,
    write_order    bigint NOT NULL,

    claim          bigint,
    worker         bigint,
    claimed_at     timestamptz,

    due_at         timestamptz,
    ready_at       timestamptz,
    next_slot      timestamptz,
    carried_slot   timestamptz,
    planned_at     timestamptz,
    asked_at       timestamptz,
    run_slot       timestamptz,
    failed_slot    timestamptz,
    succeeded_slot timestamptz,
    finished_at    timestamptz,
    -- Null counts as 0, and takes no space in a job that has yet to run.
    asked          bigint,
    attempts       bigint,
    errors         bigint,
    crashes        bigint,
    runs           bigint,
    runs_before    bigint,
    failures       bigint,
    skipped        bigint,
    entries        bigint,

    is_in_line     boolean NOT NULL,
    is_edited      boolean NOT NULL DEFAULT false,
    enabled        boolean NOT NULL,
    retired        boolean NOT NULL DEFAULT false,
    aborting       boolean NOT NULL DEFAULT false,
    superseded     boolean NOT NULL DEFAULT false,
    handler        text COLLATE "C" NOT NULL,
    group_name     text COLLATE "C" NOT NULL,
    claimed_group  text COLLATE "C",
    problem        text,
    last_error     text,

    -- Reserved for batches, and for the time by which a run is expected to have succeeded.
    batch          text COLLATE "C",
    late_at        timestamptz
-- Half of each page is left free, so that a claim can put its new version of a row on the same
-- page.
) WITH (fillfactor = 45, autovacuum_vacuum_scale_factor = 0.02);

-- One row for each attempt that has ended.
CREATE TABLE tickwheel.history (
    key              bigint NOT NULL,
    entry            bigint NOT NULL,
    number           bigint NOT NULL,
    attempt          bigint NOT NULL,
    slot             timestamptz NOT NULL,
    due_since        timestamptz NOT NULL,
    started_at       timestamptz NOT NULL,
    ended_at         timestamptz NOT NULL,
    outcome          text NOT NULL,
    -- The job's handler, if this entry stands in for the job's row in the queue.
    finished_handler text COLLATE "C",
    error            text,
    value            text
);

-- One row for each worker. It is the lease on all of that worker's claims.
CREATE TABLE tickwheel.leases (
    worker       bigint NOT NULL PRIMARY KEY,
    name         text NOT NULL,
    -- A JSON array of names.
    handlers     text NOT NULL,
    concurrency  bigint NOT NULL,
    grace_micros bigint NOT NULL,
    started_at   timestamptz NOT NULL,
    seen_at      timestamptz NOT NULL,
    alive_until  timestamptz NOT NULL,
    is_suspected boolean NOT NULL DEFAULT false,
    takeover_at  timestamptz
) WITH (fillfactor = 50);

-- It has no key, so that writers never wait for each other.
CREATE TABLE tickwheel.wakeups (
    group_name text COLLATE "C" NOT NULL,
    handler    text COLLATE "C" NOT NULL,
    priority   bigint NOT NULL,
    -- Null while the queue waits for a run to end, or for its group to be resumed.
    wake_at    timestamptz,
    -- The queue has a job that is due, but must wait for its group.
    is_held    boolean NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0.02);
-- Logical replication refuses to delete from a table that has neither a key nor this setting.
ALTER TABLE tickwheel.wakeups REPLICA IDENTITY FULL;

-- A row for each group with limits that has lately had a job claimed.
CREATE TABLE tickwheel.group_states (
    group_name text COLLATE "C" NOT NULL PRIMARY KEY,
    version    bigint NOT NULL,
    paid_until timestamptz NOT NULL
) WITH (fillfactor = 50);

-- Its one row changes with each change to `limits` or `pauses`.
CREATE TABLE tickwheel.settings (revision bigint NOT NULL PRIMARY KEY);
INSERT INTO tickwheel.settings VALUES (0);

-- Reserved for bursts, for what a run saves of its work, and for who has declared a set.
ALTER TABLE tickwheel.limits ADD burst bigint;
CREATE TABLE tickwheel.checkpoints (
    key   bigint NOT NULL PRIMARY KEY,
    done  bigint,
    total bigint,
    state text
);
CREATE TABLE tickwheel.sets (name text COLLATE "C" NOT NULL PRIMARY KEY, declarer bigint NOT NULL);

-- Version 2 kept the one attempt of a plain one-shot in the job's row. Those jobs get no row in
-- the queue.
CREATE VIEW tickwheel.migrated_jobs AS
SELECT job_data.*, key, first_slot IS NOT NULL AND due_at IS NULL AND lease IS NULL
    AND (job_data.enabled, job_data.removed, retired) = (true, false, false)
    AND (entries, runs, runs_before, failures, skipped, asked) = (1, 1, 0, 0, 0, 0)
    AND job_data.declared_set IS NULL AND problem IS NULL
    AND finished_at IS NOT DISTINCT FROM first_ended_at AS has_succeeded
FROM tickwheel.job_data JOIN tickwheel.definitions USING (name);

INSERT INTO tickwheel.definitions (
    key, id, priority, removed, name, handler, group_name, declared_set, schedule, options,
    metadata, args
)
SELECT row_number() OVER (), id, priority, removed, name, handler, group_name, declared_set,
    schedule, options, metadata, args
FROM tickwheel.job_data;
ANALYZE tickwheel.definitions (name);

INSERT INTO tickwheel.history
SELECT key, 1, 1, 1, first_slot, first_slot, first_started_at, first_ended_at, 'succeeded',
    CASE WHEN has_succeeded THEN handler END, NULL, first_value
FROM tickwheel.migrated_jobs WHERE first_slot IS NOT NULL AND NOT removed;

INSERT INTO tickwheel.history
SELECT key, entry, number, attempt, slot, coalesce(old.due_at, slot), started_at, ended_at,
    outcome, NULL, error, value
FROM tickwheel.old_history AS old JOIN tickwheel.migrated_jobs ON name = job
WHERE entry <> 1 OR first_slot IS NULL;

-- A run that was in progress has begun in its row, which a revision other than the claim says.
INSERT INTO tickwheel.queue (
    key, revision, handler, group_name, priority, write_order, is_in_line, claim, worker,
    claimed_at, claimed_group, enabled, retired, aborting, superseded, due_at, next_slot,
    carried_slot, planned_at, run_slot, failed_slot, succeeded_slot, finished_at, asked, attempts,
    errors, crashes, runs, runs_before, failures, skipped, entries, problem, last_error
)
SELECT key, revision, handler, group_name, priority, key,
    enabled AND due_at IS NOT NULL AND problem IS NULL AND lease IS NULL, lease, lease,
    CASE WHEN lease IS NOT NULL THEN coalesce(leased_at, now()) END,
    CASE WHEN lease IS NOT NULL THEN coalesce(lease_group, '') END,
    enabled, retired, aborting, superseded, due_at, next_slot, carried_slot, planned_at, run_slot,
    failed_slot, coalesce(past.succeeded_slot, first_slot), finished_at, asked, attempts, errors,
    crashes, runs, runs_before, failures, skipped, greatest(entries, past.last_entry), problem,
    last_error
FROM tickwheel.migrated_jobs LEFT JOIN (
    SELECT job, max(entry) AS last_entry, max(slot) FILTER (WHERE outcome = 'succeeded') AS succeeded_slot
    FROM tickwheel.old_history GROUP BY job
) AS past ON job = name
WHERE NOT has_succeeded AND (lease IS NOT NULL OR NOT removed);

DELETE FROM tickwheel.definitions
WHERE removed AND NOT EXISTS (SELECT FROM tickwheel.queue WHERE queue.key = definitions.key);

-- Each old lease becomes a worker with no handlers, whose jobs are taken over when it ends.
INSERT INTO tickwheel.leases (
    worker, name, handlers, concurrency, grace_micros, started_at, seen_at, alive_until
)
SELECT lease, '', '[]', 0, 0, 'epoch', 'epoch', coalesce(max(lease_until), 'epoch')
FROM tickwheel.job_data WHERE lease IS NOT NULL GROUP BY lease;

INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at)
SELECT group_name, handler, priority, min(due_at) FROM tickwheel.queue
WHERE is_in_line AND (group_name <> '' OR priority <> 0) GROUP BY group_name, handler, priority;

INSERT INTO tickwheel.group_states SELECT group_name, 0, paid_until FROM tickwheel.rates;

-- Most indexes are partial, and a statement must repeat an index's condition to use it. That is
-- also what keeps the planner from using one for a statement that it was not made for.
ALTER TABLE tickwheel.definitions ADD CONSTRAINT definitions_key PRIMARY KEY (key);
CREATE UNIQUE INDEX definitions_name ON tickwheel.definitions (name);
CREATE INDEX definitions_handler ON tickwheel.definitions (handler, name) WHERE NOT removed;
CREATE INDEX definitions_group ON tickwheel.definitions (group_name, name)
    WHERE group_name <> '' AND NOT removed;
CREATE INDEX definitions_set ON tickwheel.definitions (declared_set) WHERE declared_set IS NOT NULL;
CREATE INDEX definitions_removed ON tickwheel.definitions (key) WHERE removed;

ALTER TABLE tickwheel.queue ADD CONSTRAINT queue_pkey PRIMARY KEY (key);
CREATE INDEX queue_due ON tickwheel.queue (group_name, handler, priority, due_at, write_order)
    WHERE is_in_line;
CREATE INDEX queue_claimed ON tickwheel.queue (claimed_group) WHERE claimed_group IS NOT NULL;
CREATE INDEX queue_edited ON tickwheel.queue (key) WHERE is_edited;
CREATE INDEX queue_parked ON tickwheel.queue (handler, due_at) WHERE problem IS NOT NULL AND enabled;
CREATE INDEX queue_failed ON tickwheel.queue (handler) WHERE failed_slot IS NOT NULL;
CREATE INDEX queue_inactive ON tickwheel.queue (handler, finished_at)
    WHERE NOT enabled OR due_at IS NULL;
CREATE INDEX queue_planned ON tickwheel.queue (planned_at)
    WHERE planned_at IS NOT NULL AND claimed_group IS NULL;

ALTER TABLE tickwheel.history ADD CONSTRAINT history_key PRIMARY KEY (key, entry);
CREATE INDEX history_ended ON tickwheel.history (ended_at);
CREATE INDEX history_finished ON tickwheel.history (finished_handler, ended_at)
    WHERE finished_handler IS NOT NULL;

CREATE INDEX wakeups_order ON tickwheel.wakeups (handler, priority DESC, wake_at)
    WHERE wake_at IS NOT NULL;
CREATE INDEX wakeups_queue ON tickwheel.wakeups (group_name, priority, handler);

-- The views are replaced and not dropped, so that grants on them and views of them stay.
--
-- A claim that no edit has met has not written its run into the row, so this view adds it.
CREATE OR REPLACE VIEW tickwheel.jobs AS
SELECT job.name, job.handler, job.schedule, job.options,
    coalesce(queue.enabled, true) AS enabled, job.removed, job.id,
    coalesce(queue.revision, job.id) AS revision,
    coalesce(queue.runs_before, last.number - 1, 0) AS runs_before,
    queue.due_at, queue.next_slot, coalesce(queue.asked, 0) AS asked,
    coalesce(queue.run_slot, CASE WHEN queue.revision = queue.claim THEN
        CASE WHEN queue.asked > 0 THEN queue.claimed_at
        ELSE coalesce(queue.carried_slot, queue.next_slot) END
    END) AS run_slot,
    coalesce(queue.attempts, 0) AS attempts, coalesce(queue.errors, 0) AS errors,
    coalesce(queue.crashes, 0) AS crashes,
    CASE WHEN queue.revision = queue.claim AND queue.run_slot IS NULL THEN coalesce(queue.runs, 0) + 1
    ELSE coalesce(queue.runs, last.number, 0) END AS runs,
    coalesce(queue.failures, 0) AS failures, coalesce(queue.skipped, 0) AS skipped,
    coalesce(queue.entries, last.entry, 0) AS entries, queue.problem,
    coalesce(queue.finished_at, last.ended_at) AS finished_at,
    queue.claim AS lease, queue.claimed_at AS leased_at,
    (SELECT alive_until FROM tickwheel.leases WHERE worker = queue.worker) AS lease_until,
    job.args, nullif(job.group_name, '') AS group_name, job.priority, job.metadata,
    job.declared_set, coalesce(queue.retired, false) AS retired, queue.failed_slot, queue.last_error
FROM tickwheel.definitions AS job
LEFT JOIN tickwheel.queue ON queue.key = job.key
LEFT JOIN tickwheel.history AS last ON last.key = job.key AND last.finished_handler IS NOT NULL;

CREATE OR REPLACE VIEW tickwheel.runs AS
SELECT name AS job, entry, number, attempt, slot, started_at, ended_at, outcome, error, value,
    due_since AS due_at
FROM tickwheel.history JOIN tickwheel.definitions USING (key);

ALTER TABLE tickwheel.workers RENAME TO old_workers;
CREATE VIEW tickwheel.workers AS
SELECT handler COLLATE "C" AS handler, worker, alive_until, name, started_at, seen_at, concurrency
FROM tickwheel.leases, json_array_elements_text(handlers::json) AS handler;

-- A job can be mended by hand through the view. A version 1 worker, which knows nothing of limits
-- and pauses, changes `revision` with each claim, and is stopped by that.
CREATE FUNCTION tickwheel.update_job() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE job_key bigint;
BEGIN
    IF NEW.revision <> OLD.revision THEN
        RAISE 'the job store has schema version 3; upgrade this program';
    END IF;
    UPDATE tickwheel.definitions
    SET name = NEW.name, handler = NEW.handler, schedule = NEW.schedule, options = NEW.options,
        id = NEW.id, args = NEW.args, group_name = coalesce(NEW.group_name, ''),
        priority = NEW.priority, metadata = NEW.metadata
    WHERE name = OLD.name RETURNING key INTO job_key;

    UPDATE tickwheel.history SET finished_handler = NULL WHERE key = job_key AND entry = OLD.entries;
    INSERT INTO tickwheel.queue (
        key, revision, handler, group_name, priority, write_order, is_in_line, enabled, runs, entries
    )
    VALUES (job_key, OLD.revision, '', '', 0, job_key, false, true, OLD.runs, OLD.entries)
    ON CONFLICT DO NOTHING;
    UPDATE tickwheel.queue
    SET handler = NEW.handler, group_name = coalesce(NEW.group_name, ''), priority = NEW.priority,
        is_in_line = NEW.enabled AND NEW.due_at IS NOT NULL AND NEW.problem IS NULL
            AND claimed_group IS NULL,
        enabled = NEW.enabled, due_at = NEW.due_at, next_slot = NEW.next_slot, asked = NEW.asked,
        run_slot = CASE WHEN NEW.run_slot IS DISTINCT FROM OLD.run_slot THEN NEW.run_slot ELSE run_slot END,
        runs = CASE WHEN NEW.runs <> OLD.runs THEN NEW.runs ELSE runs END,
        attempts = NEW.attempts, errors = NEW.errors, crashes = NEW.crashes,
        runs_before = NEW.runs_before, failures = NEW.failures, skipped = NEW.skipped,
        problem = NEW.problem, finished_at = NEW.finished_at, is_edited = claim IS NOT NULL
    WHERE key = job_key;

    INSERT INTO tickwheel.wakeups (group_name, handler, priority, wake_at)
    SELECT group_name, handler, priority, due_at FROM tickwheel.queue
    WHERE key = job_key AND is_in_line AND (group_name <> '' OR priority <> 0);
    RETURN NEW;
END $$;
CREATE TRIGGER update_job INSTEAD OF UPDATE ON tickwheel.jobs
    FOR EACH ROW EXECUTE FUNCTION tickwheel.update_job();

CREATE OR REPLACE FUNCTION tickwheel.delete_job() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE job_key bigint;
BEGIN
    DELETE FROM tickwheel.definitions WHERE name = OLD.name RETURNING key INTO job_key;
    DELETE FROM tickwheel.queue WHERE key = job_key;
    DELETE FROM tickwheel.history WHERE key = job_key;
    RETURN OLD;
END $$;
CREATE TRIGGER delete_job INSTEAD OF DELETE ON tickwheel.jobs
    FOR EACH ROW EXECUTE FUNCTION tickwheel.delete_job();

-- Other roles get the rights on the new tables that they had on the old ones.
DO $$ DECLARE statement text; BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON %s TO %s', privilege_type, target,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (VALUES
            ('tickwheel.old_history', 'tickwheel.history'),
            ('tickwheel.old_workers', 'tickwheel.workers'),
            ('tickwheel.old_workers', 'tickwheel.leases'),
            ('tickwheel.rates', 'tickwheel.group_states'),
            ('tickwheel.limits', 'tickwheel.settings'),
            ('tickwheel.job_data', 'tickwheel.definitions'),
            ('tickwheel.job_data', 'tickwheel.queue'),
            ('tickwheel.job_data', 'tickwheel.wakeups'),
            ('tickwheel.job_data', 'tickwheel.checkpoints'),
            ('tickwheel.job_data', 'tickwheel.sets')
        ) AS pairs (source, target)
        JOIN pg_catalog.pg_class ON oid = source::regclass, aclexplode(relacl)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

DROP VIEW tickwheel.migrated_jobs;

-- Each of the three views was once a table, and a user's view from that time still leads to the
-- table. The table gets its first name back while such views are read, and they are then defined
-- again, so that they follow the name.
DO $$ DECLARE old_table text; view_name text; statements text[]; statement text; BEGIN
    FOR old_table, view_name IN
        VALUES ('job_data', 'jobs'), ('old_history', 'runs'), ('old_workers', 'workers')
    LOOP
        EXECUTE format('ALTER VIEW tickwheel.%I RENAME TO new_view', view_name);
        EXECUTE format('ALTER TABLE tickwheel.%I RENAME TO %I', old_table, view_name);
        statements := ARRAY (
            SELECT DISTINCT format('CREATE OR REPLACE VIEW %s %s AS %s', own.oid::regclass,
                'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(own.oid))
            FROM pg_catalog.pg_depend JOIN pg_catalog.pg_rewrite ON pg_rewrite.oid = objid
            JOIN pg_catalog.pg_class AS own ON own.oid = ev_class
            WHERE refobjid = format('tickwheel.%I', view_name)::regclass AND relkind = 'v'
        );
        EXECUTE format('ALTER TABLE tickwheel.%I RENAME TO %I', view_name, old_table);
        EXECUTE format('ALTER VIEW tickwheel.new_view RENAME TO %I', view_name);
        FOREACH statement IN ARRAY statements LOOP
            EXECUTE statement;
        END LOOP;
    END LOOP;
END $$;

DROP TABLE tickwheel.job_data, tickwheel.old_history, tickwheel.old_workers, tickwheel.rates;
