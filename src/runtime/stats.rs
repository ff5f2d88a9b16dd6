//! Counts of what a scheduler holds and has done.

use super::Outcome;

/// Counts over all of a scheduler's jobs, from [`Scheduler::stats`](crate::Scheduler::stats).
///
/// A recurring job counts once for its next slot, and once for each attempt at a run. On a busy
/// scheduler the fields are read at slightly different moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Waiting for their time.
    pub waiting: usize,
    /// Due, and waiting for a permit.
    pub queued: usize,
    /// Holding a permit.
    pub running: usize,
    /// Ran to their end. A job behind a [`JobHandle`](crate::JobHandle) counts here whatever it
    /// returns.
    pub succeeded: u64,
    /// Returned an error.
    pub failed: u64,
    /// Panicked while they ran.
    pub panicked: u64,
    /// Ran past their timeout.
    pub timed_out: u64,
    /// Were stopped while they ran.
    pub aborted: u64,
    /// Were stopped before they started.
    pub cancelled: u64,
}

impl Stats {
    #[inline]
    pub(super) fn count(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Succeeded => &mut self.succeeded,
            Outcome::Failed(_) => &mut self.failed,
            Outcome::Panicked(_) => &mut self.panicked,
            Outcome::TimedOut => &mut self.timed_out,
            Outcome::Aborted => &mut self.aborted,
            Outcome::Snoozed(_) => return,
        } += 1;
    }

    pub(super) fn plus(self, other: Stats) -> Stats {
        Stats {
            waiting: self.waiting + other.waiting,
            queued: self.queued + other.queued,
            running: self.running + other.running,
            succeeded: self.succeeded + other.succeeded,
            failed: self.failed + other.failed,
            panicked: self.panicked + other.panicked,
            timed_out: self.timed_out + other.timed_out,
            aborted: self.aborted + other.aborted,
            cancelled: self.cancelled + other.cancelled,
        }
    }
}
