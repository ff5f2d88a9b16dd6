//! A stored job, and every change to it.
//!
//! Everything here is pure: the database's time is an argument, and nothing is read or written.
//! The rules that jobs in memory have too are in `crate::schedule`. There `Plan` decides the slots,
//! `Attempts::end` what follows an attempt, and `Edit::effect` what an edit does to a run.
//!
//! A *slot* is a time at which the schedule wants a run. A *run* is the work for one slot, and
//! takes one or more *attempts*. A run is *in flight* from its first claim until it has succeeded
//! or failed for good, and `run_slot` is set for just that long. A worker holds a *claim* on the
//! job for each attempt.
//!
//! ```text
//!              claim, `begin`              `end`: a retry, a snooze, a shutdown or a crash
//! waiting ───────────────────▶ claimed ──────────────────────────────────▶ run in flight,
//!  ▲  ▲                         │ │ ▲                                      not claimed
//!  │  └─ `undo_claim`: the ─────┘ │ └────────────── claim ───────────────────┘
//!  │     attempt never started    │
//!  ├──────────────────────────────┤
//!  │ if it has another slot       │ `end`: succeeded, failed or aborted
//!  │                              ▼
//!  └─── an edit ────────────── finished
//! ```
//!
//! A claim does not store the run that it begins. It only marks the job's row, and gives the row
//! its own id as the revision. For as long as the two are equal, whoever reads the row calls
//! `begin` on what it has read. The next write to the row then stores the run.

mod edit;
mod end;
mod run;
mod set;
#[cfg(test)]
mod tests;
mod timing;

pub(super) use edit::Abort;
pub(super) use end::{Ending, HistoryEntry};
pub(super) use run::Undo;
pub(super) use timing::{Timing, is_delay, resolve_schedule, upgrade_schedule};

use std::time::Duration;

use super::micros::Micros;
use crate::State;
use crate::schedule::{Attempts, CORRECTION, Plan, Position};
use crate::time::Time;

/// A stored job, but for its arguments, which no decision depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Job {
    /// Its primary key in all the tables. A new job takes over the key of a removed one of the same
    /// name if that is still claimed.
    pub(super) key: i64,
    pub(super) name: String,
    /// Tells the job from any earlier one that had its name or its key. It is random, and is a part
    /// of each idempotency key.
    pub(super) id: i64,
    pub(super) definition: Definition,
    /// The set in which it was declared.
    pub(super) set: Option<String>,
    /// It was removed during an attempt. It is kept until that ends, so that a new job of this name
    /// waits for it.
    pub(super) removed: bool,
    /// Of the jobs that are due at the same time, the one with the lowest goes first.
    pub(super) write_order: i64,
    pub(super) progress: Progress,
    pub(super) claim: Option<Claim>,
}

/// What an upsert says of a job, besides its name and its arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Definition {
    pub(super) handler: String,
    /// Empty for none.
    pub(super) group: String,
    pub(super) priority: i64,
    pub(super) schedule: String,
    pub(super) options: String,
    /// A JSON object of strings.
    pub(super) metadata: Option<String>,
}

/// How far a job has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) enabled: bool,
    /// It has left its set, and runs no more unless it is declared again.
    pub(super) retired: bool,
    /// The worker that has claimed it is to abort its attempt.
    pub(super) aborting: bool,
    /// The one-shot was moved to another time during an attempt, so no other attempt follows that.
    pub(super) superseded: bool,

    /// When it can next be claimed, which is also its place in line. `None` once it has finished.
    pub(super) due_at: Option<Micros>,
    /// When its last attempt was stopped by a shutdown or a crash. Such a run keeps its `due_at`
    /// and so its place, but its wait counts from here.
    pub(super) ready_at: Option<Micros>,
    /// The next slot of the schedule, without jitter.
    pub(super) next_slot: Option<Micros>,
    /// A due slot that comes before `next_slot`. It was kept over an edit, or handed back.
    pub(super) carried_slot: Option<Micros>,
    /// When the next slot or retry was worked out. If that lies far in the future, the clock was
    /// wrong then.
    pub(super) planned_at: Option<Micros>,
    /// When `run_now` was last called during a claim.
    pub(super) asked_at: Option<Micros>,
    /// The slot of the run in flight.
    pub(super) run_slot: Option<Micros>,
    /// The slot of the latest run, if that failed or was aborted.
    pub(super) failed_slot: Option<Micros>,
    /// The slot of the latest run that succeeded, which outlasts the history.
    pub(super) succeeded_slot: Option<Micros>,
    /// When a one-shot finished or a job left its set. It is pruned some time after that.
    pub(super) finished_at: Option<Micros>,

    /// Extra runs that `run_now` has asked for, and that have not begun.
    pub(super) asked: i64,
    /// How many attempts at the latest run have ended. A success sets this and the next two to
    /// zero.
    pub(super) attempts: i64,
    /// Those attempts that failed. Only these use up the job's retries.
    pub(super) errors: i64,
    /// Those attempts whose worker died or stalled.
    pub(super) crashes: i64,
    /// How many runs have begun.
    pub(super) runs: i64,
    /// The part of `runs` under earlier schedules, which `times` does not count.
    pub(super) runs_before: i64,
    /// How many runs have failed for good.
    pub(super) failures: i64,
    /// How many slots were dropped without a run.
    pub(super) skipped: i64,
    /// How many entries its history has ever had.
    pub(super) entries: i64,

    /// Why a worker has parked it: it could not read the job.
    pub(super) problem: Option<String>,
    pub(super) last_error: Option<String>,
}

