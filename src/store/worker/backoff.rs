//! How a loop goes on after the database has failed it.

use std::time::Duration;

use super::Context;
use super::health::Duty;
use crate::store::StoreError;
use crate::store::backend::{Begin, DEFAULT_LIMIT};

/// The least and the most wait after a failure.
const WAIT: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(2));

/// The least time that the database gets for one answer.
const MIN_TIME_LIMIT: Duration = Duration::from_millis(500);

/// Counts one loop's failures in a row, and reports them in the worker's health.
pub(super) struct Backoff<'a> {
    context: &'a Context,
    duty: Duty,
    failures: u32,
}

impl<'a> Backoff<'a> {
    pub(super) fn new(context: &'a Context, duty: Duty) -> Self {
        let failures = 0;
        Backoff {
            context,
            duty,
            failures,
        }
    }

    /// Gives a session its time limit. That is short enough to notice a silent connection and go on
    /// with another well within the lease. It grows if the database proves to be merely slow.
    pub(super) fn limit(&self, begin: Begin) -> Begin {
        let first = MIN_TIME_LIMIT.max(self.context.setup.lease / 8);
        begin.time_limit(DEFAULT_LIMIT.min(first * self.failures.saturating_sub(1).clamp(1, 20)))
    }

    /// How many rows to take on, of the usual `most`. It may have been their number that failed.
    pub(super) fn batch_size(&self, most: usize) -> usize {
        (most >> self.failures.saturating_sub(1).min(16)).max(1)
    }

    pub(super) fn on_success(&mut self) {
        self.failures = 0;
        if self.context.monitor.on_success(self.duty) {
            tracing::info!("the job store is back");
        }
    }

    /// Returns how long to wait, which is short enough for several tries within a lease.
    pub(super) fn on_failure(&mut self, error: &StoreError) -> Duration {
        let longest = WAIT.1.min(self.context.setup.lease / 8);
        let wait = longest.min(WAIT.0 * (1 << self.failures.min(10)));
        self.failures = self.failures.saturating_add(1);
        tracing::warn!(%error, duty = ?self.duty, retry_in = ?wait, "the job store failed");
        self.context
            .monitor
            .on_failure(self.duty, error.to_string());
        wait
    }
}
