-- docs/schema.md describes the tables, and docs/store-design.md says why they are as they are.

-- `version` is the oldest schema that a release must know. One that only adds raises `migrations`.
ALTER TABLE tickwheel_version ADD migrations INTEGER NOT NULL DEFAULT 2;
UPDATE tickwheel_version SET version = 2;

CREATE TABLE tickwheel_job_data (
    name             TEXT NOT NULL PRIMARY KEY,
    handler          TEXT NOT NULL,
    group_name       TEXT NOT NULL DEFAULT '',
    priority         INTEGER NOT NULL DEFAULT 0,
    enabled          INTEGER NOT NULL,
    due_at           INTEGER,
    problem          TEXT,
    id               INTEGER NOT NULL,
    revision         INTEGER NOT NULL,
    lease            INTEGER,
    leased_at        INTEGER,
    lease_until      INTEGER,
    lease_group      TEXT,

    schedule         TEXT NOT NULL,
    options          TEXT NOT NULL,
    declared_set     TEXT,
    removed          INTEGER NOT NULL,
    retired          INTEGER NOT NULL DEFAULT 0,
    is_deferred      INTEGER NOT NULL DEFAULT 0,
    aborting         INTEGER NOT NULL DEFAULT 0,
    superseded       INTEGER NOT NULL DEFAULT 0,
    runs_before      INTEGER NOT NULL,
    next_slot        INTEGER,
    carried_slot     INTEGER,
    run_slot         INTEGER,
    failed_slot      INTEGER,
    planned_at       INTEGER,
    finished_at      INTEGER,
    asked            INTEGER NOT NULL,
    attempts         INTEGER NOT NULL,
    errors           INTEGER NOT NULL,
    crashes          INTEGER NOT NULL,
    runs             INTEGER NOT NULL,
    failures         INTEGER NOT NULL,
    skipped          INTEGER NOT NULL,
    entries          INTEGER NOT NULL,
    first_slot       INTEGER,
    first_started_at INTEGER,
    first_ended_at   INTEGER,
    first_value      TEXT,
    last_error       TEXT,
    metadata         TEXT,
    -- Null if they are in `long_args`.
    args             TEXT
) STRICT;

-- SQLite rewrites a whole row at each change, so arguments over 2 KiB are kept apart.
CREATE TABLE tickwheel_long_args (job TEXT NOT NULL PRIMARY KEY, json TEXT NOT NULL) STRICT;
INSERT INTO tickwheel_long_args SELECT name, args FROM tickwheel_jobs WHERE octet_length(args) > 2048;

INSERT INTO tickwheel_job_data (
    name, handler, schedule, options, enabled, removed, id, revision, runs_before, due_at,
    next_slot, asked, run_slot, attempts, errors, crashes, runs, failures, skipped, entries,
    problem, finished_at, lease, leased_at, lease_until, lease_group, failed_slot, last_error, args
)
SELECT name, handler, schedule, options, enabled, removed, id, revision, runs_before, due_at,
    next_slot, asked, run_slot, coalesce(latest.attempt, attempts), errors, crashes, runs, failures,
    skipped, entries, problem, finished_at, lease, leased_at, lease_until,
    CASE WHEN lease IS NOT NULL THEN '' END, latest.slot, latest.error,
    CASE WHEN octet_length(args) <= 2048 THEN args END
FROM tickwheel_jobs LEFT JOIN tickwheel_runs AS latest
    ON latest.job = name AND latest.entry = entries AND run_slot IS NULL
    AND latest.outcome IN ('failed', 'panicked', 'timed_out');

UPDATE tickwheel_job_data SET is_deferred = true WHERE run_slot IS NOT NULL;

CREATE TABLE tickwheel_history (
    job         TEXT NOT NULL,
    entry       INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    attempt     INTEGER NOT NULL,
    slot        INTEGER NOT NULL,
    due_at      INTEGER,
    started_at  INTEGER NOT NULL,
    ended_at    INTEGER NOT NULL,
    outcome     TEXT NOT NULL,
    error       TEXT,
    value       TEXT,
    PRIMARY KEY (job, entry)
) STRICT;
INSERT INTO tickwheel_history
SELECT job, entry, number, attempt, slot, NULL, started_at, ended_at, outcome, error, value
FROM tickwheel_runs WHERE job IN (SELECT name FROM tickwheel_job_data);

DROP TABLE tickwheel_jobs;
DROP TABLE tickwheel_runs;

-- Each job is in exactly one of these four. A statement must repeat the condition to use one.
CREATE INDEX tickwheel_jobs_plain ON tickwheel_job_data (handler, due_at)
    WHERE enabled AND due_at IS NOT NULL AND problem IS NULL AND group_name = '' AND priority = 0;
CREATE INDEX tickwheel_jobs_queued ON tickwheel_job_data (group_name, handler, priority, due_at)
    WHERE enabled AND due_at IS NOT NULL AND problem IS NULL AND (group_name <> '' OR priority <> 0);
CREATE INDEX tickwheel_jobs_parked ON tickwheel_job_data (handler, due_at)
    WHERE enabled AND due_at IS NOT NULL AND problem IS NOT NULL;
CREATE INDEX tickwheel_jobs_inactive ON tickwheel_job_data (handler, finished_at)
    WHERE NOT enabled OR due_at IS NULL;

CREATE INDEX tickwheel_jobs_unqueued ON tickwheel_job_data (group_name)
    WHERE group_name <> '' AND (NOT enabled OR due_at IS NULL OR problem IS NOT NULL);
