//! Counts of what a scheduler holds and has done.

use super::Outcome;

/// Counts over the jobs of a [scheduler](crate::Scheduler::stats) or a [group](crate::Group::stats).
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
    /// Asked to be made again later, with a [`Snooze`](crate::Snooze).
    pub snoozed: u64,
    /// Were stopped while they ran.
    pub aborted: u64,
    /// Were stopped before they started.
    pub cancelled: u64,
}

impl Stats {
    /// Counts the end of something that was running. It has no outcome if it found nothing to do.
    pub(crate) fn count_end(&mut self, outcome: Option<&Outcome>) {
        self.running -= 1;
        let Some(outcome) = outcome else { return };
        *match outcome {
            Outcome::Succeeded => &mut self.succeeded,
            Outcome::Failed(_) => &mut self.failed,
            Outcome::Panicked(_) => &mut self.panicked,
            Outcome::TimedOut => &mut self.timed_out,
            Outcome::Aborted => &mut self.aborted,
            Outcome::Snoozed(_) => &mut self.snoozed,
        } += 1;
    }

    /// How many attempts have ended, in any way.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn ended(&self) -> u64 {
        self.succeeded + self.failed + self.panicked + self.timed_out + self.snoozed + self.aborted
    }

    pub(crate) fn plus(self, other: Stats) -> Stats {
        Stats {
            waiting: self.waiting + other.waiting,
            queued: self.queued + other.queued,
            running: self.running + other.running,
            succeeded: self.succeeded + other.succeeded,
            failed: self.failed + other.failed,
            panicked: self.panicked + other.panicked,
            timed_out: self.timed_out + other.timed_out,
            snoozed: self.snoozed + other.snoozed,
            aborted: self.aborted + other.aborted,
            cancelled: self.cancelled + other.cancelled,
        }
    }
}
