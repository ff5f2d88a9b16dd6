//! The operations on the queue that each database needs written in its own way.
//!
//! This file says what each one does. The SQL is in `postgres::queue` and `sqlite::queue`. On
//! PostgreSQL each is one statement, or two that stand alone, so that it needs no transaction.
//!
//! # Wake-ups
//!
//! The jobs with one group, handler and priority form a queue. A handler has one *plain* queue,
//! with neither a group nor a priority, and a worker simply looks at each of those. But there may be
//! a million other queues, most of them with nothing due or waiting for their group. So each of
//! those has a row in `wakeups` that says when to look at it, and two rules keep that right:
//!
//! 1. Whoever makes a job claimable, or frees a place in a group, adds a wake-up in the same
//!    transaction. That is [`wake`], and it is part of [`complete`].
//! 2. Whoever deletes a queue's wake-ups adds one for the queue's first job, in the same statement.
//!    That is [`requeue`]. A wake-up that it cannot see yet belongs to a job that it cannot see
//!    either, and is left alone.
//!
//! A wake-up that comes too early only costs a look.

use std::collections::BTreeMap;

use super::columns::{Args, queue_id_values, read_definition, read_progress, read_queue_id};
use super::session::AnySession;
use super::{Reader, Rows, Session, Value};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::model::{Claim, Definition, HistoryEntry, Job, QueueId};

/// Adds the jobs whose names are free, each with its arguments. Returns the keys of the others.
///
/// The jobs must be new ones, which have had no run and have no claim. Any wake-ups that they need
/// are left to the caller. If they were planned from an estimate of the server's clock, pass that
/// as `assumed_time`: nothing is added if it proves wrong.
pub(in crate::store) async fn insert(
    session: &mut Session<'_>,
    jobs: &[(&Job, &str)],
    assumed_time: Option<Micros>,
) -> Result<Vec<i64>> {
    let assumed_time = assumed_time.filter(|_| session.database.clock.is_none());
    either!(&mut session.connection, AnySession(it) => it.insert(jobs, assumed_time).await)
}

