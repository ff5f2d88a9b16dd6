-- The columns are described in docs/stored-jobs.md.

-- IF NOT EXISTS would ask for the right to create schemas even when this one is there.
DO $$ BEGIN
    IF to_regnamespace('tickwheel') IS NULL THEN CREATE SCHEMA tickwheel; END IF;
END $$;

CREATE TABLE tickwheel.version (version bigint NOT NULL);
INSERT INTO tickwheel.version VALUES (1);

-- Over half of each page is left free, and a claim changes no indexed column, so a claimed row
-- stays on its page and needs no new index entries.
CREATE TABLE tickwheel.jobs (
    name        text COLLATE "C" NOT NULL PRIMARY KEY,
    handler     text COLLATE "C" NOT NULL,
    schedule    text NOT NULL,
    options     text NOT NULL,
    enabled     boolean NOT NULL,
    removed     boolean NOT NULL,
    id          bigint NOT NULL,
    revision    bigint NOT NULL,
    runs_before bigint NOT NULL,

    due_at      timestamptz,
    next_slot   timestamptz,
    asked       bigint NOT NULL,
    run_slot    timestamptz,
    attempts    bigint NOT NULL,
    errors      bigint NOT NULL,
    crashes     bigint NOT NULL,
    runs        bigint NOT NULL,
    failures    bigint NOT NULL,
    skipped     bigint NOT NULL,
    entries     bigint NOT NULL,
    problem     text,
    finished_at timestamptz,
    lease       bigint,
    leased_at   timestamptz,
    lease_until timestamptz,

    args        text NOT NULL
) WITH (fillfactor = 45);

CREATE INDEX jobs_due ON tickwheel.jobs (handler, due_at) WHERE enabled AND due_at IS NOT NULL;
CREATE INDEX jobs_finished ON tickwheel.jobs (handler, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_removed ON tickwheel.jobs (name) WHERE removed;

CREATE TABLE tickwheel.runs (
    job         text COLLATE "C" NOT NULL,
    entry       bigint NOT NULL,
    number      bigint NOT NULL,
    attempt     bigint NOT NULL,
    slot        timestamptz NOT NULL,
    started_at  timestamptz NOT NULL,
    ended_at    timestamptz NOT NULL,
    outcome     text NOT NULL,
    error       text,
    value       text,
    PRIMARY KEY (job, entry)
);

CREATE TABLE tickwheel.workers (
    handler     text COLLATE "C" NOT NULL,
    worker      bigint NOT NULL,
    alive_until timestamptz NOT NULL,
    PRIMARY KEY (handler, worker)
);
