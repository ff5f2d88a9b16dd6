//! A stored job and its history, as users read them.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use crate::store::backend::columns::{entry_columns, read_entry};
use crate::store::backend::{Begin, Reader, Session};
use crate::store::job::check_name;
use crate::store::micros::Micros;
use crate::store::model::{Job, count};
use crate::store::tables::{self, Stored};
use crate::store::{Store, StoreError};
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
    /// What it was given with [`StoredJob::metadata`](crate::store::StoredJob::metadata).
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
    /// [retried](Store::retry).
    pub has_failed: bool,
    /// How the latest attempt failed, until one succeeds.
    pub last_error: Option<String>,
    /// Why it cannot run: no running worker has its handler, the handler cannot decode its
    /// arguments, its schedule cannot be read, or a removed job of its name is still running.
    pub problem: Option<String>,
}

/// One attempt at a run, from [`Store::runs`]. It serializes with the `serde`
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
    /// When this attempt was due, with jitter or the wait for a retry. If the attempt before it was
    /// handed back or cut off, it is the time at which that happened.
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

impl Store {
    /// The job with this name.
    pub async fn get(&self, name: impl AsRef<str>) -> Result<Option<StoredStatus>, StoreError> {
        let name = name.as_ref();
        check_name("job", name)?;
        let mut session = self.database.begin(Begin::READ).await?;
        let mut found = statuses_by_name(&mut session, &[name], WithArgs::Yes).await?;
        session.commit().await?;
        Ok(found.pop())
    }

    /// Up to `limit` jobs, in the byte order of their names. For the next page, pass the last name
    /// as `after`.
    pub async fn list(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredStatus>, StoreError> {
        self.select().list(after, limit).await
    }

    /// The job's latest `limit` attempts that have ended, newest first.
    pub async fn runs(
        &self,
        name: impl AsRef<str>,
        limit: usize,
    ) -> Result<Vec<RunRecord>, StoreError> {
        check_name("job", name.as_ref())?;
        let sql = concat!(
            "SELECT $1, ",
            entry_columns!(),
            " FROM tickwheel.history INDEXED BY tickwheel.history_key
             WHERE key = (SELECT key FROM tickwheel.definitions WHERE name = $1)
             ORDER BY entry DESC LIMIT $2"
        );
        let values = [name.as_ref().into(), limit.into()];
        let found = self.database.run(Begin::READ, sql, &values).await?;
        found.read(RunRecord::read)
    }
}

/// Whether statuses get their jobs' arguments, which can be a MiB each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WithArgs {
    Yes,
    No,
}

pub(super) async fn statuses_by_name(
    session: &mut Session<'_>,
    names: &[impl AsRef<str>],
    with_args: WithArgs,
) -> Result<Vec<StoredStatus>, StoreError> {
    let names = Vec::from_iter(names.iter().map(AsRef::as_ref));
    let jobs = tables::read_by_name(session, &names).await?;
    statuses(session, jobs, with_args).await
}

/// The statuses of the jobs that are not removed, in the order of their names.
pub(super) async fn statuses(
    session: &mut Session<'_>,
    mut jobs: Vec<Stored>,
    with_args: WithArgs,
) -> Result<Vec<StoredStatus>, StoreError> {
    jobs.retain(|stored| !stored.job.removed);
    jobs.sort_by(|a, b| a.job.name.cmp(&b.job.name));
    if with_args == WithArgs::Yes {
        tables::load_args(session, jobs.iter_mut().map(Stored::args_mut).collect()).await?;
    }
    let sql = "SELECT DISTINCT handler FROM tickwheel.workers WHERE alive_until > $1";
    let now = session.now();
    let served: HashSet<String> = session.run(sql, &[now.into()]).await?.column()?;
    let status = |Stored { job, args, .. }| {
        let args = args.json().filter(|_| with_args == WithArgs::Yes);
        let has_worker = served.contains(&job.definition.handler);
        StoredStatus::new(job, args.unwrap_or("null"), has_worker, now)
    };
    Ok(jobs.into_iter().map(status).collect())
}

impl StoredStatus {
    fn new(job: Job, args: &str, has_worker: bool, now: Micros) -> StoredStatus {
        let (timing, progress, state) = (job.timing(), &job.progress, job.state(now));
        let next_run = match (&timing, state) {
            (Err(_), _) | (_, State::Finished | State::Paused) => None,
            (Ok(timing), State::Running) => job.next_due(timing, now),
            _ => progress.due_at,
        };
        let policy = timing.as_ref().ok().map(|timing| &timing.policy);
        let until = policy.and_then(|policy| Micros::at(policy.until?.time));
        let runs_made = count(progress.runs.saturating_sub(progress.runs_before));
        let runs_left = policy.and_then(|policy| Some(policy.times?.saturating_sub(runs_made)));

        let definition = &job.definition;
        let args = serde_json::from_str(args);
        let unreadable_args = args.as_ref().err();
        let problem = (timing.err())
            .or_else(|| unreadable_args.map(|why| format!("its arguments are not JSON: {why}")))
            .or_else(|| progress.problem.clone())
            .or_else(|| {
                let waits = "it waits for a run of a removed job of the same name";
                job.waits_for_namesake().then(|| waits.to_owned())
            })
            .or_else(|| {
                let is_stranded = !has_worker && state != State::Finished;
                let handler = &definition.handler;
                is_stranded.then(|| format!("no running worker has the handler {handler:?}"))
            });
        let metadata = definition.metadata.as_deref().map(serde_json::from_str);
        StoredStatus {
            has_failed: job.has_failed(),
            priority: job.priority(),
            metadata: metadata.and_then(Result::ok).unwrap_or_default(),
            name: job.name,
            handler: job.definition.handler,
            group: Some(job.definition.group).filter(|group| !group.is_empty()),
            args: args.unwrap_or_default(),
            schedule: job.definition.schedule,
            enabled: job.progress.enabled,
            state,
            next_run: next_run.map(Micros::timestamp),
            until: until.map(Micros::timestamp),
            runs_left,
            runs: count(job.progress.runs),
            failures: count(job.progress.failures),
            skipped: count(job.progress.skipped),
            last_error: job.progress.last_error,
            problem,
        }
    }
}

impl RunRecord {
    /// Reads the job's name, and then the columns of an entry.
    pub(super) fn read(row: &mut Reader) -> Result<RunRecord, StoreError> {
        let (job, entry) = (row.take()?, read_entry(row)?);
        let ending = entry.ending;
        let value = ending.value.as_deref().map(serde_json::from_str);
        let (value, error) = match value.transpose() {
            Ok(value) => (value, ending.note),
            Err(why) => (None, Some(format!("the result cannot be read: {why}"))),
        };
        Ok(RunRecord {
            job,
            number: count(entry.number),
            attempt: entry.attempt.try_into().unwrap_or(u32::MAX),
            slot: entry.slot.timestamp(),
            due_at: entry.due_since.timestamp(),
            started_at: ending.started_at.timestamp(),
            ended_at: ending.ended_at.timestamp(),
            outcome: ending.outcome,
            value,
            error,
        })
    }
}

#[cfg(feature = "serde")]
fn serialize_outcome<S: serde::Serializer>(outcome: &Outcome, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(crate::store::backend::columns::outcome_name(outcome))
}
