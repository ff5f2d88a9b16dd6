//! The handle to a job with a schedule.

use std::fmt;
use std::sync::Arc;

use super::AbortOnDrop;
use crate::job::{Job, Status};
use crate::runtime::StopMode;
use crate::schedule::Schedule;

/// Controls a job with a schedule. Clones control the same job, and dropping them all detaches it.
///
/// Once the job has ended or been replaced, or its scheduler is stopping, the calls that would
/// start something do nothing.
#[derive(Clone)]
pub struct ScheduleHandle(pub(crate) Arc<Job>);

impl ScheduleHandle {
    /// Ends the schedule, and drops a run in progress at its next `.await`.
    pub fn abort(&self) {
        self.0.stop(StopMode::Abort);
    }

    /// Ends the schedule. Nothing starts after this returns, not even a retry.
    ///
    /// A run in progress goes on, and is told through [`Run::stopping`](crate::Run::stopping).
    pub fn cancel(&self) {
        self.0.stop(StopMode::Cancel);
    }

    /// Whether the schedule and its last run have ended.
    pub fn is_finished(&self) -> bool {
        self.0.has_ended()
    }

    /// Waits until the job [`is_finished`](ScheduleHandle::is_finished) and its closure has been
    /// dropped. Cancel safe.
    pub async fn finished(&self) {
        self.0.ended().await;
    }

    /// Makes dropping this handle abort the job.
    pub fn abort_on_drop(self) -> AbortOnDrop<ScheduleHandle> {
        AbortOnDrop::new(self, ScheduleHandle::abort)
    }

    /// Starts nothing until [`resume`](ScheduleHandle::resume). A run in progress goes on.
    ///
    /// The job stays paused when it is rescheduled, or replaced by name.
    pub fn pause(&self) {
        self.0.set_paused(true);
    }

    /// Ends a pause. The slots that passed are not replayed, but a one-shot that came due runs now,
    /// and so do retries and runs asked for with [`run_now`](ScheduleHandle::run_now).
    pub fn resume(&self) {
        self.0.set_paused(false);
    }

    /// Asks for one extra run, under the overlap policy and the limit. The slots stay as they are.
    ///
    /// While a run waits for a retry or a snooze, this means [`retry`](ScheduleHandle::retry).
    pub fn run_now(&self) {
        self.0.run_now();
    }

    /// Makes the latest run again, with its slot, number and key.
    ///
    /// One that waits for a retry or a snooze starts now, and one that failed gets fresh attempts.
    /// Returns `false` if there is neither, or if the job has ended.
    pub fn retry(&self) -> bool {
        self.0.retry()
    }

    /// Drops the run in progress at its next `.await`, or ends one that waits for a retry or a
    /// snooze. Returns `false` if there is neither.
    ///
    /// The run counts as failed, and can be [retried](ScheduleHandle::retry). The schedule goes on.
    pub fn abort_run(&self) -> bool {
        self.0.abort_run()
    }

    /// Follows `schedule` from now on. The options and the counts stay, and so does a run in
    /// flight.
    ///
    /// Of the slots that are due already, the latest still runs and the others count as skipped.
    /// A one-shot that is given another time makes no further attempt at its old run.
    pub fn reschedule(&self, schedule: impl Into<Schedule>) {
        self.0.reschedule(schedule.into());
    }

    /// A snapshot of the job.
    pub fn status(&self) -> Status {
        self.0.status()
    }
}

impl fmt::Debug for ScheduleHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Status {
            name,
            schedule,
            state,
            ..
        } = self.status();
        f.debug_struct("ScheduleHandle")
            .field("name", &name)
            .field("schedule", &format_args!("{schedule}"))
            .field("state", &state)
            .finish_non_exhaustive()
    }
}
