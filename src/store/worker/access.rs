//! How each of a worker's duties uses the database, and goes on after the database has failed it.

use std::time::Duration;

use super::Context;
use crate::store::StoreError;
use crate::store::backend::{Answer, Begin, DEFAULT_LIMIT, Database, Session, Value};
use crate::store::error::Result;

/// The least and the most wait after a failure.
const WAIT: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(2));

/// The least time that the database gets for one answer.
const MIN_TIME_LIMIT: Duration = Duration::from_millis(500);

/// The things that a worker does at the database. Each can fail while the others succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Duty {
    Renew,
    Watch,
    Claim,
    Complete,
    Rescue,
    Upkeep,
}

/// One duty's way to the database. It counts the duty's failures in a row, and reports them in the
/// worker's health.
pub(super) struct Access<'a> {
    context: &'a Context,
    duty: Duty,
    failures: u32,
}

impl<'a> Access<'a> {
    pub(super) fn new(context: &'a Context, duty: Duty) -> Self {
        Access {
            context,
            duty,
            failures: 0,
        }
    }

    pub(super) async fn begin(&self, begin: Begin) -> Result<Session<'a>> {
        self.database().begin(self.limited(begin)).await
    }

    /// Runs one statement in a session of its own.
    pub(super) async fn run(
        &self,
        begin: Begin,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<Answer> {
        self.database().run(self.limited(begin), sql, values).await
    }

    /// Each of the three loops has a connection. The chores share that of the complete loop.
    fn database(&self) -> &'a Database {
        let [heartbeat, claim, complete] = &self.context.connections;
        match self.duty {
            Duty::Renew | Duty::Watch => heartbeat,
            Duty::Claim => claim,
            Duty::Complete | Duty::Rescue | Duty::Upkeep => complete,
        }
    }

    /// Gives a session its time limit. That is short enough to notice a silent connection and go on
    /// with another well within the lease. It grows if the database proves to be merely slow.
    fn limited(&self, begin: Begin) -> Begin {
        let first = match self.duty {
            // Pruning may have to delete a great deal of history.
            Duty::Upkeep => DEFAULT_LIMIT,
            _ => MIN_TIME_LIMIT.max(self.context.setup.lease / 8),
        };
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
        let (context, duty) = (self.context, self.duty);
        let longest = WAIT.1.min(context.setup.lease / 8);
        let wait = longest.min(WAIT.0 * (1 << self.failures.min(10)));
        self.failures = self.failures.saturating_add(1);
        tracing::warn!(%error, ?duty, retry_in = ?wait, "the job store failed");
        context.monitor.on_failure(duty, error.to_string());
        wait
    }
}
