//! How an attempt ends, and with it perhaps its run.

use super::{Row, increment};
use crate::Outcome;
use crate::schedule::{Attempts, Exit, MAX_CRASHES, Next};
use crate::store::micros::Micros;
use crate::store::timing::Timing;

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

impl Ending {
    fn aborted(started_at: Micros, ended_at: Micros) -> Ending {
        Ending {
            started_at,
            ended_at,
            outcome: Outcome::Aborted,
            note: None,
            value: None,
        }
    }

    /// The `error` column.
    pub(in crate::store) fn error(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Failed(text) | Outcome::Panicked(text) => Some(text),
            _ => self.note.as_deref(),
        }
    }

    /// Says why an attempt with no result of its own has ended.
    fn explain(&mut self, exit: Exit, next: Next, is_aborted: bool) {
        let note = match (exit, next) {
            (Exit::Crashed, Next::Failed) => {
                let error = format!("given up: its worker died or stalled {MAX_CRASHES} times");
                self.outcome = Outcome::Failed(error.into());
                return;
            }
            (_, Next::Aborted) if is_aborted => "it was aborted",
            (Exit::Crashed, _) => "its worker died or stalled, and the lease ran out",
            (_, Next::Aborted) => "its job was moved to another time",
            (Exit::HandedBack, _) => "it was handed back at a shutdown",
            (Exit::CutOff, _) => "it was stopped by a shutdown",
            _ => return,
        };
        (self.outcome, self.note) = (Outcome::Aborted, Some(note.to_owned()));
    }
}

impl Row {
    /// Ends the attempt. Returns its entry in the history, of which a snooze has none, and what
    /// follows.
    pub(in crate::store) fn end(
        &mut self,
        timing: &Timing,
        mut ending: Ending,
        exit: Exit,
    ) -> (Option<Entry>, Next) {
        let (now, due_at) = (ending.ended_at, self.progress.due_at);
        let (is_aborted, is_moved) = (self.progress.aborting, self.progress.superseded);
        self.release();
        // Unless the user asked for it, an attempt is dropped only by a shutdown.
        let exit = match exit {
            Exit::Aborted if !is_aborted => Exit::CutOff,
            exit => exit,
        };
        let mut attempts = self.attempts();
        let attempt = attempts.number();
        let next = attempts.end(exit, timing.policy.retry, !(is_aborted || is_moved));
        self.set_attempts(attempts);
        ending.explain(exit, next, is_aborted);

        let progress = &mut self.progress;
        let slot = progress.run_slot.unwrap_or(ending.started_at);
        let has_failed = next == Next::Failed || (next == Next::Aborted && is_aborted);
        if has_failed || matches!(next, Next::Retry(_)) {
            progress.last_error = ending.error().map(str::to_owned);
        }
        match next {
            Next::Retry(delay) | Next::Snooze(delay) => self.wait_until(now + delay, timing, now),
            // The run keeps its place among those that are due.
            Next::HandBack => {}
            Next::Done => {
                progress.last_error = None;
                self.set_attempts(Attempts::default());
                self.close_run(false);
            }
            Next::Failed | Next::Aborted => {
                // The run at a one-shot's new time takes the place of a retry.
                progress.failed_slot = (has_failed && !is_moved).then_some(slot);
                self.close_run(has_failed);
            }
        }
        if next.delay().is_none() {
            self.refresh(timing, now);
        }
        let entry = (!matches!(next, Next::Snooze(_))).then(|| {
            increment(&mut self.progress.entries);
            Entry {
                job: self.name.clone(),
                position: self.progress.entries,
                number: self.progress.runs,
                attempt: attempt.into(),
                slot,
                due_at: due_at.map_or(ending.started_at, |due| due.min(ending.started_at)),
                ending,
            }
        });
        (entry, next)
    }

    fn wait_until(&mut self, due_at: Micros, timing: &Timing, now: Micros) {
        self.correct_clock(timing, now);
        self.progress.due_at = Some(due_at);
        self.progress.planned_at = Some(now);
        self.progress.deferred = true;
        self.rest_if_retired(now);
    }

    /// Leaves no run in flight. The caller then works out what is due next.
    pub(super) fn close_run(&mut self, is_failure: bool) {
        let progress = &mut self.progress;
        (progress.run_slot, progress.superseded, progress.deferred) = (None, false, false);
        if is_failure {
            increment(&mut progress.failures);
        }
    }

    /// Ends, as aborted, a run that has no attempt in progress.
    pub(super) fn abort_waiting(&mut self, timing: &Timing, now: Micros) -> Option<Entry> {
        self.progress.aborting = true;
        self.end(timing, Ending::aborted(now, now), Exit::Aborted).0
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
        let ending = Ending::aborted(started_at, ended_at);
        let (entry, _) = self.end(timing, ending, Exit::Crashed);
        entry.expect("only a snooze has no entry")
    }
}
