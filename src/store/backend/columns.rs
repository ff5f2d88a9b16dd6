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
pub(crate) enum Args {
    Loaded(String),
    /// They have this many bytes, and `tables::load_args` reads them.
    Long(usize),
}

impl Args {
    pub(crate) fn json(&self) -> Option<&str> {
        match self {
            Args::Loaded(json) => Some(json),
            Args::Long(_) => None,
        }
    }

    pub(crate) fn bytes_to_load(&self) -> usize {
        match self {
            Args::Loaded(_) => 0,
            Args::Long(bytes) => *bytes,
        }
    }
}

/// Reads a job that has no progress and no claim yet.
pub(crate) fn read_definition(row: &mut Reader) -> Result<(Job, Args)> {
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
    Ok((job, json.map_or(Args::Long(bytes), Args::Loaded)))
}

/// Each field of a [`Progress`] is the column of `queue` that has its name. From one list of those
/// names, this makes the list for SQL and the functions that read and write the columns.
macro_rules! progress_fields {
    ($first:ident $($field:ident)*) => {
        macro_rules! progress_columns {
            () => { concat!(stringify!($first), $(", ", stringify!($field)),*) };
        }

        /// The same columns of the table `batch`.
        #[cfg(feature = "postgres")]
        macro_rules! batch_progress_columns {
            () => { concat!("batch.", stringify!($first), $(", batch.", stringify!($field)),*) };
        }

        /// A whole row of `queue`. The handler, the group and the priority are copies from the
        /// definition, so that a claim can find its jobs with one index. A job `is_in_line` if it
        /// is in that index, which means that it can be claimed once it is due.
        macro_rules! queue_columns {
            () => { concat!(
                "key, revision, handler, group_name, priority, write_order, is_in_line, is_edited,
                 claim, worker, claimed_at, claimed_group, ",
                stringify!($first), $(", ", stringify!($field)),*
            ) };
        }

        pub(crate) const PROGRESS_COLUMNS: usize = 1 + [$(stringify!($field)),*].len();

        pub(crate) fn read_progress(row: &mut Reader) -> Result<Progress> {
            Ok(Progress { $first: row.take()?, $($field: row.take()?),* })
        }

        pub(crate) fn progress_values(progress: &Progress) -> [Value<'_>; PROGRESS_COLUMNS] {
            [(&progress.$first).into(), $((&progress.$field).into()),*]
        }
    };
}

progress_fields! {
    enabled retired aborting superseded due_at ready_at next_slot carried_slot planned_at asked_at
    run_slot failed_slot succeeded_slot finished_at asked attempts errors crashes runs runs_before
    failures skipped entries problem last_error
}

/// The values for `queue_columns`.
pub(crate) fn queue_values(job: &Job, revision: i64) -> impl Iterator<Item = Value<'_>> {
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
pub(crate) fn entry_values(entry: Option<&HistoryEntry>) -> [Value<'_>; 10] {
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

pub(crate) fn read_entry(row: &mut Reader) -> Result<HistoryEntry> {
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
pub(crate) fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Failed(_) => "failed",
        Outcome::Panicked(_) => "panicked",
        Outcome::TimedOut => "timed_out",
        Outcome::Aborted => "aborted",
        Outcome::Snoozed(_) => "snoozed",
    }
}

/// A row of parameters that begins with `group_name`, `handler` and `priority`.
pub(crate) fn queue_row<'a, const N: usize>(
    queue: &'a QueueId,
    rest: [Value<'a>; N],
) -> impl Iterator<Item = Value<'a>> {
    let (group, handler) = (Value::from(&queue.group), Value::from(&queue.handler));
    let first = [group, handler, queue.priority.into()];
    first.into_iter().chain(rest)
}

pub(crate) fn read_queue_id(row: &mut Reader) -> Result<QueueId> {
    Ok(QueueId {
        group: row.take()?,
        handler: row.take()?,
        priority: row.take()?,
    })
}

#[cfg(feature = "postgres")]
pub(crate) use batch_progress_columns;
pub(crate) use {definition_columns, entry_columns, progress_columns, queue_columns};