/// `key, name, id, handler, group_name, priority, schedule, options, metadata, declared_set, args`.
pub(in crate::store) fn new_definition<'a>(job: &'a Job, args: Option<&'a str>) -> [Value<'a>; 11] {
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
pub(in crate::store) struct Wakeups<'a>(BTreeMap<(&'a str, &'a str, i64), Micros>);

impl<'a> Wakeups<'a> {
    /// Adds what a write of `job` calls for. `freed_group` is the group of a claim that it ends.
    pub(in crate::store) fn add_for(
        &mut self,
        job: &'a Job,
        freed_group: Option<&'a str>,
        now: Micros,
    ) {
        let Definition {
            group,
            handler,
            priority,
            ..
        } = &job.definition;
        let is_plain = group.is_empty() && *priority == 0;
        if let Some(due_at) = job
            .progress
            .due_at
            .filter(|_| job.is_claimable() && !is_plain)
        {
            // A job with a time in the past must not move its group to the front of the line.
            self.add((group, handler, *priority), due_at.max(now));
        }
        // A worker that looks at one queue of a group looks at all that wait for the group.
        if let Some(group) = freed_group.filter(|group| !group.is_empty()) {
            self.add((group, handler, *priority), now);
        }
    }

    pub(in crate::store) fn add(&mut self, queue: (&'a str, &'a str, i64), at: Micros) {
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
pub(in crate::store) async fn wake(session: &mut Session<'_>, wakeups: &Wakeups<'_>) -> Result<()> {
    either!(&mut session.connection, AnySession(it) => it.wake(&wakeups.rows()).await)
}

/// When a queue is next to be looked at, if it still has a job by then.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::store) struct Requeue {
    pub(in crate::store) queue: QueueId,
    pub(in crate::store) hold: Hold,
}

/// What a queue has to wait for, besides its first job's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) struct Hold {
    /// Its place in line. If that is in the future, the queue waits for its group until then.
    pub(in crate::store) until: Micros,
    /// If its group has this many claims, it waits until one ends. For a paused group this is 0.
    pub(in crate::store) places: Option<usize>,
}

impl Hold {
    pub(in crate::store) fn until(until: Micros) -> Hold {
        let places = None;
        Hold { until, places }
    }
}

/// Replaces the wake-ups of each queue with one, or with none if it has no claimable job. Returns
/// how many it has written.
///
/// The holds were worked out from an earlier look, and what would end them may have happened since.
/// The wake-up that this brought would be deleted here, and the queue would wait for ever. So the
/// statement counts the group's claims itself, and drops all holds unless the limits and pauses
/// still have `settings_revision`.
pub(in crate::store) async fn requeue(
    session: &mut Session<'_>,
    queues: &[Requeue],
    settings_revision: Option<i64>,
) -> Result<u64> {
    let rows = Rows::from_iter(queues.iter().map(|Requeue { queue, hold }| {
        let places = hold.places.map_or(Value::Int(None), Value::from);
        queue_id_values(queue)
            .into_iter()
            .chain([hold.until.into(), places])
    }));
    let values = [session.now().into(), settings_revision.into()];
    either!(&mut session.connection, AnySession(it) => it.requeue(&values, &rows).await)
}

/// The due jobs of a queue are counted only this far. One with this many may have any number.
pub(in crate::store) const COUNT_CAP: usize = 32;

/// A queue that may have jobs to claim.
#[derive(Clone, Debug)]
pub(in crate::store) struct DueQueue {
    pub(in crate::store) queue: QueueId,
    /// The time of its wake-up, or of its first job if it is plain.
    pub(in crate::store) since: Micros,
    /// How many of its jobs are due, up to [`COUNT_CAP`].
    pub(in crate::store) jobs: usize,
}

/// What a worker's handlers have waiting.
#[derive(Debug, Default)]
pub(in crate::store) struct Due {
    /// The plain queues that have a due job, and a queue for each wake-up that was read.
    pub(in crate::store) queues: Vec<DueQueue>,
    /// When the next job or wake-up is due that is not yet.
    pub(in crate::store) next: Option<Micros>,
    /// The handlers that have parked jobs which are due for another look.
    pub(in crate::store) parked: Vec<String>,
}

/// Finds the queues of these handlers that are due at `now`. Of the wake-ups it reads the first
/// `limit`, by priority and then by time.
///
/// Each handler comes with a time, and its plain jobs that were due before that are passed over.
pub(in crate::store) async fn find_due(
    session: &mut Session<'_>,
    handlers: &[(&str, Micros)],
    limit: usize,
    now: Micros,
) -> Result<Due> {
    let rows = Rows::from_iter(
        handlers
            .iter()
            .map(|&(name, from)| [name.into(), from.into()]),
    );
    let values = [now.into(), limit.into(), COUNT_CAP.into()];
    let answer =
        either!(&mut session.connection, AnySession(it) => it.find_due(&values, &rows).await?);
    let mut due = Due::default();
    answer.read::<(), ()>(|row| {
        let (is_parked, queue) = (row.take()?, read_queue_id(row)?);
        let (since, jobs): (Option<Micros>, _) = (row.take()?, row.take()?);
        match since {
            None => {}
            Some(later) if later > now => {
                due.next = Some(due.next.map_or(later, |it| it.min(later)))
            }
            Some(_) if is_parked => due.parked.push(queue.handler),
            Some(since) => due.queues.push(DueQueue { queue, since, jobs }),
        }
        Ok(())
    })?;
    Ok(due)
}

/// A job's place in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::store) struct Place {
    pub(in crate::store) due_at: Micros,
    pub(in crate::store) write_order: i64,
    pub(in crate::store) key: i64,
}