/// A worker's hold on a job, for one attempt. It stands until that worker ends it, or another has
/// taken the worker's lease over. Time alone never ends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    /// Random, and the same for the jobs that one statement has claimed.
    pub(super) id: i64,
    pub(super) worker: i64,
    pub(super) at: Micros,
    /// The group whose limit it counts against, which an edit does not change.
    pub(super) group: String,
    /// Whether the worker's lease was in force when the job was read. If not, the worker has
    /// probably died, but it may also be waiting for a lock or see a wrong clock.
    pub(super) has_lease: bool,
}

/// A *queue* is all the jobs that have the same group, handler and priority. They start in the
/// order in which they are due. The table that is called `queue` holds the jobs of every queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct QueueId {
    /// Empty for none.
    pub(super) group: String,
    pub(super) handler: String,
    pub(super) priority: i64,
}

impl Definition {
    /// Its group, handler and priority, which make its [`QueueId`].
    pub(super) fn queue(&self) -> (&str, &str, i64) {
        (&self.group, &self.handler, self.priority)
    }

    /// Whether the job has neither a group nor a priority.
    pub(super) fn is_plain(&self) -> bool {
        self.group.is_empty() && self.priority == 0
    }
}

impl QueueId {
    /// The handler's jobs that have neither a group nor a priority.
    pub(super) fn plain(handler: &str) -> QueueId {
        QueueId {
            group: String::new(),
            handler: handler.to_owned(),
            priority: 0,
        }
    }

    pub(super) fn is_plain(&self) -> bool {
        self.group.is_empty() && self.priority == 0
    }
}

impl Progress {
    /// The progress of a one-shot whose run `number` has succeeded, if nothing else has happened to
    /// it. Its history's last `entry` says all of this, so such a job needs no row in the queue.
    pub(super) fn succeeded(entry: i64, number: i64, slot: Micros, ended_at: Micros) -> Progress {
        Progress {
            enabled: true,
            succeeded_slot: Some(slot),
            finished_at: Some(ended_at),
            runs: number,
            runs_before: number.saturating_sub(1),
            entries: entry,
            ..Progress::default()
        }
    }

    /// Since when the next attempt has been waiting, or will be.
    pub(super) fn waits_since(&self) -> Option<Micros> {
        self.due_at.map(|due_at| self.ready_at.unwrap_or(due_at))
    }

    /// Corrects the times that a plan does not know, for a clock that was `error` ahead.
    fn set_back(&mut self, error: Duration, now: Micros) {
        self.due_at = self.due_at.map(|due| due.before(error).max(due.min(now)));
        self.ready_at = self.ready_at.map(|ready| ready.min(now));
        self.planned_at = Some(now);
    }
}

impl Job {
    pub(super) fn timing(&self) -> Result<Timing, String> {
        Timing::read(&self.definition.schedule, &self.definition.options, self.id)
    }

    pub(super) fn is_one_shot(&self) -> bool {
        self.timing().is_ok_and(|timing| timing.schedule.is_once())
    }

    pub(super) fn group(&self) -> Option<&str> {
        Some(self.definition.group.as_str()).filter(|group| !group.is_empty())
    }

    pub(super) fn priority(&self) -> i16 {
        priority(self.definition.priority)
    }

    /// Whether a worker may claim it once it is due.
    pub(super) fn is_claimable(&self) -> bool {
        let progress = &self.progress;
        let has_upcoming_run = progress.enabled && progress.due_at.is_some();
        has_upcoming_run && progress.problem.is_none() && self.claim.is_none()
    }

