//! How a job's attempts start, end, are repeated and are stopped.
//!
//! ```text
//! slot ──due──▶ pending ──start──▶ running ──on_end──▶ ended
//!   └─skipped    ▲  └─skipped         │
//!                └──retry or snooze───┘
//! ```

use std::sync::Arc;

use super::attempt::{AttemptOwner, Start};
use super::context::{RunId, RunSource};
use super::output::AttemptResult;
use super::state::{JobState, Life, PendingAttempt, RunningAttempt};
use super::{Job, Work};
use crate::observe::{Event, Outcome};
use crate::runtime::{Alarm, BoxedTask, CellId, Membership, SchedulerChange, StopMode};
use crate::schedule::{Action, Attempts, Next};
use crate::time::{Deadline, Now, Time};

impl Alarm for Job {
    fn start(self: Arc<Job>, cell: CellId, steady: Time) -> Option<BoxedTask> {
        let mut state = self.state.lock();
        // The alarm was unset for this call. Only a change that adds an attempt sets it again.
        state.is_alarm_set = !state.pending().is_empty();
        let is_paused = state.paused || self.shard.shared.is_paused();
        if !is_paused && let Some(slot) = state.plan.start_on_time(steady) {
            let run = state.new_run(slot, steady);
            let start = state.add_running(run, cell, steady);
            drop(state);
            return Some(Work::task(self, start));
        }
        // A plan that needs the wall clock reads it itself.
        let now = Now { steady, offset: 0 };
        let (start, report) = self.apply(&mut state, Some(now), |state, now| {
            (state.life == Life::Live).then(|| self.follow_pause(state, now))?;
            let run = state.next_attempt(now)?;
            Some(state.add_running(run, cell, now.steady))
        });
        drop(state);
        self.deliver(report);
        if start.is_none() {
            self.shard.end_attempt(self.membership(), None, None);
        }
        Some(Work::task(self, start?))
    }

    fn ring(self: Arc<Job>) {
        self.update_at(None, |_, _| ());
    }

    fn notify(self: Arc<Job>, change: SchedulerChange) -> bool {
        match change {
            SchedulerChange::PausedOrResumed => self.update(|_, _| ()),
            SchedulerChange::ClockSteppedBack(step) => {
                self.update(|state, now| state.plan.step_back(step, now));
            }
            SchedulerChange::GroupAborted => return self.stop_alone(StopMode::Abort),
            SchedulerChange::Draining if self.is_one_shot_to_come() => {}
            SchedulerChange::Draining | SchedulerChange::Closing => {
                return self.stop_alone(StopMode::Cancel);
            }
        }
        false
    }

    fn membership(&self) -> Option<&Membership> {
        self.membership.as_deref()
    }
}

impl AttemptOwner for Job {
    fn on_abort(&self, run: &RunId) {
        if let Some(attempt) = self.state.lock().running.get(run) {
            attempt.is_aborting = true;
        }
    }

    fn on_end(self: &Arc<Job>, run: &RunId, result: AttemptResult) {
        let mut state = self.state.lock();
        let attempt = state.running.remove(run);
        // After most runs the next slot is known already, and the clocks need not be read.
        if matches!(result.outcome, Outcome::Succeeded)
            && let Some(slot) = state.plan.end_if_timeless()
        {
            let alarm = Some((state.alarm, slot));
            (self.shard).end_attempt(self.membership(), Some(&Outcome::Succeeded), alarm);
            state.is_alarm_set = true;
            return state.note_end(Next::Done);
        }
        (self.shard).end_attempt(self.membership(), Some(&result.outcome), None);
        let (next, report) = self.apply(&mut state, None, |state, now| {
            state.follow_attempt(*run, result, attempt, now)
        });
        drop(state);
        if let Next::Retry(delay) = next {
            self.shard.shared.observers.emit(|| Event::Retrying {
                name: self.name().cloned(),
                run: run.number,
                attempt: run.attempts.number().saturating_add(1),
                delay,
                group: self.label().group.cloned(),
                handler: None,
            });
        }
        self.deliver(report);
    }
}

impl JobState {
    /// The index of the pending attempt that comes first. A retry waits for the end of a pause.
    pub(super) fn next_pending(&self) -> Option<usize> {
        if self.is_handing_over() {
            return None;
        }
        let pending = self.pending().iter().enumerate();
        let allowed =
            pending.filter(|(_, attempt)| attempt.run.is_none() || !self.plan.is_paused());
        allowed
            .min_by_key(|(_, attempt)| attempt.due)
            .map(|(index, _)| index)
    }

    /// Takes the attempt that a free permit should go to.
    fn next_attempt(&mut self, now: Now) -> Option<RunId> {
        match self
            .next_pending()
            .filter(|&index| self.pending()[index].due <= now.steady)
        {
            Some(index) => self
                .cold()
                .pending
                .remove(index)
                .run
                .or_else(|| self.begin_run(now)),
            None => match self.plan.poll(now).0 {
                Action::Queue(_) => self.begin_run(now),
                _ => None,
            },
        }
    }

    /// Starts the plan's queued run, unless it is too late for that.
    fn begin_run(&mut self, now: Now) -> Option<RunId> {
        let may_start = !(self.stopping || self.plan.is_paused());
        let Some(slot) = may_start.then(|| self.plan.start(now)).flatten() else {
            self.plan.unqueue();
            return None;
        };
        Some(self.new_run(slot, now.steady))
    }

    /// The plan has started a run for `slot`.
    #[inline(always)]
    fn new_run(&mut self, slot: Deadline, now: Time) -> RunId {
        if let Some(cold) = &mut self.cold {
            cold.failed = None;
        }
        self.last_run = now.nanos() as i64;
        RunId {
            slot,
            number: self.plan.runs(),
            attempts: Attempts::default(),
            key_id: None,
        }
    }

    #[inline(always)]
    fn add_running(&mut self, run: RunId, cell: CellId, now: Time) -> Start {
        self.running.add(RunningAttempt {
            run: run.tag(),
            cell,
            is_aborting: false,
            is_aborted_by_hand: false,
            is_last: false,
        });
        let timeout = self.plan.policy().timeout;
        let times_out = timeout.map_or(Time::NEVER, |timeout| now + timeout);
        Start { run, times_out }
    }

    /// Schedules the next attempt at a run, or ends the run.
    fn follow_attempt(
        &mut self,
        mut run: RunId,
        result: AttemptResult,
        attempt: RunningAttempt,
        now: Now,
    ) -> Next {
        let retry = self.plan.policy().retry;
        let may_repeat = !(attempt.is_last || attempt.is_aborting);
        let next = run.attempts.end(result.exit(), retry, may_repeat);
        let is_aborted = next == Next::Aborted && attempt.is_aborted_by_hand;
        if result.outcome.is_failure() || is_aborted {
            self.cold().last_failure = Some(result.outcome);
        }
        match next.delay() {
            Some(delay) => self.cold().pending.push(PendingAttempt {
                due: now.steady + delay,
                run: Some(run),
            }),
            None => {
                self.plan.end(now);
                let end = if is_aborted { Next::Failed } else { next };
                self.note_end(end);
                if end == Next::Failed && !attempt.is_last {
                    self.cold().failed = Some(run);
                }
            }
        }
        next
    }

    pub(super) fn note_end(&mut self, end: Next) {
        if end == Next::Failed {
            self.cold().failures += 1;
        }
        if let Some(cold) = &mut self.cold {
            cold.has_failed = end == Next::Failed;
        }
    }
}
