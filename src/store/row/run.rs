//! The changes that workers make.

use std::time::Duration;

use super::{Row, count, increment};
use crate::Outcome;
use crate::job::Identity;
use crate::schedule::{Action, Plan};
use crate::store::micros::Micros;
use crate::store::random;
use crate::store::timing::Timing;
use crate::time::Deadline;

/// After this many crashes a run is kept apart from others like it, so that the jobs that merely
/// shared a worker with the culprit are not given up with it.
const SUSPECT_CRASHES: i64 = 3;

/// After this many crashes a run is given up.
const MAX_CRASHES: i64 = 5;

/// The least and the most time until a job with a problem is looked at again.
const RECHECK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// How an attempt ended.
#[derive(Clone, Debug)]
pub(in crate::store) struct Ending {
    pub(in crate::store) started_at: Micros,
    pub(in crate::store) ended_at: Micros,
    pub(in crate::store) outcome: Outcome,
    /// What the outcome leaves unsaid.
    pub(in crate::store) note: Option<String>,
    pub(in crate::store) value: Option<String>,
}

/// One attempt in a job's history.
#[derive(Clone, Debug)]
pub(in crate::store) struct Entry {
    pub(in crate::store) job: String,
    pub(in crate::store) position: i64,
    pub(in crate::store) number: i64,
    pub(in crate::store) attempt: i64,
    pub(in crate::store) slot: Micros,
    /// When this attempt was due, after jitter or a back-off.
    pub(in crate::store) due_at: Micros,
    pub(in crate::store) ending: Ending,
}

impl Row {
    /// Begins a run unless one is in flight. Returns `false` if the policies leave none.
    pub(in crate::store) fn begin(&mut self, timing: &Timing, now: Micros) -> bool {
        if self.progress.run_slot.is_some() {
            return true;
        }
        let mut plan = self.plan(timing, now);
        let progress = &mut self.progress;
        if progress.asked > 0 {
            progress.asked -= 1;
            progress.run_slot = Some(now);
        } else if let (Action::Queue(_), _) = plan.poll(now.as_now()) {
            let slot = plan.start(now.as_now());
            progress.run_slot = slot.map(|slot| Micros::nearest(slot.time));
        }
        progress.skipped = progress.skipped.saturating_add_unsigned(plan.skipped());
        if progress.run_slot.is_none() {
            self.follow(&plan, now);
            // A fixed delay whose slot was skipped counts from here.
            self.refresh(timing, now);
            return false;
        }
        increment(&mut progress.runs);
        progress.finished_at = None;
        self.follow(&plan, now);
        true
    }

    /// Claims the run in flight, and says which attempt this is.
    pub(in crate::store) fn lease(&mut self, now: Micros, length: Duration) -> Identity {
        let progress = &mut self.progress;
        progress.lease = Some(self.revision);
        (progress.leased_at, progress.lease_until) = (Some(now), Some(now + length));
        Identity {
            job: self.id as u64,
            slot: Deadline::wall(progress.run_slot.unwrap_or(now).time()),
            number: count(progress.runs),
            attempt: self.next_attempt(),
        }
    }

    pub(in crate::store) fn next_attempt(&self) -> u32 {
        attempt_number(self.progress.attempts.saturating_add(1))
    }

    pub(in crate::store) fn release(&mut self) {
        let progress = &mut self.progress;
        (progress.lease, progress.leased_at, progress.lease_until) = (None, None, None);
        progress.lease_group = None;
    }

    /// Gives up a claim whose attempt never started. A first attempt takes its run with it, so
    /// that the slot is decided anew. `was_extra` says that `run_now` asked for it, and
    /// `claimed` is the timing that it had then.
    pub(in crate::store) fn hand_back(
        &mut self,
        timing: &Timing,
        claimed: &Timing,
        was_extra: bool,
        now: Micros,
    ) {
        self.release();
        let progress = &mut self.progress;
        if progress.attempts > 0 {
            return;
        }
        let slot = progress.run_slot.take();
        if was_extra {
            increment(&mut progress.asked);
        } else if progress.runs > self.runs_before {
            // Otherwise the slot belongs to a schedule that has been replaced since.
            progress.next_slot = if timing.has_start_of(claimed) {
                slot
            } else {
                let plan = Plan::new(timing.schedule.clone(), timing.policy.clone(), now.as_now());
                Micros::at(plan.next_slot())
            };
        }
        progress.runs -= 1;
        self.runs_before = self.runs_before.min(progress.runs);
        self.refresh(timing, now);
    }

