-- Times are microseconds since 1970. The columns are described in docs/stored-jobs.md.

CREATE TABLE tickwheel_version (version INTEGER NOT NULL) STRICT;
INSERT INTO tickwheel_version VALUES (1);

-- `args` is last, so that reading the other columns never follows overflow pages.
CREATE TABLE tickwheel_jobs (
    name        TEXT NOT NULL PRIMARY KEY,
    handler     TEXT NOT NULL,
    schedule    TEXT NOT NULL,
    options     TEXT NOT NULL,
    enabled     INTEGER NOT NULL,
    removed     INTEGER NOT NULL,
    id          INTEGER NOT NULL,
    revision    INTEGER NOT NULL,
    runs_before INTEGER NOT NULL,

    due_at      INTEGER,
    next_slot   INTEGER,
    asked       INTEGER NOT NULL,
    run_slot    INTEGER,
    attempts    INTEGER NOT NULL,
    errors      INTEGER NOT NULL,
    crashes     INTEGER NOT NULL,
    runs        INTEGER NOT NULL,
    failures    INTEGER NOT NULL,
    skipped     INTEGER NOT NULL,
    entries     INTEGER NOT NULL,
    problem     TEXT,
    finished_at INTEGER,
    lease       INTEGER,
    leased_at   INTEGER,
    lease_until INTEGER,

    args        TEXT NOT NULL
) STRICT;

CREATE INDEX tickwheel_jobs_due ON tickwheel_jobs (handler, due_at)
    WHERE enabled AND due_at IS NOT NULL;
CREATE INDEX tickwheel_jobs_finished ON tickwheel_jobs (handler, finished_at)
    WHERE finished_at IS NOT NULL;
CREATE INDEX tickwheel_jobs_removed ON tickwheel_jobs (name) WHERE removed;

CREATE TABLE tickwheel_runs (
    job         TEXT NOT NULL,
    entry       INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    attempt     INTEGER NOT NULL,
    slot        INTEGER NOT NULL,
    started_at  INTEGER NOT NULL,
    ended_at    INTEGER NOT NULL,
    outcome     TEXT NOT NULL,
    error       TEXT,
    value       TEXT,
    PRIMARY KEY (job, entry)
) STRICT, WITHOUT ROWID;

CREATE TABLE tickwheel_workers (
    handler     TEXT NOT NULL,
    worker      INTEGER NOT NULL,
    alive_until INTEGER NOT NULL,
    PRIMARY KEY (handler, worker)
) STRICT, WITHOUT ROWID;
