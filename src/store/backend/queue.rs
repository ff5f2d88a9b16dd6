//! The operations on the queue that each database needs written in its own way.
//!
//! This file says what each one does. The SQL is in `postgres::queue` and `sqlite::queue`. On
//! PostgreSQL each is one statement, or two that stand alone, so that it needs no transaction.
//!
//! # Wake-ups
//!
//! The jobs with one group, handler and priority form a queue. A handler has one *plain* queue,
//! with neither a group nor a priority, and a worker simply looks at each of those. But there may
//! be a million other queues, most of them with nothing due or waiting for their group. So each of
//! those has a row in `wakeups` that says when to look at it, and two rules keep that right:
//!
//! 1. Whoever makes a job claimable, or frees a place in a group, adds a wake-up in the same
//!    transaction. That is [`add_wakeups`], and it is part of [`complete`].
//! 2. Whoever deletes a queue's wake-ups adds one for the queue's first job, in the same statement.
//!    That is [`replace_wakeups`]. A wake-up that it cannot see yet belongs to a job that it cannot
//!    see either, and is left alone.
//!
//! A wake-up that comes too early only costs a look. Of the queues that are due, the one with the
//! earliest wake-up is served first, so that time is also a queue's place in line.
//!
//! A wake-up `is_held` if its queue has a job that is due but must wait for its group.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::columns::{Args, queue_row, read_definition, read_progress, read_queue_id};
use super::session::AnySession;
use super::{Rows, Session, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::{Claim, HistoryEntry, Job, QueueId};

/// A database's SQL for the functions of the same names. The other operations differ in more than
/// their text, and are methods of each back end's session.
pub(super) struct Statements {
    pub(super) add_wakeups: &'static str,
    pub(super) replace_wakeups: &'static [&'static str],
    pub(super) find_due: &'static str,
    pub(super) first_jobs: &'static str,
    pub(super) list_claims: &'static str,
}

/// Adds the jobs whose names are free, each with its arguments. Returns the keys of the others.
///
/// The jobs must be new ones, which have had no run and have no claim. Any wake-ups that they need
/// are left to the caller. If they were planned from an estimate of the server's clock, pass that
/// as `assumed_time`: nothing is added if it proves wrong.
pub(crate) async fn insert(
    session: &mut Session<'_>,
    jobs: &[(&Job, &str)],
    assumed_time: Option<Micros>,
) -> Result<Vec<i64>> {
    let assumed_time = assumed_time.filter(|_| session.database.clock.is_none());
    either!(&mut session.connection, AnySession(it) => it.insert(jobs, assumed_time).await)
}

/// `key, name, id, handler, group_name, priority, schedule, options, metadata, declared_set, args`.
pub(crate) fn new_definition<'a>(job: &'a Job, args: Option<&'a str>) -> [Value<'a>; 11] {
    let definition = &job.definition;
    [
        job.key.into(),
        (&job.name).into(),
        job.id.into(),
        (&definition.handler).into(),
        (&definition.group).into(),
        definition.priority.into(),
        (&definition.schedule).into(),
        (&definition.options).into(),
        definition.metadata.as_deref().into(),
        job.set.as_deref().into(),
        args.into(),
    ]
}

/// `enabled, due_at, next_slot, planned_at, finished_at, skipped`: all the progress of a new job.
pub(super) fn new_progress(job: &Job) -> [Value<'_>; 6] {
    let progress = &job.progress;
    [
        progress.enabled.into(),
        progress.due_at.into(),
        progress.next_slot.into(),
        progress.planned_at.into(),
        progress.finished_at.into(),
        Some(progress.skipped).filter(|&slots| slots > 0).into(),
    ]
}

/// Wake-ups to be added: the earliest time for each group, handler and priority.
#[derive(Default)]
pub(crate) struct Wakeups<'a>(BTreeMap<(&'a str, &'a str, i64), Micros>);

