//! Running stored jobs.
//!
//! A worker is one Tokio task, the `driver`, that takes `turn`s at the database. Each turn is one
//! transaction, which writes the results, renews the leases and claims what is due. Each claim is
//! one `attempt`, and a one-shot job of the scheduler.

mod attempt;
mod claims;
mod driver;
mod handler;
mod turn;
mod upkeep;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use handler::HandlerError;

use super::db::Database;
use super::job::check_name;
use super::{Store, StoreError, random};
use crate::{Run, Scheduler};
use driver::Driver;
use handler::Handler;

/// The longest that a worker goes without a look at the database.
pub(super) const POLL: Duration = Duration::from_millis(250);

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The shortest and the longest lease.
const LEASES: (Duration, Duration) = (Duration::from_millis(100), DAY);

tokio::task_local! {
    /// The id of the worker whose handler is being polled.
    static INSIDE: i64;
}

/// A worker's handlers and settings, from [`Store::worker`].
#[must_use = "a worker does nothing until `start` is awaited"]
pub struct WorkerBuilder(Setup);

struct Setup {
    id: i64,
    database: Arc<Database>,
    scheduler: Scheduler,
    handlers: BTreeMap<String, Handler>,
    lease: Duration,
    keep_runs: i64,
    keep_finished: Duration,
}

impl WorkerBuilder {
    pub(super) fn new(store: &Store, scheduler: &Scheduler) -> WorkerBuilder {
        WorkerBuilder(Setup {
            id: random(),
            database: Arc::clone(&store.database),
            scheduler: scheduler.clone(),
            handlers: BTreeMap::new(),
            lease: Duration::from_secs(30),
            keep_runs: 1000,
            keep_finished: 30 * DAY,
        })
    }

    /// Runs the jobs that name this handler. The worker claims no others.
    ///
    /// `handler` is given the job's arguments and its [`Run`]. What it returns is kept in the
    /// job's history as JSON, up to 1 MiB. A job whose arguments do not decode as `Args` waits,
    /// and shows a [`problem`](super::StoredStatus::problem).
    ///
    /// # Panics
    ///
    /// If the worker already has a handler of this name.
    #[track_caller]
    pub fn handler<Args, F, Fut, T>(mut self, name: impl Into<String>, handler: F) -> Self
    where
        Args: DeserializeOwned + Send + 'static,
        F: Fn(Args, Run) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, HandlerError>> + Send + 'static,
        T: Serialize,
    {
        let name = name.into();
        assert!(
            !self.0.handlers.contains_key(&name),
            "this worker already has a handler {name:?}; give each its own name"
        );
        self.0.handlers.insert(name, Handler::new(handler));
        self
    }

    /// Sets how long a claim lasts unless it is renewed. The default is 30 seconds, and the value
    /// is held between 100 ms and a day.
    ///
    /// The worker renews its leases while their runs last, so this does not limit a run. It is how
    /// long a crashed worker's runs wait, and about how long an outage or a stall may last before
    /// the runs in progress are stopped.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.lease = lease.clamp(LEASES.0, LEASES.1);
        self
    }

    /// Sets how many attempts stay in the history of each job that this worker runs. The default
    /// is 1,000.
    pub fn keep_runs(mut self, attempts: usize) -> Self {
        self.0.keep_runs = attempts.try_into().unwrap_or(i64::MAX);
        self
    }

    /// Sets how long a finished one-shot of this worker's handlers is kept, with its history. The
    /// default is 30 days, and an upsert starts them anew.
    ///
    /// Once it is gone, the same upsert makes a new job, which runs.
    pub fn keep_finished(mut self, time: Duration) -> Self {
        self.0.keep_finished = time;
        self
    }

    /// Starts the worker, on the scheduler's runtime.
    ///
    /// # Errors
    ///
    /// If a handler's name is empty, holds a NUL or is over 512 bytes long, or if the database
    /// fails. Later failures are logged and retried.
    pub async fn start(self) -> Result<Worker, StoreError> {
        let mut setup = self.0;
        for name in setup.handlers.keys() {
            check_name("handler", name)?;
        }
        setup.database = Arc::new(setup.database.for_worker());
        let upkeep_at = setup.keep_up().await?;
        let (stop, stop_asked) = watch::channel(false);
        let (id, runtime) = (setup.id, setup.scheduler.runtime().clone());
        runtime.spawn(async move { Driver::new(&setup, stop_asked, upkeep_at).run().await });
        Ok(Worker { id, stop })
    }
}

impl fmt::Debug for WorkerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerBuilder")
            .field("handlers", &self.0.handlers.keys())
            .field("lease", &self.0.lease)
            .finish_non_exhaustive()
    }
}

/// Controls a running worker.
///
/// Dropping it detaches the worker, which goes on until its scheduler shuts down. While the
/// scheduler is paused, the worker claims nothing.
#[derive(Debug)]
pub struct Worker {
    id: i64,
    /// The driver has the only receiver, and drops it when it ends.
    stop: watch::Sender<bool>,
}

impl Worker {
    /// Claims nothing more, hands back what has not started, and waits until the runs in progress
    /// have ended and are recorded.
    ///
    /// Those runs keep their leases, and are told through [`Run::stopping`]. To bound the wait,
    /// call [`Scheduler::shutdown_timeout`] first: the runs that it aborts are left for the next
    /// worker. If the database is down, results are given up when their leases end.
    ///
    /// It can be called more than once. In one of the worker's own handlers it begins the shutdown
    /// and returns at once. The shutdown begins at the first poll, and dropping the future ends
    /// only the wait.
    pub async fn shutdown(&self) {
        self.stop.send_replace(true);
        if INSIDE.try_with(|&id| id != self.id).unwrap_or(true) {
            self.stop.closed().await;
        }
    }
}
