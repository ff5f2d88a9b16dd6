-- docs/schema.md describes the views, and docs/store-design.md the tables behind them.
-- Times are microseconds since 1970.
--
-- Every write of version 2 fails after this, since each uses `job_data` or the old columns of
-- `wakeups`.

UPDATE tickwheel_version SET version = 3, migrations = 3;

-- A table is copied and not renamed, since a rename would rewrite the users' views that name it.
CREATE TABLE tickwheel_old_history AS SELECT * FROM tickwheel_history;
DROP VIEW tickwheel_jobs;
DROP VIEW tickwheel_runs;
DROP TABLE tickwheel_history;
DROP TABLE tickwheel_wakeups;
DROP TABLE tickwheel_workers;

-- What a job is. Only edits write here.
CREATE TABLE tickwheel_definitions (
    key          INTEGER PRIMARY KEY,
    id           INTEGER NOT NULL,
    priority     INTEGER NOT NULL,
    removed      INTEGER NOT NULL DEFAULT 0,
    name         TEXT NOT NULL,
    handler      TEXT NOT NULL,
    group_name   TEXT NOT NULL,
    declared_set TEXT,
    schedule     TEXT NOT NULL,
    options      TEXT NOT NULL,
    -- Reserved for jobs that follow other jobs.
    batch        TEXT,
    after_batch  TEXT,
    metadata     TEXT,
    -- Last, so that reading the other columns follows no overflow pages. Never null in a stored
    -- row: a write passes null to keep the arguments that are there.
    args         TEXT
) STRICT;

-- How far a job has come. A one-shot that has succeeded may have no row here.
CREATE TABLE tickwheel_queue (
    key            INTEGER NOT NULL PRIMARY KEY,
    revision       INTEGER NOT NULL,
    handler        TEXT NOT NULL,
    group_name     TEXT NOT NULL,
    priority       INTEGER NOT NULL,
    write_order    INTEGER NOT NULL,
    is_in_line     INTEGER NOT NULL,
    is_edited      INTEGER NOT NULL DEFAULT 0,

    claim          INTEGER,
    worker         INTEGER,
    claimed_at     INTEGER,
    claimed_group  TEXT,

    enabled        INTEGER NOT NULL,
    retired        INTEGER NOT NULL DEFAULT 0,
    aborting       INTEGER NOT NULL DEFAULT 0,
    superseded     INTEGER NOT NULL DEFAULT 0,
    due_at         INTEGER,
    ready_at       INTEGER,
    next_slot      INTEGER,
    carried_slot   INTEGER,
    planned_at     INTEGER,
    asked_at       INTEGER,
    run_slot       INTEGER,
    failed_slot    INTEGER,
    succeeded_slot INTEGER,
    finished_at    INTEGER,
    -- Null counts as 0, and takes no space in a job that has yet to run.
    asked          INTEGER,
    attempts       INTEGER,
    errors         INTEGER,
    crashes        INTEGER,
    runs           INTEGER,
    runs_before    INTEGER,
    failures       INTEGER,
    skipped        INTEGER,
    entries        INTEGER,
    problem        TEXT,
    last_error     TEXT,

    -- Reserved for batches, and for the time by which a run is expected to have succeeded.
    batch          TEXT,
    late_at        INTEGER
) STRICT, WITHOUT ROWID;

-- One row for each attempt that has ended.
CREATE TABLE tickwheel_history (
    key              INTEGER NOT NULL,
    entry            INTEGER NOT NULL,
    number           INTEGER NOT NULL,
    attempt          INTEGER NOT NULL,
    slot             INTEGER NOT NULL,
    due_since        INTEGER NOT NULL,
    started_at       INTEGER NOT NULL,
    ended_at         INTEGER NOT NULL,
    outcome          TEXT NOT NULL,
    -- The job's handler, if this entry stands in for the job's row in the queue.
    finished_handler TEXT,
    error            TEXT,
    value            TEXT
) STRICT;

-- One row for each worker. It is the lease on all of that worker's claims.
CREATE TABLE tickwheel_leases (
    worker       INTEGER NOT NULL PRIMARY KEY,
    name         TEXT NOT NULL,
    -- A JSON array of names.
    handlers     TEXT NOT NULL,
    concurrency  INTEGER NOT NULL,
    grace_micros INTEGER NOT NULL,
    started_at   INTEGER NOT NULL,
    seen_at      INTEGER NOT NULL,
    alive_until  INTEGER NOT NULL,
    is_suspected INTEGER NOT NULL DEFAULT 0,
    takeover_at  INTEGER
) STRICT;