impl<'a> Wakeups<'a> {
    /// Adds what a write of `job` calls for. `freed_group` is the group of a claim that it ends.
    pub(crate) fn add_for(&mut self, job: &'a Job, freed_group: Option<&'a str>, now: Micros) {
        let (group, handler, priority) = job.definition.queue();
        if let Some(due_at) = job.progress.due_at
            && job.is_claimable()
            && !job.definition.is_plain()
        {
            // A job with a time in the past must not move its group to the front of the line.
            self.add((group, handler, priority), due_at.max(now));
        }
        // A worker that looks at one queue of a group looks at all that wait for the group.
        if let Some(group) = freed_group.filter(|group| !group.is_empty()) {
            self.add((group, handler, priority), now);
        }
    }

    pub(crate) fn add(&mut self, queue: (&'a str, &'a str, i64), at: Micros) {
        let earliest = self.0.entry(queue).or_insert(at);
        *earliest = at.min(*earliest);
    }

    pub(super) fn rows(&self) -> Rows<'a> {
        let all = self.0.iter();
        all.map(|(&(group, handler, priority), &at)| {
            [group.into(), handler.into(), priority.into(), at.into()]
        })
        .collect()
    }
}

/// Makes sure that each queue is looked at no later than its time. It waits for no other writer.
pub(crate) async fn add_wakeups(session: &mut Session<'_>, wakeups: &Wakeups<'_>) -> Result<()> {
    let sql = session.dialect().queue.add_wakeups;
    session.run_on(sql, &[], &wakeups.rows()).await.map(drop)
}

/// See [`replace_wakeups`].
const RECHECK: Duration = Duration::from_secs(1);

/// When a queue is next to be looked at, if it still has a job by then.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct NextWakeup {
    pub(crate) queue: QueueId,
    pub(crate) wait: GroupWait,
}

/// What a queue has to wait for because of its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupWait {
    /// The time of its wake-up if its first job is due. In the past, that is its place in line.
    pub(crate) until: Micros,
    /// If its group has this many claims, it waits until one ends. For a paused group this is 0.
    pub(crate) max_claims: Option<usize>,
}

impl GroupWait {
    pub(crate) fn until(until: Micros) -> GroupWait {
        let max_claims = None;
        GroupWait { until, max_claims }
    }
}

/// Replaces the wake-ups of each queue with one, or with none if it has no claimable job. Returns
/// how many it has written.
///
/// The waits were worked out from an earlier look, and what would end them may have happened since.
/// The wake-up that this brought would be deleted here, and the queue would wait for ever. So the
/// statement counts the group's claims itself, and ignores all waits unless the limits and pauses
/// still have `settings_revision`.
///
/// The end of a claim wakes only that job's own queue. A worker that looks at it finds the group's
/// other queues, but there may be no such worker, or it may be busy. So a queue that waits for the
/// claims of another is also looked at after [`RECHECK`].
pub(crate) async fn replace_wakeups(
    session: &mut Session<'_>,
    queues: &[NextWakeup],
    settings_revision: Option<i64>,
) -> Result<u64> {
    let rows = Rows::from_iter(queues.iter().map(|NextWakeup { queue, wait }| {
        let max_claims = wait.max_claims.map_or(Value::Int(None), Value::from);
        queue_row(queue, [wait.until.into(), max_claims])
    }));
    let now = session.now();
    let values = [now.into(), settings_revision.into(), (now + RECHECK).into()];
    let mut written = 0;
    for sql in session.dialect().queue.replace_wakeups {
        written = session.run_on(sql, &values, &rows).await?.changed;
    }
    Ok(written)
}

/// The due jobs of a queue are counted only this far. One with this many may have any number.
pub(crate) const COUNT_CAP: usize = 8;

/// A queue that may have jobs to claim.
#[derive(Clone, Debug)]
pub(crate) struct DueQueue {
    pub(crate) queue: QueueId,
    /// The time of its wake-up, or of its first job if it is plain.
    pub(crate) since: Micros,
    /// How many of its jobs are due, up to [`COUNT_CAP`].
    pub(crate) jobs: usize,
}

/// What a worker's handlers have waiting.
#[derive(Debug, Default)]
pub(crate) struct Due {
    /// The plain queues that have a due job, and a queue for each wake-up that was read.
    pub(crate) queues: Vec<DueQueue>,
    /// If more wake-ups may be due than were read, the highest priority that those can have.
    pub(crate) unread_priority: Option<i64>,
    /// The earliest time in the future at which a job or a wake-up is due.
    pub(crate) next: Option<Micros>,
    /// The handlers that have parked jobs which are due for another look.
    pub(crate) parked: Vec<String>,
}

