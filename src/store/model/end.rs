//! How an attempt ends, and with it perhaps its run.

use super::{Job, Progress, Timing, increment};
use crate::Outcome;
use crate::schedule::{Attempts, Exit, MAX_CRASHES, Next};
use crate::store::micros::Micros;

/// How an attempt ended.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub(crate) started_at: Micros,
    pub(crate) ended_at: Micros,
    pub(crate) outcome: Outcome,
    /// What the outcome leaves unsaid.
    pub(crate) note: Option<String>,
    pub(crate) value: Option<String>,
}

/// One attempt in a job's history.
#[derive(Clone, Debug)]
pub(crate) struct HistoryEntry {
    /// Its place in the history, from 1.
    pub(crate) position: i64,
    pub(crate) number: i64,
    pub(crate) attempt: i64,
    pub(crate) slot: Micros,
    /// Since when this attempt had been waiting, after any jitter, back-off or hand-back.
    pub(crate) due_since: Micros,
    pub(crate) ending: Ending,
}

impl Ending {
    pub(crate) fn aborted(started_at: Micros, ended_at: Micros) -> Ending {
        Ending {
            started_at,
            ended_at,
            outcome: Outcome::Aborted,
            note: None,
            value: None,
        }
    }

    /// The `error` column.
    pub(crate) fn error(&self) -> Option<&str> {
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

impl Job {
    /// Ends the attempt. Returns its entry in the history, of which a snooze has none, and what
    /// follows. That is one of these:
    ///
    /// * `Done`, `Failed` or `Aborted`: the run is over.
    /// * `Retry`: the attempt has failed, and the job's retries allow another.
    /// * `Snooze`: the handler has asked to be called again later.
    /// * `HandBack`: a shutdown or a crash has stopped the attempt, and the next is due at once.
    pub(crate) fn end(
        &mut self,
        timing: &Timing,
        mut ending: Ending,
        exit: Exit,
    ) -> (Option<HistoryEntry>, Next) {
        let (now, due_since) = (ending.ended_at, self.progress.waits_since());
        let (is_aborted, is_superseded) = (self.progress.aborting, self.progress.superseded);
        self.release();
        // Unless the user asked for it, an attempt is dropped only by a shutdown.
        let exit = match exit {
            Exit::Aborted if !is_aborted => Exit::CutOff,
            exit => exit,
        };
        let mut attempts = self.attempts();
        let attempt = attempts.number();
        let may_continue = !is_aborted && !is_superseded;
        let next = attempts.end(exit, timing.policy.retry, may_continue);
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
            Next::HandBack => progress.ready_at = Some(now),
            Next::Done => {
                (progress.last_error, progress.succeeded_slot) = (None, Some(slot));
                self.set_attempts(Attempts::default());
                self.close_run(false);
            }
            Next::Failed | Next::Aborted => {
                // The run at a one-shot's new time takes the place of a retry.
                progress.failed_slot = (has_failed && !is_superseded).then_some(slot);
                self.close_run(has_failed);
            }
        }
        if next.delay().is_none() {
            self.refresh(timing, now);
        }
        let entry = (!matches!(next, Next::Snooze(_))).then(|| {
            increment(&mut self.progress.entries);
            HistoryEntry {
                position: self.progress.entries,
                number: self.progress.runs,
                attempt: attempt.into(),
                slot,
                due_since: due_since.map_or(ending.started_at, |due| due.min(ending.started_at)),
                ending,
            }
        });
        (entry, next)
    }

    fn wait_until(&mut self, due_at: Micros, timing: &Timing, now: Micros) {
        self.correct_clock(timing, now);
        self.progress.due_at = Some(due_at);
        self.progress.planned_at = Some(now);
        self.progress.ready_at = None;
        self.finish_if_retired(now);
    }

    /// Leaves no run in flight. The caller then works out what is due next.
    pub(super) fn close_run(&mut self, is_failure: bool) {
        let progress = &mut self.progress;
        (progress.run_slot, progress.ready_at, progress.superseded) = (None, None, false);
        if is_failure {
            increment(&mut progress.failures);
        }
    }

    /// Ends, as aborted, a run that has no attempt in progress.
    pub(super) fn abort_waiting(&mut self, timing: &Timing, now: Micros) -> Option<HistoryEntry> {
        self.progress.aborting = true;
        self.end(timing, Ending::aborted(now, now), Exit::Aborted).0
    }

    /// Ends the claim of a worker that has lost its lease. Nobody knows whether the attempt had
    /// started, so it counts as a crash.
    pub(crate) fn rescue(&mut self, now: Micros) -> Option<HistoryEntry> {
        let claimed_at = self.claim.as_ref().map_or(now, |claim| claim.at);
        let (Ok(timing), Some(_)) = (self.timing(), self.progress.run_slot) else {
            self.release();
            return None;
        };
        let ending = Ending::aborted(claimed_at, now);
        self.end(&timing, ending, Exit::Crashed).0
    }

    /// Whether `last`, the entry that has just ended its run, says all that its row in the queue
    /// would. A declared job keeps its row, because jobs without one are pruned.
    pub(crate) fn is_summed_up_by(&self, last: &HistoryEntry) -> bool {
        let (slot, ended_at) = (last.slot, last.ending.ended_at);
        let succeeded = Progress::succeeded(last.position, last.number, slot, ended_at);
        self.set.is_none() && self.progress == succeeded
    }
}
