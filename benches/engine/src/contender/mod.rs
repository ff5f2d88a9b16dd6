//! The schedulers under test, behind the few calls that the workloads make.

pub mod cron;
#[cfg(feature = "cron-peers")]
mod cron_peers;
mod queue;
mod tasks;
mod wheel;

use std::time::Duration;

use tokio::time::Instant;

#[cfg(feature = "cron-peers")]
pub use cron_peers::{DelayTimer, TokioCron};
pub use queue::Queue;
pub use tasks::Tasks;
pub use wheel::{PreciseWheel, Wheel};

/// The concurrency limit, unless a case says otherwise.
pub const LIMIT: Option<usize> = Some(4096);

/// A future that a contender can run.
pub trait Work: Future<Output = ()> + Send + 'static {}

impl<F: Future<Output = ()> + Send + 'static> Work for F {}

/// Runs one-shot jobs under a concurrency limit.
pub trait Contender: Send + Sync + 'static {
    /// Dropping a handle leaves its job scheduled.
    type Handle: Send + 'static;

    /// Whether a plain thread has to enter the runtime before it calls.
    const NEEDS_CONTEXT: bool;

    fn new(limit: Option<usize>) -> Self;

    fn spawn(&self, job: impl Work) -> Self::Handle;

    fn spawn_at(&self, when: Instant, job: impl Work) -> Self::Handle;

    fn spawn_after(&self, delay: Duration, job: impl Work) -> Self::Handle {
        self.spawn_at(Instant::now() + delay, job)
    }

    /// Stops a job that is not yet due.
    fn abort(&self, handle: Self::Handle);

    /// Moves a job that is not yet due. A contender that cannot do so replaces it with `remake()`.
    fn reset<F: Work>(&self, handle: &mut Self::Handle, when: Instant, remake: impl FnOnce() -> F);

    /// Waits for a job, and tells whether it ran to its end.
    fn join(handle: Self::Handle) -> impl Future<Output = bool> + Send;

    /// Drops every waiting job, given the handles of all of them.
    fn shutdown(&self, handles: Vec<Self::Handle>) -> impl Future<Output = ()> + Send;
}

/// Also limits groups of jobs, each on its own.
pub trait Grouped: Contender {
    type Group: Send + Sync + 'static;

    fn groups(&self, count: usize, limit: usize) -> Vec<Self::Group>;

    fn spawn_in(&self, group: &Self::Group, when: Instant, job: impl Work);
}

/// Also runs jobs at a fixed rate, without overlap, starting after one period.
pub trait Periodic: Contender {
    type Schedule: Send + 'static;

    fn spawn_every<F: Work>(
        &self,
        period: Duration,
        job: impl FnMut() -> F + Send + 'static,
    ) -> Self::Schedule;
}
