//! Every change to a job: lock, change, do what the plan then asks for, unlock, report.

use std::sync::Arc;

use super::Job;
use super::context::RunSource;
use super::state::{JobState, Life, PendingAttempt};
use crate::observe::{Event, Outcome};
use crate::runtime::FiredBy;
use crate::schedule::{Action, RuleFault};
use crate::time::{Clock, Deadline, Now, Time};
use crate::unwind::shield;

/// The part of a change that runs other people's code, and so must wait until no lock is held.
#[must_use]
pub(super) struct Report {
    skipped: u64,
    fault: Option<RuleFault>,
    has_ended: bool,
}

impl Job {
    /// Makes a change from outside the job's own runs.
    pub(super) fn update<R>(self: &Arc<Job>, change: impl FnOnce(&mut JobState, Now) -> R) -> R {
        self.update_at(None, |state, now| {
            self.catch_up(state, now);
            change(state, now)
        })
    }

    pub(super) fn update_at<R>(
        self: &Arc<Job>,
        now: Option<Now>,
        change: impl FnOnce(&mut JobState, Now) -> R,
    ) -> R {
        let (result, report) = self.apply(&mut self.state.lock(), now, change);
        self.deliver(report);
        result
    }

    pub(super) fn apply<R>(
        self: &Arc<Job>,
        state: &mut JobState,
        now: Option<Now>,
        change: impl FnOnce(&mut JobState, Now) -> R,
    ) -> (R, Report) {
        // A reading from before the lock may predate both a step back and the slots set since.
        let now = match (now, state.plan.uses_wall_clock()) {
            (Some(now), false) => now,
            (_, uses_wall_clock) => self.shard.shared.now_if(uses_wall_clock),
        };
        let was_live = state.is_live();
        // A new job may have skipped slots already, of the job that it has replaced.
        let skipped = match state.life {
            Life::New => 0,
            _ => state.plan.skipped(),
        };
        let result = change(state, now);
        self.advance(state, now);
        let fault = state.plan.take_fault();
        if let Some(fault) = fault {
            let cold = state.cold();
            (cold.failures, cold.has_failed) = (cold.failures + 1, true);
            cold.last_failure = Some(Outcome::Failed(fault.message().into()));
        }
        let report = Report {
            skipped: state.plan.skipped().saturating_sub(skipped),
            fault,
            has_ended: was_live && !state.is_live(),
        };
        (result, report)
    }

    /// Queues a run that is due. Under `Overlap::Wait` the plan does not hear of one until it has a
    /// permit, and a change must find the job as if it had.
    pub(super) fn catch_up(&self, state: &mut JobState, now: Now) {
        if state.life == Life::Live {
            self.poll_plan(state, now);
        }
    }

    /// Does what the plan asks for. Returns when to ask it again.
    fn poll_plan(&self, state: &mut JobState, now: Now) -> Deadline {
        let (mut action, mut wake) = state.plan.poll(now);
        if action == Action::Abort && self.replace_runs(state, now) {
            (action, wake) = state.plan.poll(now);
        }
        if let Action::Queue(due) = action {
            let due = now.convert(due, Clock::Steady).min(now.steady);
            state.cold().pending.push(PendingAttempt { due, run: None });
        }
        wake
    }

    fn advance(self: &Arc<Job>, state: &mut JobState, now: Now) {
        if state.life == Life::New {
            self.add_alarms(state);
        }
        if state.life != Life::Live {
            return;
        }
        self.follow_pause(state, now);
        let wake = self.poll_plan(state, now);
        let pending = state.next_pending();
        let is_finished =
            state.plan.is_finished() || (state.is_handing_over() && state.running.is_empty());
        let slot_alarm = state.cold.as_mut().and_then(|cold| {
            let others = match is_finished {
                true => 0,
                false => cold.pending.len() - usize::from(pending.is_some()),
            };
            let before = std::mem::replace(&mut cold.counted, others);
            if before != others {
                (self.shard).recount_waiting(self.membership.as_deref(), before, others);
            }
            cold.slot_alarm
        });
        if is_finished {
            state.life = Life::Ending;
            slot_alarm.inspect(|&alarm| self.shard.remove_alarm(alarm));
            return self.shard.remove_alarm(state.alarm);
        }
        let pending = pending.map(|index| Deadline::steady(state.pending()[index].due));
        let next_attempt = match slot_alarm {
            Some(alarm) => {
                self.shard.set_alarm(alarm, wake, now.steady);
                pending.unwrap_or(Deadline::NEVER)
            }
            None => pending.unwrap_or(wake),
        };
        let is_set = next_attempt.time != Time::NEVER;
        if std::mem::replace(&mut state.is_alarm_set, is_set) || is_set {
            self.shard.set_alarm(state.alarm, next_attempt, now.steady);
        }
    }

    /// Lets a new job in, unless the scheduler refuses it.
    fn add_alarms(self: &Arc<Job>, state: &mut JobState) {
        let add = |fired_by| self.shard.add_alarm(self.clone(), fired_by, self.sequence);
        let Some(alarm) = add(FiredBy::Runner) else {
            return (state.life, state.stopping) = (Life::Ending, true);
        };
        (state.life, state.alarm) = (Life::Live, alarm);
        if !state.plan.can_wait_for_permit() {
            state.cold().slot_alarm = add(FiredBy::Driver);
        }
    }

    pub(super) fn follow_pause(&self, state: &mut JobState, now: Now) {
        let paused = state.paused || self.shard.shared.is_paused();
        if paused != state.plan.is_paused() {
            state.plan.set_paused(paused, now);
        }
    }

    pub(super) fn deliver(self: &Arc<Job>, report: Report) {
        if report.skipped > 0 || report.fault.is_some() {
            shield(|| self.log(&report));
        }
        if report.has_ended {
            self.release();
        }
    }

    #[cold]
    fn log(&self, report: &Report) {
        let (name, slots) = (self.name(), report.skipped);
        if slots > 0 {
            tracing::debug!(name = name.map(|name| &**name), slots, "slots skipped");
            self.shard.shared.observers.report(Event::Skipped {
                name: name.cloned(),
                slots,
                group: self.label().group.cloned(),
                handler: None,
            });
        }
        if let Some(error) = report.fault.map(RuleFault::message) {
            let name = name.map(|name| &**name);
            tracing::error!(name, error, "job has no further slot");
        }
    }

    /// Lets go of the closure and the name of a job that has ended.
    fn release(self: &Arc<Job>) {
        self.work.release();
        if let Some(name) = &self.name {
            name.registry.leave(&name.text, self);
        }
        let mut state = self.state.lock();
        state.life = Life::Ended;
        let has_taken_over = state.cold.as_ref().is_some_and(|cold| cold.has_taken_over);
        let never_ran =
            state.plan.runs() == 0 && !(state.stopping || state.replaced || has_taken_over);
        let listeners = state.listeners();
        drop(state);
        listeners.inspect(|listeners| shield(|| listeners.notify_waiters()));
        if never_ran {
            let name = self.name().map(|name| &**name);
            shield(|| {
                tracing::warn!(
                    name,
                    "job ended without a run: its schedule and options left no slot"
                )
            });
        }
    }
}
