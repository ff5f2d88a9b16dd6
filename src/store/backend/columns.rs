//! A job and its history as columns.
//!
//! Each list of names here stands beside the function that writes or reads those columns, in the
//! same order. The lists are macros so that `concat!` can put them into a constant statement.

use super::{Reader, Value};
use crate::Outcome;
use crate::store::error::Result;
use crate::store::model::{Definition, Ending, HistoryEntry, Job, Progress, QueueId};

/// The columns of `definitions`, which a statement calls `job`, for [`read_definition`].
///
/// Arguments of over 2 KiB are left out, since a thousand jobs could have a gigabyte of them.
macro_rules! definition_columns {
    () => {
        "job.key, job.name, job.id, job.handler, job.group_name, job.priority, job.schedule,
         job.options, job.metadata, job.declared_set, job.removed,
         CASE WHEN octet_length(job.args) <= 2048 THEN job.args END,
         CAST(octet_length(job.args) AS bigint)"
    };
}

/// A job's arguments, as far as they came with its other columns.
#[derive(Clone, Debug)]
pub(in crate::store) enum Args {
    Loaded(String),
    /// `tables::load_args` reads these.
    Long {
        bytes: usize,
    },
}

/// Reads a job that has no progress and no claim yet.
pub(in crate::store) fn read_definition(row: &mut Reader<'_>) -> Result<(Job, Args)> {
    let job = Job {
        key: row.take()?,
        name: row.take()?,
        id: row.take()?,
        definition: Definition {
            handler: row.take()?,
            group: row.take()?,
            priority: row.take()?,
            schedule: row.take()?,
            options: row.take()?,
            metadata: row.take()?,
        },
        set: row.take()?,
        removed: row.take()?,
        ..Job::default()
    };
    let (json, bytes): (Option<String>, _) = (row.take()?, row.take()?);
    Ok((job, json.map_or(Args::Long { bytes }, Args::Loaded)))
}

/// The columns of `queue` that hold a [`Progress`].
macro_rules! progress_columns {
    () => {
        "enabled, retired, aborting, superseded, due_at, ready_at, next_slot, carried_slot,
         planned_at, asked_at, run_slot, failed_slot, succeeded_slot, finished_at, asked, attempts,
         errors, crashes, runs, runs_before, failures, skipped, entries, problem, last_error"
    };
}

pub(in crate::store) const PROGRESS_COLUMNS: usize = 25;

pub(in crate::store) fn read_progress(row: &mut Reader<'_>) -> Result<Progress> {
    let counter = |row: &mut Reader<'_>| row.take().map(Option::<i64>::unwrap_or_default);
    Ok(Progress {
        enabled: row.take()?,
        retired: row.take()?,
        aborting: row.take()?,
        superseded: row.take()?,
        due_at: row.take()?,
        ready_at: row.take()?,
        next_slot: row.take()?,
        carried_slot: row.take()?,
        planned_at: row.take()?,
        asked_at: row.take()?,
        run_slot: row.take()?,
        failed_slot: row.take()?,
        succeeded_slot: row.take()?,
        finished_at: row.take()?,
        asked: counter(row)?,
        attempts: counter(row)?,
        errors: counter(row)?,
        crashes: counter(row)?,
        runs: counter(row)?,
        runs_before: counter(row)?,
        failures: counter(row)?,
        skipped: counter(row)?,
        entries: counter(row)?,
        problem: row.take()?,
        last_error: row.take()?,
    })
}

fn progress_values(progress: &Progress) -> [Value<'_>; PROGRESS_COLUMNS] {
    [
        progress.enabled.into(),
        progress.retired.into(),
        progress.aborting.into(),
        progress.superseded.into(),
        progress.due_at.into(),
        progress.ready_at.into(),
        progress.next_slot.into(),
        progress.carried_slot.into(),
        progress.planned_at.into(),
        progress.asked_at.into(),
        progress.run_slot.into(),
        progress.failed_slot.into(),
        progress.succeeded_slot.into(),
        progress.finished_at.into(),
        progress.asked.into(),
        progress.attempts.into(),
        progress.errors.into(),
        progress.crashes.into(),
        progress.runs.into(),
        progress.runs_before.into(),
        progress.failures.into(),
        progress.skipped.into(),
        progress.entries.into(),
        progress.problem.as_deref().into(),
        progress.last_error.as_deref().into(),
    ]
}

