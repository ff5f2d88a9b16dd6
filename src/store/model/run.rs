//! Claiming a run, and giving a claim up.

use std::time::Duration;

use super::{HistoryEntry, Job, Timing, increment};
use crate::schedule::{Action, Attempts, Edit};
use crate::store::micros::Micros;
use crate::store::random;

/// A worker holds only one run at a time that has had this many crashes, so that the jobs that
/// merely shared a worker with the culprit are not given up with it.
const MANY_CRASHES: i64 = 3;

/// The least and the most time until a job with a problem is looked at again.
const RECHECK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// What [`Job::begin`] has changed, so that it can be undone if the attempt never starts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Undo {
    /// `None` if the run was in flight already.
    began: Option<Cause>,
    /// How the run before had ended, if it had not succeeded.
    previous: Option<Box<Previous>>,
    /// The extra runs that were waiting, if the run was in flight already.
    asked: i64,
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

impl Job {
    /// Begins the run for a claim that was made at `now`, unless one is in flight. Returns `None`
    /// if the missed policy leaves nothing to run.
    ///
    /// A claim only marks the job's row. Whoever reads that row calls this with the claim's time,
    /// so the worker, an edit and a rescue all arrive at the same slot and the same idempotency
    /// key.
    pub(crate) fn begin(&mut self, timing: &Timing, now: Micros) -> Option<Undo> {
        if self.progress.run_slot.is_some() {
            return Some(Undo {
                asked: self.progress.asked,
                ..Undo::default()
            });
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
        Some(Undo {
            began: Some(cause),
            previous: (previous.failed_slot.is_some() || previous.last_error.is_some())
                .then(|| Box::new(previous)),
            asked: 0,
        })
    }

    pub(crate) fn next_attempt(&self) -> u32 {
        self.attempts().number()
    }

    /// Ends the claim, and with it what edits have asked of its worker.
    pub(crate) fn release(&mut self) {
        (self.claim, self.progress.aborting, self.progress.asked_at) = (None, false, None);
    }

    /// A retry that is claimed looks running while it still waits for a permit, so `run_now` asks
    /// for an extra run instead of hurrying the retry. If that call came before the attempt
    /// started, the attempt is its answer, and the extra run is taken back.
    pub(crate) fn absorb_run_now(&mut self, undo: &Undo, started_at: Option<Micros>) {
        let (progress, is_retry) = (&mut self.progress, undo.began.is_none());
        let came_first = |asked_at| started_at.is_none_or(|start| asked_at <= start);
        if is_retry && progress.asked_at.is_some_and(came_first) {
            progress.asked = progress.asked.min(undo.asked);
        }
    }

    /// Gives up a claim whose attempt never started. A run that the claim began is undone, so that
    /// its slot is decided anew. Returns an entry if the run was aborted meanwhile.
    pub(crate) fn undo_claim(
        &mut self,
        timing: Option<&Timing>,
        undo: &Undo,
        now: Micros,
    ) -> Option<HistoryEntry> {
        // No run can have begun for a schedule that cannot be read.
        let Some(timing) = timing else {
            self.release();
            return None;
        };
        self.absorb_run_now(undo, None);
        if self.progress.aborting && self.progress.run_slot.is_some() {
            return self.abort_waiting(timing, now);
        }
        self.release();
        let (place, is_superseded) = (self.progress.due_at, self.progress.superseded);
        self.progress.superseded = false;
        if let Some(cause) = undo.began {
            self.undo_begin(timing, cause);
        }
        if let Some(previous) = &undo.previous {
            self.progress.failed_slot = previous.failed_slot;
            self.progress.last_error = previous.last_error.clone();
            self.set_attempts(previous.attempts);
        }
        // The edit that moved the one-shot assumed that the attempt had started. It had not, so the
        // move is applied again.
        if is_superseded {
            self.apply(Edit::Move, now);
        }
        self.refresh(timing, now);
        self.keep_place(place, timing, now);
        None
    }

    fn undo_begin(&mut self, timing: &Timing, cause: Cause) {
        let progress = &mut self.progress;
        let slot = progress.run_slot.take();
        match cause {
            Cause::RunNow => increment(&mut progress.asked),
            Cause::OneShot if progress.runs > progress.runs_before => {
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
        progress.runs_before = progress.runs_before.min(progress.runs);
    }

    /// Whether its run has lost so many workers that it may be what kills them.
    pub(crate) fn has_crashed_often(&self) -> bool {
        self.progress.run_slot.is_some() && self.progress.crashes >= MANY_CRASHES
    }

    /// Puts the run in flight off by a random time, so that runs which crash come up one by one.
    pub(crate) fn scatter(&mut self, within: Duration, now: Micros) {
        let share = (random() % 1024 + 1) as u32;
        self.progress.due_at = Some(now + within * share / 1024);
        self.progress.ready_at = None;
    }

    /// Sets aside a job that this worker cannot read. Its slot is kept for a worker that can. The
    /// longer it is overdue, the longer it waits for the next look.
    pub(crate) fn park(&mut self, problem: String, now: Micros) {
        let progress = &mut self.progress;
        let slot = progress.run_slot.or(progress.carried_slot);
        let overdue = now.since(slot.or(progress.next_slot).unwrap_or(now));
        progress.due_at = Some(now + overdue.clamp(RECHECK.0, RECHECK.1));
        progress.problem = Some(problem);
    }
}
