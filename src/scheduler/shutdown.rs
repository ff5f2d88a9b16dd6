//! Waiting for a scheduler, and stopping it.

use std::time::Duration;

use super::Scheduler;
use crate::runtime::{Goal, Phase};

/// How long a shutdown that has timed out waits for the jobs that it aborted. An async job is gone
/// at once; this bounds the wait for one that holds its thread.
const GRACE: Duration = Duration::from_millis(250);

/// What one call to stop a [`Scheduler`] did. Of several calls, each counts its own part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShutdownReport {
    /// Jobs that were waiting or queued. A recurring job counts once, unless it was running.
    pub cancelled: usize,
    /// Runs that were still going on at the timeout.
    pub aborted: usize,
}

impl Scheduler {
    /// Waits until nothing is due, queued or running.
    ///
    /// Jobs that wait for a later time or for the end of a pause do not count, and neither does
    /// the job that calls this. The due jobs of its store's workers do. On paused time, call it after `tokio::time::advance` to let the
    /// jobs that came due finish. Cancel safe.
    pub async fn idle(&self) {
        // A source waits for its attempts, and the caller may be one of them.
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        if self.0.engine.shared.current_task().is_none() {
            return self.idle_with_sources().await;
        }
        self.0.engine.wait(Goal::Idle, None).await;
    }

    /// Refuses new jobs, cancels those that have not started, and waits for the running ones.
    ///
    /// A cancelled or refused job's handle gives an error that
    /// [`is_shutdown`](crate::JobError::is_shutdown). Running jobs are told through
    /// [`Run::stopping`](crate::Run::stopping), and are not retried.
    ///
    /// It can be called more than once, concurrently, or from a job, which then does not wait for
    /// itself. The shutdown begins at the first poll, and dropping the future ends only the wait.
    pub async fn shutdown(&self) -> ShutdownReport {
        self.stop(Phase::Closed, Goal::Stopped, None).await
    }

    /// Like [`shutdown`](Scheduler::shutdown), but aborts the jobs that are still running after
    /// `timeout`.
    ///
    /// It returns once they have been dropped. A job that blocks its thread cannot be, and is left
    /// behind after a further 250 ms.
    pub async fn shutdown_timeout(&self, timeout: Duration) -> ShutdownReport {
        self.stop(Phase::Closed, Goal::Stopped, Some(timeout)).await
    }

    /// Refuses new jobs and stops the recurring ones, but lets one-shots run at their time, and
    /// waits for them.
    ///
    /// That includes jobs with [`Schedule::once`](crate::Schedule::once), unless they are paused.
    /// In all else it is like [`shutdown`](Scheduler::shutdown), which can cut a drain short.
    pub async fn drain(&self) -> ShutdownReport {
        self.stop(Phase::Draining, Goal::Drained, None).await
    }

    async fn stop(&self, phase: Phase, goal: Goal, timeout: Option<Duration>) -> ShutdownReport {
        let engine = &self.0.engine;
        let cancelled = engine.wind_down(phase);
        let mut aborted = 0;
        if !engine.wait(goal, timeout).await {
            aborted = engine.abort_running();
            engine.wait(goal, Some(GRACE)).await;
        }
        ShutdownReport { cancelled, aborted }
    }
}