/// A whole row of `queue`. The handler, the group and the priority are copies from the definition,
/// so that a claim can find its jobs with one index.
macro_rules! queue_columns {
    () => {
        concat!(
            "key, revision, handler, group_name, priority, write_order, is_in_line, is_edited, claim,
             worker, claimed_at, claimed_group, ",
            $crate::store::backend::columns::progress_columns!()
        )
    };
}

pub(in crate::store) fn queue_values(job: &Job, revision: i64) -> impl Iterator<Item = Value<'_>> {
    let claim = job.claim.as_ref();
    let values = [
        job.key.into(),
        revision.into(),
        Value::from(&job.definition.handler),
        Value::from(&job.definition.group),
        job.definition.priority.into(),
        job.write_order.into(),
        job.is_claimable().into(),
        // Only an edit writes a whole row and leaves a claim in it.
        claim.is_some().into(),
        claim.map(|claim| claim.id).into(),
        claim.map(|claim| claim.worker).into(),
        claim.map(|claim| claim.at).into(),
        claim.map(|claim| claim.group.as_str()).into(),
    ];
    values.into_iter().chain(progress_values(&job.progress))
}

/// The columns of `history` that hold a [`HistoryEntry`].
macro_rules! entry_columns {
    () => {
        "entry, number, attempt, slot, due_since, started_at, ended_at, outcome, error, value"
    };
}

/// With no entry, every column is null.
pub(in crate::store) fn entry_values(entry: Option<&HistoryEntry>) -> [Value<'_>; 10] {
    let ending = entry.map(|entry| &entry.ending);
    [
        entry.map(|entry| entry.position).into(),
        entry.map(|entry| entry.number).into(),
        entry.map(|entry| entry.attempt).into(),
        entry.map(|entry| entry.slot).into(),
        entry.map(|entry| entry.due_since).into(),
        ending.map(|ending| ending.started_at).into(),
        ending.map(|ending| ending.ended_at).into(),
        ending.map(|ending| outcome_name(&ending.outcome)).into(),
        ending.and_then(Ending::error).into(),
        ending.and_then(|ending| ending.value.as_deref()).into(),
    ]
}

pub(in crate::store) fn read_entry(row: &mut Reader<'_>) -> Result<HistoryEntry> {
    let (position, number, attempt) = (row.take()?, row.take()?, row.take()?);
    let (slot, due_since) = (row.take()?, row.take()?);
    let (started_at, ended_at) = (row.take()?, row.take()?);
    let (outcome, note): (String, Option<String>) = (row.take()?, row.take()?);
    let error = note.as_deref().unwrap_or_default();
    let outcome = match outcome.as_str() {
        "succeeded" => Outcome::Succeeded,
        "panicked" => Outcome::Panicked(error.into()),
        "timed_out" => Outcome::TimedOut,
        "aborted" => Outcome::Aborted,
        _ => Outcome::Failed(error.into()),
    };
    Ok(HistoryEntry {
        position,
        number,
        attempt,
        slot,
        due_since,
        ending: Ending {
            started_at,
            ended_at,
            outcome,
            note,
            value: row.take()?,
        },
    })
}

/// The `outcome` column.
pub(in crate::store) fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Failed(_) => "failed",
        Outcome::Panicked(_) => "panicked",
        Outcome::TimedOut => "timed_out",
        Outcome::Aborted => "aborted",
        Outcome::Snoozed(_) => "snoozed",
    }
}

/// `group_name`, `handler` and `priority`.
pub(in crate::store) fn queue_id_values(queue: &QueueId) -> [Value<'_>; 3] {
    [
        (&queue.group).into(),
        (&queue.handler).into(),
        queue.priority.into(),
    ]
}

pub(in crate::store) fn read_queue_id(row: &mut Reader<'_>) -> Result<QueueId> {
    Ok(QueueId {
        group: row.take()?,
        handler: row.take()?,
        priority: row.take()?,
    })
}

pub(in crate::store) use {definition_columns, entry_columns, progress_columns, queue_columns};