    /// Ends the attempt. Returns its entry, and the wait if it failed and will be retried.
    pub(in crate::store) fn end(
        &mut self,
        timing: &Timing,
        ending: Ending,
    ) -> (Entry, Option<Duration>) {
        self.release();
        let progress = &mut self.progress;
        increment(&mut progress.attempts);
        increment(&mut progress.entries);
        let entry = Entry {
            job: self.name.clone(),
            position: progress.entries,
            number: progress.runs,
            attempt: progress.attempts,
            slot: progress.run_slot.unwrap_or(ending.started_at),
            due_at: progress.due_at.unwrap_or(ending.started_at),
            ending,
        };
        let ended_at = entry.ending.ended_at;
        match entry.ending.outcome {
            Outcome::Aborted => return (entry, None),
            Outcome::Succeeded => {}
            _ => {
                increment(&mut progress.errors);
                let retry = timing.policy.retry;
                let retry = retry.filter(|_| progress.crashes < MAX_CRASHES);
                let errors = attempt_number(progress.errors);
                if let Some(delay) = retry.and_then(|retry| retry.delay_after(errors)) {
                    progress.due_at = Some(ended_at + delay);
                    return (entry, Some(delay));
                }
                increment(&mut progress.failures);
            }
        }
        progress.run_slot = None;
        (progress.attempts, progress.errors, progress.crashes) = (0, 0, 0);
        self.refresh(timing, ended_at);
        (entry, None)
    }

    /// Clears a lease that has run out, and ends the attempt that held it.
    pub(in crate::store) fn recover(&mut self, timing: &Timing, now: Micros) -> Option<Entry> {
        let progress = &self.progress;
        if progress.lease.is_none() || progress.run_slot.is_none() {
            self.release();
            return None;
        }
        Some(self.cut_off(timing, progress.leased_at.unwrap_or(now), now))
    }

    /// Ends an attempt whose lease ran out, whether its own worker found that or another.
    pub(in crate::store) fn cut_off(
        &mut self,
        timing: &Timing,
        started_at: Micros,
        ended_at: Micros,
    ) -> Entry {
        let progress = &mut self.progress;
        increment(&mut progress.crashes);
        let (outcome, note) = if progress.crashes < MAX_CRASHES {
            let note = "its worker died or stalled, and the lease ran out";
            (Outcome::Aborted, Some(note.to_owned()))
        } else {
            let error = format!("given up: its worker died or stalled {MAX_CRASHES} times");
            (Outcome::Failed(error.into()), None)
        };
        let ending = Ending {
            started_at,
            ended_at,
            outcome,
            note,
            value: None,
        };
        self.end(timing, ending).0
    }

    pub(in crate::store) fn is_suspect(&self) -> bool {
        self.progress.crashes >= SUSPECT_CRASHES
    }

    /// Puts the run in flight off by a random time, so that suspects come up one by one.
    pub(in crate::store) fn scatter(&mut self, within: Duration, now: Micros) {
        let share = (random() % 1024 + 1) as u32;
        self.progress.due_at = Some(now + within * share / 1024);
    }

    /// Sets aside a job that this worker cannot run. Its slot is kept for a worker that can.
    pub(in crate::store) fn park(&mut self, problem: String, now: Micros) {
        let progress = &mut self.progress;
        let overdue = now.since(progress.run_slot.or(progress.next_slot).unwrap_or(now));
        progress.due_at = Some(now + overdue.clamp(RECHECK.0, RECHECK.1));
        progress.problem = Some(problem);
    }
}

fn attempt_number(column: i64) -> u32 {
    column.max(1).try_into().unwrap_or(u32::MAX)
}
