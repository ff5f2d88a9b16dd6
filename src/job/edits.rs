//! What edits do to a job's runs, as `Edit::effect` decides, and how a job takes another's place.

use std::sync::Arc;

use super::Job;
use super::context::{RunId, RunSource};
use super::state::{JobState, PendingAttempt};
use crate::observe::Outcome;
use crate::runtime::Alarm;
use crate::schedule::{Edit, Effect, Exit, Next, RunState};
use crate::time::{Now, Time};

impl Job {
    /// Applies `edit` to each run. Returns whether it has changed any.
    pub(super) fn edit_runs(&self, state: &mut JobState, edit: Edit, now: Now) -> bool {
        // A one-shot may be waiting for a run of the recurring job that it replaced.
        if edit == Edit::Move && !state.plan.schedule().is_once() {
            return false;
        }
        let was_in_flight = state.plan.in_flight();
        let by_hand = edit == Edit::Abort && !state.stopping;
        let running = self.edit_running(state, edit, by_hand);
        let pending = self.edit_pending(state, edit, by_hand, now);
        running || pending || (!was_in_flight && state.edit_failed(edit, now))
    }

    /// Makes way for a new run under `Overlap::Replace`. Returns whether a run has ended.
    pub(super) fn replace_runs(&self, state: &mut JobState, now: Now) -> bool {
        self.edit_running(state, Edit::Abort, false);
        self.edit_pending(state, Edit::Abort, false, now)
    }

    fn edit_running(&self, state: &mut JobState, edit: Edit, by_hand: bool) -> bool {
        let effect = edit.effect(RunState::Running);
        if !matches!(effect, Effect::LastAttempt | Effect::Interrupt) {
            return false;
        }
        for attempt in state.running.all() {
            if effect == Effect::LastAttempt {
                attempt.is_last = true;
            } else {
                attempt.is_aborting = true;
                attempt.is_aborted_by_hand |= by_hand;
                self.shard.abort_attempt(attempt.cell);
            }
        }
        !state.running.is_empty()
    }

    fn edit_pending(&self, state: &mut JobState, edit: Edit, by_hand: bool, now: Now) -> bool {
        let Some(cold) = &mut state.cold else {
            return false;
        };
        let (mut pending, mut has_changed) = (std::mem::take(&mut cold.pending), false);
        pending.retain_mut(|attempt| {
            let run_state = attempt.run.map_or(RunState::Queued, |_| RunState::Waiting);
            match edit.effect(run_state) {
                Effect::StartNow => attempt.due = attempt.due.min(now.steady),
                Effect::End => {
                    self.shard.count_cancelled(self.membership());
                    state.give_up(attempt, by_hand);
                }
                _ => return true,
            }
            has_changed = true;
            edit.effect(run_state) != Effect::End
        });
        state.cold().pending = pending;
        has_changed
    }

    /// Lets `new`, which has not started, go on where this job is, and retires this one.
    pub(super) fn retire(&self, state: &mut JobState, new: &mut JobState, now: Now) {
        self.catch_up(state, now);
        if state.is_live() && !state.stopping {
            if state.plan.is_moved_by(new.plan.schedule()) {
                self.edit_runs(state, Edit::Move, now);
            } else if state.plan.schedule().is_once() && new.plan.schedule().is_once() {
                // It is the same run, whose further attempts belong to the new closure.
                state.cold().pending.retain(|attempt| attempt.run.is_some());
                state.plan.unqueue();
                state.cold().is_handing_over = true;
                new.cold().has_taken_over = true;
            }
            new.plan.take_over(&mut state.plan, now);
        }
        state.plan.stop();
        state.replaced = true;
        if !state.plan.in_flight() {
            self.hand_over(state, new);
        }
    }

    /// Gives the job that has replaced this one the runs that may still be made again.
    pub(super) fn hand_over(&self, state: &mut JobState, new: &mut JobState) {
        let Some(cold) = state
            .cold
            .as_mut()
            .filter(|_| !(state.stopping || new.stopping))
        else {
            return;
        };
        let keep_key = |run: RunId| RunId {
            key_id: run.key_id.or(Some(self.key_id())),
            ..run
        };
        if let Some(run) = cold.failed.take() {
            new.cold().failed = Some(keep_key(run));
        }
        for attempt in cold.pending.drain(..) {
            new.resume(attempt.run.map(keep_key), attempt.due);
        }
    }

    /// Applies `edit` to this job, and to the one that it replaced.
    pub(super) fn edit(self: &Arc<Job>, edit: Edit) -> bool {
        let edit = |job: Arc<Job>| job.update(|state, now| job.edit_runs(state, edit, now));
        // The older job goes first, since it may hand its runs to the newer at any moment.
        let jobs = self.with_predecessor().rev();
        jobs.map(edit).filter(|&has_changed| has_changed).count() > 0
    }
}

impl JobState {
    fn edit_failed(&mut self, edit: Edit, now: Now) -> bool {
        let may_reopen = self.is_live() && !self.plan.is_stopped();
        let Some(cold) = &mut self.cold else {
            return false;
        };
        match (edit.effect(RunState::Failed), cold.failed) {
            (Effect::End, Some(_)) => cold.failed = None,
            (Effect::Reopen, Some(mut run)) if may_reopen => {
                run.attempts.renew();
                (cold.failed, cold.has_failed) = (None, false);
                cold.failures = cold.failures.saturating_sub(1);
                self.resume(Some(run), now.steady);
            }
            _ => return false,
        }
        true
    }

    /// Takes up a run that this job's plan does not have in flight.
    fn resume(&mut self, run: Option<RunId>, due: Time) {
        self.plan.resume_run();
        self.cold().pending.push(PendingAttempt { due, run });
    }

    fn give_up(&mut self, attempt: &PendingAttempt, by_hand: bool) {
        let Some(mut run) = attempt.run else {
            return self.plan.unqueue();
        };
        self.plan.abandon();
        if by_hand {
            run.attempts.end(Exit::Aborted, None, false);
            self.cold().failed = Some(run);
            self.cold().last_failure = Some(Outcome::Aborted);
        }
        self.note_end(match by_hand || run.attempts.any_failed() {
            true => Next::Failed,
            false => Next::Aborted,
        });
    }
}
