//! A job's row, and every change to it. Pure: the database's time is an argument, and `Plan`
//! decides the slots.
//!
//! ```text
//!            begin                    lease
//! waiting ──────────▶ run in flight ──────────▶ leased
//!  ▲   │              (`run_slot`)  ◀────────── (`lease`)
//!  │   └─▶ finished         │        end: retry, snooze or hand-back
//!  └────────────────────────┘
//!    end: done, failed or aborted; or the first attempt never started
//! ```

mod edit;
mod end;
mod run;
mod set;
#[cfg(test)]
mod tests;

pub(super) use edit::Abort;
pub(super) use end::{Ending, Entry};
pub(super) use run::Claim;

use std::time::Duration;

use super::micros::Micros;
use super::timing::Timing;
use crate::schedule::{Attempts, CORRECTION, Plan, Position};
use crate::time::Time;

/// Where a worker has found a row: its `ctid` or `rowid`. That is the cheapest way back to it, but
/// only a hint, since a row can move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Address(pub(super) i64);

/// The columns that an upsert sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Definition {
    pub(super) handler: String,
    /// Empty for none.
    pub(super) group: String,
    pub(super) priority: i64,
    pub(super) schedule: String,
    pub(super) options: String,
    /// A JSON object of strings.
    pub(super) metadata: Option<String>,
    pub(super) args: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Row {
    pub(super) name: String,
    /// Random, so that a job is not taken for an earlier one of its name.
    pub(super) id: i64,
    /// A random stamp of the last write. A write is refused unless it knows this.
    pub(super) revision: i64,
    pub(super) address: Address,
    pub(super) definition: Definition,
    pub(super) enabled: bool,
    /// The row is kept only for its lease, so that a new job of this name waits for the old run.
    pub(super) removed: bool,
    /// The set in which it was declared.
    pub(super) set: Option<String>,
    /// It has left its set, and runs no more unless it is declared again.
    pub(super) retired: bool,
    /// The runs under earlier schedules, which `times` does not count.
    pub(super) runs_before: i64,
    pub(super) progress: Progress,
}

/// The columns that workers write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// When a worker must next look at the row. A lease leaves it as it is.
    pub(super) due_at: Option<Micros>,
    pub(super) next_slot: Option<Micros>,
    /// A due slot that was kept over an edit, or handed back.
    pub(super) carried_slot: Option<Micros>,
    /// The time at which the next slot or retry was worked out.
    pub(super) planned_at: Option<Micros>,
    /// Extra runs that were asked for and have not begun.
    pub(super) asked: i64,
    pub(super) run_slot: Option<Micros>,
    /// The attempts at the latest run that have ended, until it succeeds.
    pub(super) attempts: i64,
    /// Those of them that failed.
    pub(super) errors: i64,
    /// Those of them whose lease ran out.
    pub(super) crashes: i64,
    pub(super) runs: i64,
    pub(super) failures: i64,
    pub(super) skipped: i64,
    /// How many entries its history has ever had.
    pub(super) entries: i64,
    pub(super) problem: Option<String>,
    /// The slot of the latest run, if that failed or was aborted.
    pub(super) failed_slot: Option<Micros>,
    pub(super) last_error: Option<String>,
    /// The run in flight has been put off, by a retry or a snooze. An index finds such runs by it.
    pub(super) deferred: bool,
    /// The holder of the lease is to abort its attempt.
    pub(super) aborting: bool,
    /// The one-shot was moved while its run was in progress.
    pub(super) superseded: bool,
    /// Set only for a one-shot.
    pub(super) finished_at: Option<Micros>,
    /// The revision at which the job was claimed.
    pub(super) lease: Option<i64>,
    pub(super) leased_at: Option<Micros>,
    pub(super) lease_until: Option<Micros>,
    /// The group whose limit the lease counts against, which an edit does not change.
    pub(super) lease_group: Option<String>,
    /// With the next three, the first entry of the history if that is kept in the row.
    pub(super) first_slot: Option<Micros>,
    pub(super) first_started_at: Option<Micros>,
    pub(super) first_ended_at: Option<Micros>,
    pub(super) first_value: Option<String>,
}