/// For each queue, its first `limit` claimable jobs that are due by `time`, in order.
pub(in crate::store) async fn first_jobs(
    session: &mut Session<'_>,
    queues: &[&QueueId],
    limit: usize,
    time: Micros,
) -> Result<Vec<Vec<Place>>> {
    let row = |(index, queue): (usize, _)| queue_id_values(queue).into_iter().chain([index.into()]);
    let rows = Rows::from_iter(queues.iter().copied().enumerate().map(row));
    let values = [time.into(), limit.into()];
    let answer =
        either!(&mut session.connection, AnySession(it) => it.first_jobs(&values, &rows).await?);
    let mut jobs = vec![Vec::new(); queues.len()];
    answer.read::<(), ()>(|row| {
        jobs[row.take::<usize>()?].push(Place {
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
pub(in crate::store) struct Share {
    pub(in crate::store) queue: QueueId,
    pub(in crate::store) jobs: usize,
    /// Jobs that were due before this are passed over.
    pub(in crate::store) from: Micros,
    /// Set if its group has limits. All the shares of a group have the same.
    pub(in crate::store) turn: Option<Turn>,
}

/// Keeps two workers from both using the last places of a group, with no lock held between the look
/// and the claim.
///
/// Only a claim can add to a group's running jobs or use up its rate, and each claim counts the
/// group's turn up by one. So if the turn is still the one that a worker saw at its look, the group
/// has at least the room that it had then. If it is not, the group's shares get nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) struct Turn {
    pub(in crate::store) seen: i64,
    /// The state of the group's rate after this claim.
    pub(in crate::store) paid_until: Micros,
}

/// The mark that one statement puts on the jobs that it claims.
pub(in crate::store) struct NewClaim {
    pub(in crate::store) id: i64,
    pub(in crate::store) worker: i64,
    pub(in crate::store) at: Micros,
    /// The attempts are likely to end at once, so plain jobs need not leave the line meanwhile.
    pub(in crate::store) is_brief: bool,
}

/// A claim on a job, as [`list_claims`] finds it.
pub(in crate::store) struct ListedClaim {
    pub(in crate::store) key: i64,
    pub(in crate::store) id: i64,
    pub(in crate::store) worker: i64,
    /// `None` if the worker's lease has been taken over, or given up.
    pub(in crate::store) lease_until: Option<Micros>,
    pub(in crate::store) handler: String,
    /// The group whose limit it counts against.
    pub(in crate::store) group: String,
    /// Whether it is for a run of this job, and not for one of a removed job of the same name.
    pub(in crate::store) has_run: bool,
}

/// The claims of all workers.
///
/// A claim usually takes its job out of the line and gives it a `claimed_group`, and an index finds
/// it by that. But on PostgreSQL, changing an indexed column makes a claim 70% slower. So a brief
/// claim of a plain job changes none. The job stays in line, and others pass it over for its `claim`.
///
/// Jobs are claimed from the front, so those claims are looked for only among the first few thousand
/// due jobs of each plain queue. One that is further back is found when the queue has moved up.
pub(in crate::store) async fn list_claims(session: &mut Session<'_>) -> Result<Vec<ListedClaim>> {
    let now = session.now();
    let answer = either!(&mut session.connection, AnySession(it) => it.list_claims(now).await?);
    answer.read(|row| {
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
pub(in crate::store) type ClaimedJob = (Job, Args);

/// Marks the first due jobs of each share with the claim, and returns them in no order. It passes
/// over rows that are locked, and commits the session.
///
/// Nothing but the mark is written: see [`Job::begin`].
pub(in crate::store) async fn claim(
    mut session: Session<'_>,
    shares: &[Share],
    NewClaim {
        id,
        worker,
        at,
        is_brief,
    }: NewClaim,
) -> Result<Vec<ClaimedJob>> {
    let values = [id.into(), worker.into(), at.into(), is_brief.into()];
    let answer =
        either!(&mut session.connection, AnySession(it) => it.claim(&values, shares).await?);
    // The rows are decoded after the commit, so that others can write to SQLite meanwhile.
    session.commit().await?;
    answer.read(|row: &mut Reader<'_>| {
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
pub(in crate::store) struct Completion<'a> {
    /// The job as it is to be.
    pub(in crate::store) job: &'a Job,
    /// The revision of the row from which that was worked out.
    pub(in crate::store) revision: i64,
    /// The group in which the claim frees a place.
    pub(in crate::store) group: &'a str,
    pub(in crate::store) entry: Option<&'a HistoryEntry>,
}

impl Completion<'_> {
    /// Whether the job loses its row in the queue, because its last entry can stand in for that. A
    /// job that has left its group keeps it, so that only one kind of write has two groups to wake.
    pub(super) fn is_final(&self, keep_runs: i64) -> bool {
        let stands_in =
            |entry: &HistoryEntry| entry.position <= keep_runs && self.job.is_summed_up_by(entry);
        self.entry.is_some_and(stands_in) && self.group == self.job.definition.group
    }
}

/// Writes each job's row and adds its entry, of which the job keeps its latest `keep_runs`.
///
/// Returns the positions of the completions that were not written, because the row has another
/// revision by now or another client has locked it. `are_locked` says that the session has itself.
pub(in crate::store) async fn complete(
    session: &mut Session<'_>,
    completions: &[Completion<'_>],
    keep_runs: i64,
    are_locked: bool,
) -> Result<Vec<usize>> {
    let now = session.now();
    either!(&mut session.connection, AnySession(it) => it.complete(completions, keep_runs, are_locked, now).await)
}