-- There is only one writer at a time, so each queue has one row, which writers share.
CREATE TABLE tickwheel_wakeups (
    group_name TEXT NOT NULL,
    handler    TEXT NOT NULL,
    priority   INTEGER NOT NULL,
    -- Null while the queue waits for a run to end, or for its group to be resumed.
    wake_at    INTEGER,
    -- The queue has a job that is due, but must wait for its group.
    is_held    INTEGER NOT NULL DEFAULT 0
) STRICT;

-- A row for each group with limits that has lately had a job claimed.
CREATE TABLE tickwheel_group_states (
    group_name TEXT NOT NULL PRIMARY KEY,
    version    INTEGER NOT NULL,
    paid_until INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Its one row changes with each change to `limits` or `pauses`.
CREATE TABLE tickwheel_settings (revision INTEGER NOT NULL) STRICT;
INSERT INTO tickwheel_settings VALUES (0);

-- Reserved for bursts, for what a run saves of its work, and for who has declared a set.
ALTER TABLE tickwheel_limits ADD burst INTEGER;
CREATE TABLE tickwheel_checkpoints (
    key   INTEGER PRIMARY KEY,
    done  INTEGER,
    total INTEGER,
    state TEXT
) STRICT;
CREATE TABLE tickwheel_sets (
    name     TEXT NOT NULL PRIMARY KEY,
    declarer INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Version 2 kept the one attempt of a plain one-shot in the job's row. Those jobs get no row in
-- the queue.
CREATE VIEW tickwheel_migrated_jobs AS
SELECT *, rowid AS key, first_slot IS NOT NULL AND due_at IS NULL AND lease IS NULL
    AND (enabled, removed, retired) = (true, false, false)
    AND (entries, runs, runs_before, failures, skipped, asked) = (1, 1, 0, 0, 0, 0)
    AND declared_set IS NULL AND problem IS NULL AND finished_at IS first_ended_at AS has_succeeded
FROM tickwheel_job_data WHERE lease IS NOT NULL OR NOT removed;

INSERT INTO tickwheel_definitions (
    key, id, priority, removed, name, handler, group_name, declared_set, schedule, options,
    metadata, args
)
SELECT key, id, priority, removed, name, handler, group_name, declared_set, schedule, options,
    metadata, coalesce(args, (SELECT json FROM tickwheel_long_args WHERE job = name), '')
FROM tickwheel_migrated_jobs;

INSERT INTO tickwheel_history
SELECT key, 1, 1, 1, first_slot, first_slot, first_started_at, first_ended_at, 'succeeded',
    CASE WHEN has_succeeded THEN handler END, NULL, first_value
FROM tickwheel_migrated_jobs WHERE first_slot IS NOT NULL AND NOT removed;

INSERT INTO tickwheel_history
SELECT key, entry, number, attempt, slot, coalesce(old.due_at, slot), started_at, ended_at,
    outcome, NULL, error, value
FROM tickwheel_old_history AS old CROSS JOIN tickwheel_migrated_jobs ON name = job
WHERE entry <> 1 OR first_slot IS NULL;
CREATE UNIQUE INDEX tickwheel_history_key ON tickwheel_history (key, entry);

-- A run that was in progress has begun in its row, which a revision other than the claim says.
INSERT INTO tickwheel_queue (
    key, revision, handler, group_name, priority, write_order, is_in_line, claim, worker,
    claimed_at, claimed_group, enabled, retired, aborting, superseded, due_at, next_slot,
    carried_slot, planned_at, run_slot, failed_slot, succeeded_slot, finished_at, asked, attempts,
    errors, crashes, runs, runs_before, failures, skipped, entries, problem, last_error
)
SELECT key, revision, handler, group_name, priority, key,
    enabled AND due_at IS NOT NULL AND problem IS NULL AND lease IS NULL, lease, lease,
    CASE WHEN lease IS NOT NULL THEN coalesce(leased_at, unixepoch() * 1000000) END,
    CASE WHEN lease IS NOT NULL THEN coalesce(lease_group, '') END,
    enabled, retired, aborting, superseded, due_at, next_slot, carried_slot, planned_at, run_slot,
    failed_slot,
    (SELECT max(slot) FROM tickwheel_history WHERE key = old.key AND outcome = 'succeeded'),
    finished_at, asked, attempts, errors, crashes, runs, runs_before, failures, skipped,
    max(entries, coalesce((SELECT max(entry) FROM tickwheel_history WHERE key = old.key), 0)),
    problem, last_error
FROM tickwheel_migrated_jobs AS old WHERE NOT has_succeeded;

-- Each old lease becomes a worker with no handlers, whose jobs are taken over when it ends.
INSERT INTO tickwheel_leases (
    worker, name, handlers, concurrency, grace_micros, started_at, seen_at, alive_until
)
SELECT lease, '', '[]', 0, 0, 0, 0, coalesce(max(lease_until), 0)
FROM tickwheel_job_data WHERE lease IS NOT NULL GROUP BY lease;

INSERT INTO tickwheel_wakeups (group_name, handler, priority, wake_at)
SELECT group_name, handler, priority, min(due_at) FROM tickwheel_queue
WHERE is_in_line AND (group_name <> '' OR priority <> 0) GROUP BY group_name, handler, priority;

INSERT INTO tickwheel_group_states SELECT group_name, 0, paid_until FROM tickwheel_rates;

DROP VIEW tickwheel_migrated_jobs;
DROP TABLE tickwheel_job_data;
DROP TABLE tickwheel_long_args;
DROP TABLE tickwheel_old_history;
DROP TABLE tickwheel_rates;

-- `definitions_key` repeats the rowid, because `INDEXED BY` can name only an index. Without that
-- clause SQLite scans a table that was small at its last `ANALYZE`, even to find a rowid.
CREATE UNIQUE INDEX tickwheel_definitions_key ON tickwheel_definitions (key);
CREATE UNIQUE INDEX tickwheel_definitions_name ON tickwheel_definitions (name);
CREATE INDEX tickwheel_definitions_handler ON tickwheel_definitions (handler, name) WHERE NOT removed;
CREATE INDEX tickwheel_definitions_group ON tickwheel_definitions (group_name, name)
    WHERE group_name <> '' AND NOT removed;
CREATE INDEX tickwheel_definitions_set ON tickwheel_definitions (declared_set)
    WHERE declared_set IS NOT NULL;
CREATE INDEX tickwheel_definitions_removed ON tickwheel_definitions (key) WHERE removed;

CREATE INDEX tickwheel_queue_due ON tickwheel_queue (group_name, handler, priority, due_at, write_order)
    WHERE is_in_line;
CREATE INDEX tickwheel_queue_claimed ON tickwheel_queue (claimed_group, claim)
    WHERE claimed_group IS NOT NULL;
CREATE INDEX tickwheel_queue_edited ON tickwheel_queue (key) WHERE is_edited;
CREATE INDEX tickwheel_queue_parked ON tickwheel_queue (handler, due_at)
    WHERE problem IS NOT NULL AND enabled;
CREATE INDEX tickwheel_queue_failed ON tickwheel_queue (handler) WHERE failed_slot IS NOT NULL;
CREATE INDEX tickwheel_queue_inactive ON tickwheel_queue (handler, finished_at)
    WHERE NOT enabled OR due_at IS NULL;
CREATE INDEX tickwheel_queue_planned ON tickwheel_queue (planned_at)
    WHERE planned_at IS NOT NULL AND claimed_group IS NULL;

CREATE INDEX tickwheel_history_ended ON tickwheel_history (ended_at);
CREATE INDEX tickwheel_history_finished ON tickwheel_history (finished_handler, ended_at)
    WHERE finished_handler IS NOT NULL;

CREATE INDEX tickwheel_wakeups_order ON tickwheel_wakeups (handler, priority DESC, wake_at)
    WHERE wake_at IS NOT NULL;
CREATE UNIQUE INDEX tickwheel_wakeups_queue ON tickwheel_wakeups (group_name, priority, handler);

-- A claim that no edit has met has not written its run into the row, so this view adds it.
CREATE VIEW tickwheel_jobs AS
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
    (SELECT alive_until FROM tickwheel_leases WHERE worker = queue.worker) AS lease_until,
    job.args, nullif(job.group_name, '') AS group_name, job.priority, job.metadata,
    job.declared_set, coalesce(queue.retired, false) AS retired, queue.failed_slot, queue.last_error
FROM tickwheel_definitions AS job
LEFT JOIN tickwheel_queue AS queue ON queue.key = job.key
LEFT JOIN tickwheel_history AS last ON last.key = job.key AND last.finished_handler IS NOT NULL;

CREATE VIEW tickwheel_runs AS
SELECT name AS job, entry, number, attempt, slot, started_at, ended_at, outcome, error, value,
    due_since AS due_at
FROM tickwheel_history JOIN tickwheel_definitions USING (key);

CREATE VIEW tickwheel_workers AS
SELECT handler.value AS handler, worker, alive_until, name, started_at, seen_at, concurrency
FROM tickwheel_leases, json_each(handlers) AS handler;

-- A job can be mended by hand through the view. A version 1 worker, which knows nothing of limits
-- and pauses, changes `revision` with each claim, and is stopped by that.
CREATE TRIGGER tickwheel_update_job INSTEAD OF UPDATE ON tickwheel_jobs BEGIN
    SELECT RAISE(ABORT, 'the job store has schema version 3; upgrade this program')
    WHERE NEW.revision <> OLD.revision;
    UPDATE tickwheel_definitions
    SET name = NEW.name, handler = NEW.handler, schedule = NEW.schedule, options = NEW.options,
        id = NEW.id, args = NEW.args, group_name = coalesce(NEW.group_name, ''),
        priority = NEW.priority, metadata = NEW.metadata
    WHERE name = OLD.name;

    UPDATE tickwheel_history SET finished_handler = NULL
    WHERE key = (SELECT key FROM tickwheel_definitions WHERE name = NEW.name) AND entry = OLD.entries;
    INSERT OR IGNORE INTO tickwheel_queue (
        key, revision, handler, group_name, priority, write_order, is_in_line, enabled, runs, entries
    )
    SELECT key, OLD.revision, '', '', 0, key, false, true, OLD.runs, OLD.entries
    FROM tickwheel_definitions WHERE name = NEW.name;
    UPDATE tickwheel_queue
    SET handler = NEW.handler, group_name = coalesce(NEW.group_name, ''), priority = NEW.priority,
        is_in_line = NEW.enabled AND NEW.due_at IS NOT NULL AND NEW.problem IS NULL
            AND claimed_group IS NULL,
        enabled = NEW.enabled, due_at = NEW.due_at, next_slot = NEW.next_slot, asked = NEW.asked,
        run_slot = CASE WHEN NEW.run_slot IS NOT OLD.run_slot THEN NEW.run_slot ELSE run_slot END,
        runs = CASE WHEN NEW.runs <> OLD.runs THEN NEW.runs ELSE runs END,
        attempts = NEW.attempts, errors = NEW.errors, crashes = NEW.crashes,
        runs_before = NEW.runs_before, failures = NEW.failures, skipped = NEW.skipped,
        problem = NEW.problem, finished_at = NEW.finished_at, is_edited = claim IS NOT NULL
    WHERE key = (SELECT key FROM tickwheel_definitions WHERE name = NEW.name);

    INSERT INTO tickwheel_wakeups (group_name, handler, priority, wake_at)
    SELECT coalesce(NEW.group_name, ''), NEW.handler, NEW.priority, NEW.due_at
    WHERE NEW.due_at IS NOT NULL AND (NEW.group_name IS NOT NULL OR NEW.priority <> 0)
    ON CONFLICT DO UPDATE SET wake_at = min(coalesce(wake_at, NEW.due_at), NEW.due_at);
END;

CREATE TRIGGER tickwheel_delete_job INSTEAD OF DELETE ON tickwheel_jobs BEGIN
    DELETE FROM tickwheel_queue
    WHERE key = (SELECT key FROM tickwheel_definitions WHERE name = OLD.name);
    DELETE FROM tickwheel_history
    WHERE key = (SELECT key FROM tickwheel_definitions WHERE name = OLD.name);
    DELETE FROM tickwheel_definitions WHERE name = OLD.name;
END;