/// Finds the queues of these handlers that are due at `now`. Of the wake-ups it reads the first
/// `limit`, by priority and then by time.
///
/// Each handler comes with a time, and its plain jobs that were due before that are passed over.
pub(crate) async fn find_due(
    session: &mut Session<'_>,
    handlers: &[(&str, Micros)],
    limit: usize,
    now: Micros,
) -> Result<Due> {
    let rows = handlers.iter().map(|(name, at)| [name.into(), at.into()]);
    let (sql, rows) = (session.dialect().queue.find_due, rows.collect());
    let values = [now.into(), limit.into(), COUNT_CAP.into()];
    let (mut due, mut woken) = (Due::default(), Vec::new());
    session.run_on(sql, &values, &rows).await?.for_each(|row| {
        let (is_parked, queue) = (row.take()?, read_queue_id(row)?);
        let (since, jobs): (Option<Micros>, _) = (row.take()?, row.take()?);
        match since {
            None => {}
            Some(later) if later > now => due.next = due.next.into_iter().chain([later]).min(),
            Some(_) if is_parked => due.parked.push(queue.handler),
            Some(since) if queue.is_plain() => due.queues.push(DueQueue { queue, since, jobs }),
            Some(since) => woken.push(DueQueue { queue, since, jobs }),
        }
        Ok(())
    })?;
    // SQLite may have applied the limit to each of several parts of the handlers.
    woken.sort_by_key(|due| (Reverse(due.queue.priority), due.since));
    woken.truncate(limit);
    due.unread_priority = woken.get(limit - 1).map(|last| last.queue.priority);
    due.queues.append(&mut woken);
    Ok(due)
}

/// What the jobs of a queue are ordered by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SortKey {
    pub(crate) due_at: Micros,
    pub(crate) write_order: i64,
    pub(crate) key: i64,
}

/// For each queue, its first `limit` claimable jobs that are due by `time`, in order.
pub(crate) async fn first_jobs(
    session: &mut Session<'_>,
    queues: &[&QueueId],
    limit: usize,
    time: Micros,
) -> Result<Vec<Vec<SortKey>>> {
    let row = |(index, queue): (usize, _)| queue_row(queue, [index.into()]);
    let rows = Rows::from_iter(queues.iter().copied().enumerate().map(row));
    let (sql, values) = (
        session.dialect().queue.first_jobs,
        [time.into(), limit.into()],
    );
    let mut jobs = vec![Vec::new(); queues.len()];
    session.run_on(sql, &values, &rows).await?.for_each(|row| {
        jobs[row.take::<usize>()?].push(SortKey {
            due_at: row.take()?,
            write_order: row.take()?,
            key: row.take()?,
        });
        Ok(())
    })?;
    jobs.iter_mut().for_each(|jobs| jobs.sort_unstable());
    Ok(jobs)
}

/// How many jobs to claim from one queue.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) queue: QueueId,
    pub(crate) jobs: usize,
    /// Jobs that were due before this are passed over.
    pub(crate) from: Micros,
    /// Set if its group has limits. All the shares of a group have the same.
    pub(crate) version: Option<GroupVersion>,
}

/// Keeps two workers from both using the last places of a group, with no lock held between the look
/// and the claim.
///
/// Only a claim can add to a group's running jobs or use up its rate, and each claim makes its own
/// id the group's version. So if the version is still the one that a worker saw at its look, the
/// group has at least the room that it had then. If it is not, the group's shares get nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupVersion {
    /// Zero if the group has had no claim lately.
    pub(crate) seen: i64,
    /// The state of the group's rate after this claim.
    pub(crate) paid_until: Micros,
}

/// The mark that one statement puts on the jobs that it claims.
pub(crate) struct NewClaim {
    pub(crate) id: i64,
    pub(crate) worker: i64,
    pub(crate) at: Micros,
    /// The attempts are likely to end at once, so plain jobs need not leave the line meanwhile.
    pub(crate) is_brief: bool,
}