    /// Whether a worker that seems to be alive has claimed it.
    pub(super) fn is_leased(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.has_lease)
    }

    /// The state that users see. `inspect::search` says the same in SQL.
    pub(super) fn state(&self, now: Micros) -> State {
        let is_in_flight = self.progress.run_slot.is_some();
        match self.progress.due_at {
            None => State::Finished,
            Some(_) if !self.progress.enabled => State::Paused,
            Some(_) if is_in_flight && self.is_leased() => State::Running,
            Some(due) if due <= now || is_in_flight => State::Queued,
            Some(_) => State::Idle,
        }
    }

    /// When the slot after the run in flight is due.
    pub(super) fn next_due(&self, timing: &Timing, now: Micros) -> Option<Micros> {
        Micros::at(self.plan(timing, now).next_due()?.time)
    }

    /// Whether its latest run failed or was aborted, and can be retried.
    pub(super) fn has_failed(&self) -> bool {
        self.progress.failed_slot.is_some()
    }

    /// Whether the claim is that of a removed job of this name, whose run is still in progress.
    pub(super) fn waits_for_namesake(&self) -> bool {
        self.is_leased() && self.progress.run_slot.is_none()
    }

    /// Follows a clock that has been set back since the next slot or retry was worked out.
    pub(super) fn correct_clock(&mut self, timing: &Timing, now: Micros) {
        if self.clock_error(now).is_some() {
            self.refresh(timing, now);
        }
    }

    /// The least by which the clock was ahead when the job was planned, if it was plainly wrong.
    fn clock_error(&self, now: Micros) -> Option<Duration> {
        let error = self.progress.planned_at?.since(now);
        (error >= CORRECTION).then_some(error)
    }

    fn attempts(&self) -> Attempts {
        let read = |column| count(column).try_into().unwrap_or(u32::MAX);
        Attempts {
            ended: read(self.progress.attempts),
            failed: read(self.progress.errors),
            crashed: read(self.progress.crashes),
        }
    }

    fn set_attempts(&mut self, attempts: Attempts) {
        self.progress.attempts = attempts.ended.into();
        self.progress.errors = attempts.failed.into();
        self.progress.crashes = attempts.crashed.into();
    }

    /// The job's plan, as its progress has left it. A change is made to the plan, and then taken
    /// back with [`follow`](Job::follow).
    fn plan(&self, timing: &Timing, now: Micros) -> Plan {
        let next = self.progress.next_slot.map_or(Time::NEVER, Micros::time);
        let carried = self.progress.carried_slot.map(Micros::time);
        let mut plan = self.plan_at(timing, next, carried, now);
        if let Some(error) = self.clock_error(now) {
            plan.correct_clock(error, now.as_now());
        }
        plan
    }

    fn plan_at(&self, timing: &Timing, next: Time, carried: Option<Time>, now: Micros) -> Plan {
        let progress = &self.progress;
        let position = Position {
            next,
            carried,
            runs: count(progress.runs.saturating_sub(progress.runs_before)),
            in_flight: progress.run_slot.is_some(),
            paused: !progress.enabled,
        };
        let (schedule, policy) = (timing.schedule.clone(), timing.policy.clone());
        Plan::restore(schedule, policy, position, now.as_now())
    }

    /// Takes over the plan's slots and skips. Unless a run is in flight, they also decide when the
    /// job is next due, or that it has finished.
    fn follow(&mut self, plan: &Plan, now: Micros) {
        let clock_error = self.clock_error(now);
        let progress = &mut self.progress;
        let in_flight = progress.run_slot.is_some();
        let due = plan.next_due().and_then(|due| Micros::at(due.time));
        // The run in flight may be the last that `times` allows. The slots are kept even then,
        // because that run is undone if its first attempt never starts.
        let keep = |slot| Micros::at(slot).filter(|_| due.is_some() || in_flight);
        let old_slot = std::mem::replace(&mut progress.next_slot, keep(plan.next_slot()));
        progress.carried_slot = plan.carried_slot().and_then(keep);
        progress.skipped = progress.skipped.saturating_add_unsigned(plan.skipped());

        // A one-shot's time does not come from the clock, so a wrong clock cannot have moved it.
        if progress.next_slot != old_slot {
            progress.planned_at = (!plan.schedule().is_once()).then_some(now);
        }
        if let Some(error) = clock_error {
            progress.set_back(error, now);
        }
        if in_flight {
            return;
        }
        progress.due_at = match progress.asked {
            ..=0 => due,
            _ => Some(due.map_or(now, |due| due.min(now))),
        };
        progress.planned_at = progress.planned_at.filter(|_| due.is_some());
        let is_finished = progress.due_at.is_none() && plan.schedule().is_once();
        progress.finished_at = is_finished.then_some(now);
        self.finish_if_retired(now);
    }

    fn refresh(&mut self, timing: &Timing, now: Micros) {
        self.follow(&self.plan(timing, now), now);
    }

    /// Gives the job back the `place` that it had in line, if it was due then and still is. Returns
    /// whether it did. This is for one-shots and extra runs, whose time a change may set to the
    /// present: a job that is changed more often than the line moves would otherwise never run.
    fn keep_place(&mut self, place: Option<Micros>, timing: &Timing, now: Micros) -> bool {
        let progress = &mut self.progress;
        let is_due = |time: Option<Micros>| time.is_some_and(|time| time <= now);
        let applies = timing.schedule.is_once() || progress.asked > 0;
        let keeps = applies && is_due(place) && is_due(progress.due_at);
        if keeps {
            progress.due_at = progress.due_at.min(place);
        }
        keeps
    }
}

/// Reads a counter, which plain SQL may have left negative.
pub(super) fn count(column: i64) -> u64 {
    column.try_into().unwrap_or(0)
}

/// Reads a priority, which plain SQL may have left out of range.
pub(super) fn priority(column: i64) -> i16 {
    column.clamp(i16::MIN.into(), i16::MAX.into()) as i16
}

fn increment(counter: &mut i64) {
    *counter = counter.saturating_add(1);
}