impl Row {
    pub(super) fn timing(&self) -> Result<Timing, String> {
        Timing::read(&self.definition.schedule, &self.definition.options, self.id)
    }

    /// Whether it has a run ahead and a group or a priority, so that workers find it by a wake-up.
    pub(super) fn is_queued(&self) -> bool {
        let (definition, progress) = (&self.definition, &self.progress);
        let has_run_ahead = self.enabled && progress.due_at.is_some() && progress.problem.is_none();
        has_run_ahead && (!definition.group.is_empty() || definition.priority != 0)
    }

    /// The bytes in those of its columns that can be long.
    pub(super) fn bytes(&self) -> usize {
        let (definition, progress) = (&self.definition, &self.progress);
        let texts = [
            &definition.metadata,
            &progress.last_error,
            &progress.problem,
        ];
        let texts =
            texts
                .into_iter()
                .flatten()
                .chain([&self.name, &definition.schedule, &definition.args]);
        texts.map(String::len).sum()
    }

    pub(super) fn is_leased(&self, now: Micros) -> bool {
        self.progress.lease_until.is_some_and(|until| until > now)
    }

    /// When the slot after the run in flight is due.
    pub(super) fn next_due(&self, timing: &Timing, now: Micros) -> Option<Micros> {
        Micros::at(self.plan(timing, now).next_due()?.time)
    }

    pub(super) fn group(&self) -> Option<&str> {
        Some(self.definition.group.as_str()).filter(|group| !group.is_empty())
    }

    /// Whether its latest run failed or was aborted, and can be retried.
    pub(super) fn has_failed(&self) -> bool {
        self.progress.failed_slot.is_some()
    }

    /// Whether a removed job of this name still has a run in progress.
    pub(super) fn waits_for_namesake(&self, now: Micros) -> bool {
        self.is_leased(now) && self.progress.run_slot.is_none()
    }

    /// Follows a clock that has been set back since the next slot or retry was worked out.
    pub(super) fn correct_clock(&mut self, timing: &Timing, now: Micros) {
        if self.clock_error(now).is_some() {
            self.refresh(timing, now);
        }
    }

    /// The least by which the clock was ahead when the row was planned, if it was plainly wrong.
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
        let position = Position {
            next,
            carried,
            runs: count(self.progress.runs.saturating_sub(self.runs_before)),
            in_flight: self.progress.run_slot.is_some(),
            paused: !self.enabled,
        };
        let (schedule, policy) = (timing.schedule.clone(), timing.policy.clone());
        Plan::restore(schedule, policy, position, now.as_now())
    }

    /// Takes over the plan's slots and skips, and what follows from them.
    fn follow(&mut self, plan: &Plan, now: Micros) {
        let clock_error = self.clock_error(now);
        let progress = &mut self.progress;
        let in_flight = progress.run_slot.is_some();
        let due = plan.next_due().and_then(|due| Micros::at(due.time));
        // The last of its `times` may yet be handed back, so a run in flight keeps the slots.
        let keep = |slot| Micros::at(slot).filter(|_| due.is_some() || in_flight);
        let old_slot = std::mem::replace(&mut progress.next_slot, keep(plan.next_slot()));
        progress.carried_slot = plan.carried_slot().and_then(keep);
        progress.skipped = progress.skipped.saturating_add_unsigned(plan.skipped());

        // A one-shot's time does not come from the clock.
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
        self.rest_if_retired(now);
    }

    fn refresh(&mut self, timing: &Timing, now: Micros) {
        self.follow(&self.plan(timing, now), now);
    }
}

impl Progress {
    /// Corrects the times that a plan does not know, for a clock that was `error` ahead.
    fn set_back(&mut self, error: Duration, now: Micros) {
        self.due_at = self.due_at.map(|due| due.before(error).max(due.min(now)));
        // A lease that has been renewed since is right already.
        if let Some(until) = self.lease_until.filter(|&until| until > now + error) {
            self.lease_until = Some(until.before(error));
        }
        self.planned_at = Some(now);
    }
}

/// Reads a counter, which plain SQL may have left negative.
pub(super) fn count(column: i64) -> u64 {
    column.try_into().unwrap_or(0)
}

fn increment(counter: &mut i64) {
    *counter = counter.saturating_add(1);
}