/// A claim on a job, as [`list_claims`] finds it.
pub(crate) struct ListedClaim {
    pub(crate) key: i64,
    pub(crate) id: i64,
    pub(crate) worker: i64,
    /// `None` if the worker's lease has been taken over, or given up.
    pub(crate) lease_until: Option<Micros>,
    pub(crate) handler: String,
    /// The group whose limit it counts against.
    pub(crate) group: String,
    /// Whether it is for a run of this job, and not for one of a removed job of the same name.
    pub(crate) has_run: bool,
}

/// The claims of all workers.
///
/// A claim usually takes its job out of the line, by clearing `is_in_line`, and gives it a
/// `claimed_group`, and an index finds it by that. But on PostgreSQL, changing an indexed column
/// makes a claim 70% slower. So a brief claim of a plain job changes none. The job stays in line,
/// and others pass it over for its `claim`.
///
/// Jobs are claimed from the front, so those claims are looked for only among the first few
/// thousand due jobs of each plain queue. One that is further back is found when the queue has
/// moved up.
pub(crate) async fn list_claims(session: &mut Session<'_>) -> Result<Vec<ListedClaim>> {
    let sql = session.dialect().queue.list_claims;
    session
        .run(sql, &[session.now().into()])
        .await?
        .read(|row| {
            Ok(ListedClaim {
                key: row.take()?,
                id: row.take()?,
                worker: row.take()?,
                lease_until: row.take()?,
                handler: row.take()?,
                group: row.take()?,
                has_run: row.take()?,
            })
        })
}

/// A job that has just been claimed, with its arguments.
pub(crate) type ClaimedJob = (Job, Args);

/// Marks the first due jobs of each share with the claim, and returns them in no order. It passes
/// over rows that are locked, and commits the session.
///
/// Nothing but the mark is written: see [`Job::begin`].
pub(crate) async fn claim(
    mut session: Session<'_>,
    shares: &[Share],
    claim: NewClaim,
) -> Result<Vec<ClaimedJob>> {
    let NewClaim { id, worker, at, .. } = claim;
    let values = [id.into(), worker.into(), at.into(), claim.is_brief.into()];
    let answer =
        either!(&mut session.connection, AnySession(it) => it.claim(&values, shares).await?);
    // The rows are decoded after the commit, so that others can write to SQLite meanwhile.
    session.commit().await?;
    answer.read(|row| {
        let (mut job, args) = read_definition(row)?;
        (job.write_order, job.progress) = (row.take()?, read_progress(row)?);
        job.claim = Some(Claim {
            id,
            worker,
            at,
            group: job.definition.group.clone(),
            has_lease: true,
        });
        Ok((job, args))
    })
}

/// The last write of a claim.
pub(crate) struct Completion<'a> {
    /// The job as it is to be.
    pub(crate) job: &'a Job,
    /// The revision of the row from which that was worked out.
    pub(crate) revision: i64,
    /// The group in which the claim frees a place.
    pub(crate) group: &'a str,
    pub(crate) entry: Option<&'a HistoryEntry>,
}

impl Completion<'_> {
    /// Whether the job loses its row in the queue, because its last entry can stand in for that. A
    /// job that has left its group keeps it, so that only one kind of write has two groups to
    /// wake.
    pub(super) fn drops_queue_row(&self, keep_runs: i64) -> bool {
        let stands_in =
            |entry: &HistoryEntry| entry.position <= keep_runs && self.job.is_summed_up_by(entry);
        self.entry.is_some_and(stands_in) && self.group == self.job.definition.group
    }
}

/// Writes each job's row and adds its entry, of which the job keeps its latest `keep_runs`.
///
/// Returns the positions of the completions that were not written, because the row has been
/// edited or another client has locked it. Pass `are_locked` if this session holds the locks.
pub(crate) async fn complete(
    session: &mut Session<'_>,
    completions: &[Completion<'_>],
    keep_runs: i64,
    are_locked: bool,
) -> Result<Vec<usize>> {
    let now = session.now();
    either!(&mut session.connection, AnySession(it) => {
        it.complete(completions, keep_runs, are_locked, now).await
    })
}
