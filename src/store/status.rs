//! A stored job and its history, as users read them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::micros::Micros;
use super::row::{Entry, Row, count};
use crate::{Outcome, State};

/// A snapshot of one stored job. It serializes with the `serde` feature.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StoredStatus {
    /// Its name.
    pub name: String,
    /// The name of its handler.
    pub handler: String,
    /// The name of its group.
    pub group: Option<String>,
    /// Its priority. Higher goes first.
    pub priority: i16,
    /// What it was given with [`StoredJob::metadata`](super::StoredJob::metadata).
    pub metadata: BTreeMap<String, String>,
    /// Its arguments.
    pub args: Value,
    /// Its schedule as it is stored, such as `every 1h` or `cron TZ=UTC 0 4 * * *`.
    pub schedule: String,
    /// Whether workers may run it.
    pub enabled: bool,
    /// What it is doing. A job that is disabled, and not finished, is [`Paused`](State::Paused).
    pub state: State,
    /// When its next run or retry is due, jitter included. `None` if it has none, if it is
    /// disabled, or during a run with a fixed delay to follow.
    pub next_run: Option<Timestamp>,
    /// The time after which it starts no run, if it has one.
    pub until: Option<Timestamp>,
    /// How many more runs its `times` allows, if it has that bound.
    pub runs_left: Option<u64>,
    /// Runs that have begun. Retries do not count.
    pub runs: u64,
    /// Runs whose last attempt failed, or that were given up.
    pub failures: u64,
    /// Slots that the missed policy has dropped.
    pub skipped: u64,
    /// Whether its latest run failed for good or was aborted, and so can be
    /// [retried](super::Store::retry).
    pub has_failed: bool,
    /// How the latest attempt failed, until one succeeds.
    pub last_error: Option<String>,
    /// Why it cannot run: no running worker has its handler, the handler cannot decode its
    /// arguments, its schedule cannot be read, or a removed job of its name is still running.
    pub problem: Option<String>,
}

/// One attempt at a run, from [`Store::runs`](super::Store::runs). It serializes with the `serde`
/// feature.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RunRecord {
    /// The name of the job.
    pub job: String,
    /// Which of the job's runs it was, from 1.
    pub number: u64,
    /// Which attempt at the run it was, from 1.
    pub attempt: u32,
    /// The slot that the run was for, without jitter.
    pub slot: Timestamp,
    /// When this attempt was due, with jitter or the wait for a retry.
    pub due_at: Timestamp,
    /// When it started, on the database's clock.
    pub started_at: Timestamp,
    /// When it ended, or when a worker found that it had been cut off.
    pub ended_at: Timestamp,
    /// How it ended. An [`Aborted`](Outcome::Aborted) attempt was stopped or cut off.
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize_outcome"))]
    pub outcome: Outcome,
    /// What the handler returned.
    pub value: Option<Value>,
    /// Why there is no value. After a success, that is why the value was not kept.
    pub error: Option<String>,
}

impl StoredStatus {
    pub(super) fn new(row: Row, has_worker: bool, now: Micros) -> StoredStatus {
        let (timing, progress) = (row.timing(), &row.progress);
        let is_running = progress.run_slot.is_some() && row.is_leased(now);
        let state = match progress.due_at {
            None => State::Finished,
            Some(_) if !row.enabled => State::Paused,
            Some(_) if is_running => State::Running,
            Some(due) if due <= now || progress.run_slot.is_some() => State::Queued,
            Some(_) => State::Idle,
        };
        let next_run = match (&timing, state) {
            (Err(_), _) | (_, State::Finished | State::Paused) => None,
            (Ok(timing), State::Running) => row.next_due(timing, now),
            _ => progress.due_at,
        };
        let policy = timing.as_ref().ok().map(|timing| &timing.policy);
        let until = policy.and_then(|policy| Micros::at(policy.until?.time));
        let runs_made = count(progress.runs.saturating_sub(row.runs_before));
        let runs_left = policy.and_then(|policy| Some(policy.times?.saturating_sub(runs_made)));

        let definition = &row.definition;
        let args = serde_json::from_str(&definition.args);
        let unreadable_args = args.as_ref().err();
        let problem = (timing.err())
            .or_else(|| unreadable_args.map(|why| format!("its arguments are not JSON: {why}")))
            .or_else(|| progress.problem.clone())
            .or_else(|| {
                let waits = "it waits for a run of a removed job of the same name";
                row.waits_for_namesake(now).then(|| waits.to_owned())
            })
            .or_else(|| {
                let is_stranded = !has_worker && state != State::Finished;
                let handler = &definition.handler;
                is_stranded.then(|| format!("no running worker has the handler {handler:?}"))
            });
        let metadata = definition.metadata.as_deref().map(serde_json::from_str);
        StoredStatus {
            has_failed: row.has_failed(),
            priority: definition.priority.clamp(i16::MIN.into(), i16::MAX.into()) as i16,
            metadata: metadata.and_then(Result::ok).unwrap_or_default(),
            name: row.name,
            handler: row.definition.handler,
            group: Some(row.definition.group).filter(|group| !group.is_empty()),
            args: args.unwrap_or_default(),
            schedule: row.definition.schedule,
            enabled: row.enabled,
            state,
            next_run: next_run.map(Micros::timestamp),
            until: until.map(Micros::timestamp),
            runs_left,
            runs: count(row.progress.runs),
            failures: count(row.progress.failures),
            skipped: count(row.progress.skipped),
            last_error: row.progress.last_error,
            problem,
        }
    }
}

impl RunRecord {
    pub(super) fn new(entry: Entry) -> RunRecord {
        let ending = entry.ending;
        let value = ending.value.as_deref().map(serde_json::from_str);
        let (value, error) = match value.transpose() {
            Ok(value) => (value, ending.note),
            Err(why) => (None, Some(format!("the result cannot be read: {why}"))),
        };
        RunRecord {
            job: entry.job,
            number: count(entry.number),
            attempt: entry.attempt.try_into().unwrap_or(u32::MAX),
            slot: entry.slot.timestamp(),
            due_at: entry.due_at.timestamp(),
            started_at: ending.started_at.timestamp(),
            ended_at: ending.ended_at.timestamp(),
            outcome: ending.outcome,
            value,
            error,
        }
    }
}

/// The `outcome` column.
pub(super) fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Failed(_) => "failed",
        Outcome::Panicked(_) => "panicked",
        Outcome::TimedOut => "timed_out",
        Outcome::Aborted => "aborted",
        Outcome::Snoozed(_) => "snoozed",
    }
}

pub(super) fn outcome_named(name: &str, error: &str) -> Outcome {
    match name {
        "succeeded" => Outcome::Succeeded,
        "panicked" => Outcome::Panicked(error.into()),
        "timed_out" => Outcome::TimedOut,
        "aborted" => Outcome::Aborted,
        _ => Outcome::Failed(error.into()),
    }
}

#[cfg(feature = "serde")]
fn serialize_outcome<S: serde::Serializer>(outcome: &Outcome, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(outcome_name(outcome))
}
