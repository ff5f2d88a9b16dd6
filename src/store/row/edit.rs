//! The changes that users make. What each does to a run is decided by `Edit::effect`.

use super::{Definition, Entry, Progress, Row, increment};
use crate::schedule::{Edit, Effect, Plan, RunState};
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::timing::{Timing, resolve_schedule};
use crate::time::Time;

/// What an abort has done.
#[derive(Debug)]
pub(in crate::store) enum Abort {
    /// There is no run to stop.
    Nothing,
    /// The worker that holds the lease will stop the attempt, and record it.
    Requested,
    /// The run was waiting, and has ended with this entry.
    Ended(Option<Entry>),
}

impl Row {
    /// The row that an upsert makes of `old`, or why the definition would not be read back.
    pub(in crate::store) fn declare(
        old: Option<Row>,
        name: &str,
        mut definition: Definition,
        now: Micros,
    ) -> Result<Row, String> {
        let is_delayed = definition.schedule.starts_with("after ");
        definition.schedule = resolve_schedule(definition.schedule, now)?;
        let (mut row, old_plan) = match old {
            Some(old) if !old.removed => {
                let plan = old.timing().ok().map(|timing| old.plan(&timing, now));
                (Row { definition, ..old }, plan)
            }
            removed => (Row::new(name, definition, removed), None),
        };
        row.retime(old_plan, &row.timing()?, now);
        // Unlike a time that the user gave, a delay was counted from a clock that may be wrong.
        if is_delayed && row.progress.next_slot > Some(now) {
            row.progress.planned_at = Some(now);
        }
        Ok(row)
    }

    fn new(name: &str, definition: Definition, removed: Option<Row>) -> Row {
        let revision = removed.as_ref().map_or(0, |old| old.revision);
        let old = removed.map(|old| old.progress).unwrap_or_default();
        Row {
            name: name.to_owned(),
            id: random(),
            revision,
            definition,
            enabled: true,
            progress: Progress {
                lease: old.lease,
                leased_at: old.leased_at,
                lease_until: old.lease_until,
                lease_group: old.lease_group,
                aborting: old.aborting,
                ..Progress::default()
            },
            ..Row::default()
        }
    }

    /// Goes on from the `old` plan, if there is one that can be read, under the `new` timing.
    fn retime(&mut self, old: Option<Plan>, new: &Timing, now: Micros) {
        if self.progress.problem.take().is_some() {
            self.progress.due_at = Some(now);
        }
        if !(old.as_ref()).is_some_and(|old| old.schedule().is_same(&new.schedule)) {
            self.runs_before = self.progress.runs;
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

    pub(in crate::store) fn set_enabled(&mut self, enabled: bool, now: Micros) {
        if let (true, Ok(timing)) = (enabled != self.enabled, self.timing()) {
            let mut plan = self.plan(&timing, now);
            plan.set_enabled(enabled, now.as_now());
            self.follow(&plan, now);
        }
        self.enabled = enabled;
    }

    pub(in crate::store) fn run_now(&mut self, now: Micros) {
        let is_one_shot = self.timing().is_ok_and(|timing| timing.schedule.is_once());
        self.apply(Edit::RunNow { is_one_shot }, now);
    }

    /// Makes the latest run again. `false` if it neither waits nor has failed.
    pub(in crate::store) fn retry(&mut self, now: Micros) -> bool {
        self.apply(Edit::Retry, now) != Effect::Nothing
    }

    /// Stops the run in flight, or that of a removed job of this name.
    pub(in crate::store) fn abort(&mut self, now: Micros) -> Abort {
        let state = match self.is_leased(now) {
            true => RunState::Running,
            false if self.removed => RunState::Idle,
            false => self.run_state(now),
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

    /// Leaves nothing of the job but its lease.
    pub(in crate::store) fn remove(&mut self) {
        (self.removed, self.enabled) = (true, false);
        self.definition.args = "null".to_owned();
    }

    /// A slot that is due is no run until a worker claims it, so no stored run is `Queued`.
    fn run_state(&self, now: Micros) -> RunState {
        match (self.progress.run_slot, self.progress.failed_slot) {
            (Some(_), _) if self.is_leased(now) => RunState::Running,
            (Some(_), _) => RunState::Waiting,
            (None, Some(_)) => RunState::Failed,
            (None, None) => RunState::Idle,
        }
    }

    pub(super) fn apply(&mut self, edit: Edit, now: Micros) -> Effect {
        let state = self.run_state(now);
        let effect = edit.effect(state);
        let progress = &mut self.progress;
        match effect {
            Effect::Nothing => {}
            Effect::AddRun => {
                increment(&mut progress.asked);
                match progress.run_slot {
                    None => self.make_due(now),
                    // For `absorb_run_now`, which puts the old time back.
                    Some(_) => progress.due_at = Some(now),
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
            Effect::End => {
                self.release();
                self.close_run(self.attempts().any_failed());
            }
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