CREATE INDEX tickwheel_jobs_leased ON tickwheel_job_data (lease_group) WHERE lease_group IS NOT NULL;
CREATE INDEX tickwheel_jobs_failed ON tickwheel_job_data (handler, name) WHERE failed_slot IS NOT NULL;
CREATE INDEX tickwheel_jobs_deferred ON tickwheel_job_data (due_at) WHERE is_deferred;
CREATE INDEX tickwheel_jobs_disabled ON tickwheel_job_data (name) WHERE NOT enabled;
CREATE INDEX tickwheel_jobs_removed ON tickwheel_job_data (name) WHERE removed;
CREATE INDEX tickwheel_jobs_declared ON tickwheel_job_data (declared_set, name)
    WHERE declared_set IS NOT NULL;
CREATE INDEX tickwheel_jobs_planned ON tickwheel_job_data (planned_at) WHERE planned_at IS NOT NULL;
CREATE INDEX tickwheel_history_ended ON tickwheel_history (ended_at);

CREATE TABLE tickwheel_wakeups (
    group_name  TEXT NOT NULL,
    handler     TEXT NOT NULL,
    priority    INTEGER NOT NULL,
    wake_at     INTEGER NOT NULL,
    held        INTEGER NOT NULL
) STRICT;
CREATE INDEX tickwheel_wakeups_order ON tickwheel_wakeups (handler, priority, wake_at);
CREATE INDEX tickwheel_wakeups_group ON tickwheel_wakeups (group_name);

CREATE TABLE tickwheel_limits (
    pattern     TEXT NOT NULL PRIMARY KEY,
    is_prefix   INTEGER NOT NULL,
    concurrency INTEGER,
    rate_count  INTEGER,
    rate_micros INTEGER
) STRICT, WITHOUT ROWID;
CREATE INDEX tickwheel_limits_prefixes ON tickwheel_limits (pattern) WHERE is_prefix;

CREATE TABLE tickwheel_pauses (group_name TEXT NOT NULL PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE tickwheel_rates (
    group_name  TEXT NOT NULL PRIMARY KEY,
    paid_until  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- A version 1 worker cannot fill the new columns, so its upkeep fails before it prunes anything.
DROP TABLE tickwheel_workers;
CREATE TABLE tickwheel_workers (
    handler     TEXT NOT NULL,
    worker      INTEGER NOT NULL,
    alive_until INTEGER NOT NULL,
    name        TEXT NOT NULL,
    started_at  INTEGER NOT NULL,
    seen_at     INTEGER NOT NULL,
    concurrency INTEGER NOT NULL,
    PRIMARY KEY (handler, worker)
) STRICT, WITHOUT ROWID;

CREATE VIEW tickwheel_jobs AS
SELECT name, handler, schedule, options, enabled, removed, id, revision, runs_before, due_at,
    next_slot, asked, run_slot, attempts, errors, crashes, runs, failures, skipped, entries,
    problem, finished_at, lease, leased_at, lease_until,
    coalesce(args, (SELECT json FROM tickwheel_long_args WHERE job = name)) AS args,
    nullif(group_name, '') AS group_name, priority, metadata, declared_set, retired, failed_slot,
    last_error
FROM tickwheel_job_data;

CREATE VIEW tickwheel_runs AS
SELECT job, entry, number, attempt, slot, started_at, ended_at, outcome, error, value,
    coalesce(due_at, slot) AS due_at
FROM tickwheel_history
UNION ALL
SELECT name, 1, 1, 1, first_slot, first_started_at, first_ended_at, 'succeeded', NULL,
    first_value, first_slot
FROM tickwheel_job_data WHERE first_slot IS NOT NULL AND NOT removed;

-- A row can still be mended by hand. A version 1 worker, which knows nothing of limits and pauses,
-- changes `revision` with each claim, and is stopped.
CREATE TRIGGER tickwheel_update_job INSTEAD OF UPDATE ON tickwheel_jobs BEGIN
    SELECT RAISE(ABORT, 'the job store has schema version 2; upgrade this program')
    WHERE NEW.revision <> OLD.revision;
    UPDATE tickwheel_job_data SET
        name = NEW.name, handler = NEW.handler, schedule = NEW.schedule, options = NEW.options,
        enabled = NEW.enabled, removed = NEW.removed, id = NEW.id, runs_before = NEW.runs_before,
        due_at = NEW.due_at, next_slot = NEW.next_slot, asked = NEW.asked, run_slot = NEW.run_slot,
        attempts = NEW.attempts, errors = NEW.errors, crashes = NEW.crashes, runs = NEW.runs,
        failures = NEW.failures, skipped = NEW.skipped, entries = NEW.entries,
        problem = NEW.problem, finished_at = NEW.finished_at, lease = NEW.lease,
        leased_at = NEW.leased_at, lease_until = NEW.lease_until,
        args = CASE WHEN (NEW.name, NEW.args) = (OLD.name, OLD.args) THEN args ELSE NEW.args END
    WHERE name = OLD.name;
    DELETE FROM tickwheel_long_args
    WHERE job = OLD.name AND (NEW.name, NEW.args) <> (OLD.name, OLD.args);
END;

-- A job that is deleted by hand leaves nothing for the next job of its name.
CREATE TRIGGER tickwheel_delete_job INSTEAD OF DELETE ON tickwheel_jobs BEGIN
    DELETE FROM tickwheel_job_data WHERE name = OLD.name;
    DELETE FROM tickwheel_history WHERE job = OLD.name;
END;

CREATE TRIGGER tickwheel_delete_args AFTER DELETE ON tickwheel_job_data WHEN OLD.args IS NULL BEGIN
    DELETE FROM tickwheel_long_args WHERE job = OLD.name;
END;
