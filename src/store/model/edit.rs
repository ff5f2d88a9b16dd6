//! The changes that users make. What each does to a run is decided by `Edit::effect`.

use super::{Definition, HistoryEntry, Job, Progress, Timing, increment};
use crate::schedule::{Edit, Effect, Plan, RunState};
use crate::store::micros::Micros;
use crate::store::random;
use crate::time::Time;

/// What an abort has done.
#[derive(Debug)]
pub(crate) enum Abort {
    /// There is no run to stop.
    Nothing,
    /// The worker that has claimed the job will stop the attempt, and record it.
    Requested,
    /// The run was waiting, and has ended with this entry.
    Ended(Option<HistoryEntry>),
}

impl Job {
    /// The job that an upsert makes of `old`, or why its definition could not be read back.
    ///
    /// The definition's schedule must be no delay any more. `write_order` tells this write from all
    /// earlier ones, and also becomes the key of a new job.
    pub(crate) fn define(
        old: Option<Job>,
        name: &str,
        definition: Definition,
        write_order: i64,
        now: Micros,
    ) -> Result<Job, String> {
        let (mut job, old_plan) = match old {
            Some(old) if !old.removed => {
                let plan = old.timing().ok().map(|timing| old.plan(&timing, now));
                (Job { definition, ..old }, plan)
            }
            removed => (Job::new(name, definition, write_order, removed), None),
        };
        let timing = job.timing()?;
        let (due_at, next_slot) = (job.progress.due_at, job.progress.next_slot);
        let place = due_at.filter(|_| job.is_claimable());
        job.retime(old_plan, &timing, now);
        let is_moved = job.progress.next_slot != next_slot;
        if !job.keep_place(place, &timing, now) && is_moved {
            job.write_order = write_order;
        }
        Ok(job)
    }

    /// If a `removed` job of this name still has a run in progress, the new job takes over its rows
    /// and its claim. So the new job cannot be claimed until that run has ended.
    fn new(name: &str, definition: Definition, write_order: i64, removed: Option<Job>) -> Job {
        Job {
            key: removed.as_ref().map_or(write_order, |old| old.key),
            name: name.to_owned(),
            id: random(),
            definition,
            write_order,
            progress: Progress {
                enabled: true,
                aborting: removed.as_ref().is_some_and(|old| old.progress.aborting),
                ..Progress::default()
            },
            claim: removed.and_then(|old| old.claim),
            ..Job::default()
        }
    }

    /// Goes on from the `old` plan, if there is one that can be read, under the `new` timing.
    fn retime(&mut self, old: Option<Plan>, new: &Timing, now: Micros) {
        if self.progress.problem.take().is_some() {
            self.progress.due_at = Some(now);
        }
        if !(old.as_ref()).is_some_and(|old| old.schedule().is_same(&new.schedule)) {
            self.progress.runs_before = self.progress.runs;
        }
        let Some(mut old) = old else {
            let plan = Plan::new(new.schedule.clone(), new.policy.clone(), now.as_now());
            return self.follow(&plan, now);
        };
        if old.is_moved_by(&new.schedule) {
            self.apply(Edit::Move, now);
        }
        let mut plan = self.plan_at(new, Time::NEVER, None, now);
        plan.take_over(&mut old, now.as_now());
        self.follow(&plan, now);
    }

    pub(crate) fn set_enabled(&mut self, enabled: bool, now: Micros) {
        if let (true, Ok(timing)) = (enabled != self.progress.enabled, self.timing()) {
            let mut plan = self.plan(&timing, now);
            plan.set_enabled(enabled, now.as_now());
            self.follow(&plan, now);
        }
        self.progress.enabled = enabled;
    }

    pub(crate) fn run_now(&mut self, now: Micros) {
        let is_one_shot = self.is_one_shot();
        self.apply(Edit::RunNow { is_one_shot }, now);
    }

    /// Makes the latest run again. `false` if it neither waits nor has failed.
    pub(crate) fn retry(&mut self, now: Micros) -> bool {
        self.apply(Edit::Retry, now) != Effect::Nothing
    }

    /// Stops the run in flight, or that of a removed job of this name.
    pub(crate) fn abort(&mut self, now: Micros) -> Abort {
        let state = match self.claim {
            Some(_) => RunState::Running,
            None => self.run_state(),
        };
        match (Edit::Abort.effect(state), self.timing()) {
            (Effect::Interrupt, _) => {
                self.progress.aborting = true;
                Abort::Requested
            }
            (Effect::End, Ok(timing)) => Abort::Ended(self.abort_waiting(&timing, now)),
            _ => Abort::Nothing,
        }
    }

    /// Marks the job as removed. Unless it is claimed, the caller then deletes it.
    pub(crate) fn remove(&mut self) {
        (self.removed, self.set, self.progress.enabled) = (true, None, false);
    }

    /// A slot that is due is no run until a worker claims it, so this is never `RunState::Queued`.
    fn run_state(&self) -> RunState {
        match (self.progress.run_slot, self.progress.failed_slot) {
            (Some(_), _) if self.claim.is_some() => RunState::Running,
            (Some(_), _) => RunState::Waiting,
            (None, Some(_)) => RunState::Failed,
            (None, None) => RunState::Idle,
        }
    }

    pub(super) fn apply(&mut self, edit: Edit, now: Micros) -> Effect {
        let state = match (self.run_state(), edit) {
            // Its worker seems to have died, so the run will be repeated anyway. The other edits
            // must allow for a worker that is alive after all.
            (RunState::Running, Edit::RunNow { .. } | Edit::Retry) if !self.is_leased() => {
                RunState::Waiting
            }
            (state, _) => state,
        };
        let effect = edit.effect(state);
        let progress = &mut self.progress;
        match effect {
            Effect::Nothing => {}
            Effect::AddRun => {
                increment(&mut progress.asked);
                match progress.run_slot {
                    None => self.make_due(now),
                    Some(_) => progress.asked_at = Some(now),
                }
            }
            Effect::StartNow => {
                // An abort that the worker did not live to carry out is overruled.
                progress.aborting = false;
                self.make_due(now);
            }
            Effect::Reopen => {
                progress.run_slot = progress.failed_slot.take();
                progress.failures = progress.failures.saturating_sub(1).max(0);
                let mut attempts = self.attempts();
                attempts.renew();
                self.set_attempts(attempts);
                self.make_due(now);
            }
            Effect::End if state == RunState::Failed => progress.failed_slot = None,
            Effect::End => self.close_run(self.attempts().any_failed()),
            Effect::LastAttempt => progress.superseded = true,
            Effect::Interrupt => progress.aborting = true,
        }
        effect
    }

    fn make_due(&mut self, now: Micros) {
        let progress = &mut self.progress;
        progress.due_at = Some(progress.due_at.map_or(now, |due| due.min(now)));
        progress.finished_at = None;
    }
}
