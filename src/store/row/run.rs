//! Claiming a run, and giving a claim up.

use std::time::Duration;

use super::{Entry, Row, increment};
use crate::schedule::{Action, Attempts, Edit};
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::timing::Timing;

/// After this many crashes a run is kept apart from others like it, so that the jobs that merely
/// shared a worker with the culprit are not given up with it.
const SUSPECT_CRASHES: i64 = 3;

/// The least and the most time until a job with a problem is looked at again.
const RECHECK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// What [`Row::begin`] has changed, so that it can be undone if the attempt never starts.
#[derive(Clone, Debug, Default)]
pub(in crate::store) struct Claim {
    /// `None` if the run was in flight already.
    began: Option<Cause>,
    /// How the run before had ended, if it had not succeeded.
    previous: Option<Box<Previous>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    RunNow,
    OneShot,
    Recurring,
}

#[derive(Clone, Debug)]
struct Previous {
    failed_slot: Option<Micros>,
    last_error: Option<String>,
    attempts: Attempts,
}

impl Row {
    /// Begins a run unless one is in flight. Returns `None` if the policies leave none.
    pub(in crate::store) fn begin(&mut self, timing: &Timing, now: Micros) -> Option<Claim> {
        if self.progress.run_slot.is_some() {
            return Some(Claim::default());
        }
        let mut plan = self.plan(timing, now);
        let progress = &mut self.progress;
        let mut cause = Cause::RunNow;
        if progress.asked > 0 {
            progress.asked -= 1;
            progress.run_slot = Some(now);
        } else if let (Action::Queue(_), _) = plan.poll(now.as_now()) {
            let slot = plan.start(now.as_now());
            progress.run_slot = slot.map(|slot| Micros::nearest(slot.time));
            cause = match timing.schedule.is_once() {
                true => Cause::OneShot,
                false => Cause::Recurring,
            };
        }
        if progress.run_slot.is_none() {
            self.follow(&plan, now);
            // A fixed delay whose slot was skipped counts from here.
            self.refresh(timing, now);
            return None;
        }
        increment(&mut progress.runs);
        progress.finished_at = None;
        let previous = Previous {
            failed_slot: progress.failed_slot.take(),
            last_error: progress.last_error.take(),
            attempts: self.attempts(),
        };
        self.set_attempts(Attempts::default());
        self.follow(&plan, now);
        Some(Claim {
            began: Some(cause),
            previous: (previous.failed_slot.is_some() || previous.last_error.is_some())
                .then(|| Box::new(previous)),
        })
    }

    /// Claims the run in flight under the random number `lease`.
    pub(in crate::store) fn lease(&mut self, lease: i64, now: Micros, length: Duration) {
        let progress = &mut self.progress;
        progress.lease = Some(lease);
        progress.lease_group = Some(self.definition.group.clone());
        (progress.leased_at, progress.lease_until) = (Some(now), Some(now + length));
    }

    pub(in crate::store) fn next_attempt(&self) -> u32 {
        self.attempts().number()
    }

    pub(in crate::store) fn release(&mut self) {
        let progress = &mut self.progress;
        (progress.lease, progress.leased_at, progress.lease_until) = (None, None, None);
        (progress.lease_group, progress.aborting) = (None, false);
    }

    /// A retry that is claimed looks running while it still waits for a permit, so `run_now` has
    /// asked for an extra run. If it came before the attempt started, that attempt is its answer.
    pub(in crate::store) fn absorb_run_now(
        &mut self,
        claimed: &Row,
        claim: &Claim,
        started_at: Option<Micros>,
    ) {
        let (progress, claimed) = (&mut self.progress, &claimed.progress);
        if progress.asked <= claimed.asked {
            return;
        }
        let asked_at = std::mem::replace(&mut progress.due_at, claimed.due_at);
        if claim.began.is_none() && started_at.is_none_or(|start| asked_at <= Some(start)) {
            progress.asked = claimed.asked;
        }
    }

    /// Gives up a claim whose attempt never started. A run that the claim began goes with it, so
    /// that its slot is decided anew. Returns an entry if the run was aborted meanwhile.
    pub(in crate::store) fn hand_back(
        &mut self,
        timing: &Timing,
        claim: Claim,
        now: Micros,
    ) -> Option<Entry> {
        if self.progress.aborting {
            return self.abort_waiting(timing, now);
        }
        self.release();
        let is_moved = std::mem::take(&mut self.progress.superseded);
        if let Some(cause) = claim.began {
            self.undo_begin(timing, cause);
        }
        if let Some(previous) = claim.previous {
            self.progress.failed_slot = previous.failed_slot;
            self.progress.last_error = previous.last_error;
            self.set_attempts(previous.attempts);
        }
        // The move found the run in progress, which it never was.
        if is_moved {
            self.apply(Edit::Move, now);
        }
        self.refresh(timing, now);
        None
    }

    fn undo_begin(&mut self, timing: &Timing, cause: Cause) {
        let progress = &mut self.progress;
        let slot = progress.run_slot.take();
        match cause {
            Cause::RunNow => increment(&mut progress.asked),
            Cause::OneShot if progress.runs > self.runs_before => {
                let start_at = timing.policy.start_at.map(|at| Micros::nearest(at.time));
                progress.next_slot = slot.max(start_at);
            }
            // Its schedule has been replaced since.
            Cause::OneShot => {}
            // An edit has kept a later slot meanwhile.
            Cause::Recurring if progress.carried_slot.is_some() => increment(&mut progress.skipped),
            Cause::Recurring => progress.carried_slot = slot,
        }
        progress.runs -= 1;
        self.runs_before = self.runs_before.min(progress.runs);
    }

    pub(in crate::store) fn is_suspect(&self) -> bool {
        self.progress.run_slot.is_some() && self.progress.crashes >= SUSPECT_CRASHES
    }

    /// Puts the run in flight off by a random time, so that suspects come up one by one.
    pub(in crate::store) fn scatter(&mut self, within: Duration, now: Micros) {
        let share = (random() % 1024 + 1) as u32;
        self.progress.due_at = Some(now + within * share / 1024);
    }

    /// Sets aside a job that this worker cannot run. Its slot is kept for a worker that can.
    pub(in crate::store) fn park(&mut self, problem: String, now: Micros) {
        let progress = &mut self.progress;
        let slot = progress.run_slot.or(progress.carried_slot);
        let overdue = now.since(slot.or(progress.next_slot).unwrap_or(now));
        progress.due_at = Some(now + overdue.clamp(RECHECK.0, RECHECK.1));
        progress.problem = Some(problem);
    }
}
