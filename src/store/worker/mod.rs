//! Running stored jobs.
//!
//! A worker is three loops, each with a connection of its own, so that none can hold up another:
//!
//! * `heartbeat` renews the worker's `lease`, and watches for edits to the jobs that it holds.
//! * `claim` takes due jobs from the queue, and gives each to the scheduler as an `attempt`.
//! * `complete` writes how the attempts have ended.
//!
//! They meet in `claims`, the jobs that the worker holds. Two chores run beside them: `rescue`
//! frees the jobs of workers that have died, and `upkeep` prunes. `task` starts and stops them all.

mod access;
mod attempt;
mod claim;
mod claims;
mod complete;
#[cfg(feature = "metrics")]
mod gauges;
mod handler;
mod health;
mod heartbeat;
mod hook;
mod lease;
mod rescue;
mod task;
mod upkeep;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot, watch};

pub use handler::HandlerError;
pub use health::Health;
pub use hook::{Attempt, Returned};

use super::backend::Database;
use super::job::check_name;
use super::{Store, StoreError, random};
use crate::{Run, Scheduler};
use claims::Claims;
use handler::Handler;
use health::Monitor;
use hook::Hook;
use lease::{Leases, Moment};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The shortest and the longest lease.
const LEASES: (Duration, Duration) = (Duration::from_millis(100), DAY);

/// The most jobs that one statement claims or completes, and about the most bytes.
const MAX_BATCH: usize = 2048;
const MAX_BATCH_AND_BYTES: (usize, usize) = (MAX_BATCH, 8 << 20);

tokio::task_local! {
    /// The id of the worker whose handler is being polled.
    static INSIDE: i64;
}

/// A worker's handlers and settings, from [`Store::worker`].
#[must_use = "a worker does nothing until `start` is awaited"]
pub struct WorkerBuilder(Setup);

/// What the builder has been told.
struct Setup {
    store: Store,
    scheduler: Scheduler,
    handlers: BTreeMap<String, Handler>,
    hooks: Vec<Hook>,
    lease: Duration,
    keep_runs: i64,
    keep_finished: Duration,
}

/// What the loops of a running worker, and its attempts, share.
struct Context {
    /// Tells this worker from others in the process. The database knows it by its lease.
    id: i64,
    setup: Setup,
    /// The database once for each loop. [`access::Access`] picks from these.
    connections: [Database; 3],
    leases: Leases,
    claims: Claims,
    /// Has the upkeep run at once.
    upkeep_now: Notify,
    /// Whether [`Worker::shutdown`] has been called.
    stop: watch::Sender<bool>,
    monitor: Arc<Monitor>,
}

impl Context {
    fn is_stopping(&self) -> bool {
        *self.stop.borrow() || !self.setup.scheduler.is_open()
    }

    /// Whether the worker can be sure, at this moment, that nobody else has its jobs.
    fn has_good_lease(&self) -> bool {
        self.leases.current().is_good(Moment::now(self.database()))
    }

    fn heartbeat_database(&self) -> &Database {
        let [heartbeat, ..] = &self.connections;
        heartbeat
    }

    /// The store, for its clock and its wake-ups.
    fn database(&self) -> &Database {
        &self.setup.store.database
    }
}

impl WorkerBuilder {
    pub(super) fn new(store: &Store, scheduler: &Scheduler) -> WorkerBuilder {
        WorkerBuilder(Setup {
            store: store.clone(),
            scheduler: scheduler.clone(),
            handlers: BTreeMap::new(),
            hooks: Vec::new(),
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

    /// Sets how long the worker keeps its jobs without renewing its lease on them. The default is
    /// 30 seconds, and the value is held between 100 ms and a day.
    ///
    /// The worker renews its lease for as long as it runs, so this does not limit a run. It is how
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
    /// If a handler's name is empty, holds a NUL or is over 512 bytes long, if the database fails,
    /// or if the scheduler's runtime lacks the I/O driver that PostgreSQL needs. Later failures are
    /// logged and retried, and show in [`Worker::health`].
    pub async fn start(self) -> Result<Worker, StoreError> {
        let setup = self.0;
        for name in setup.handlers.keys() {
            check_name("handler", name)?;
        }

        let context = Context {
            id: random(),
            connections: setup.store.database.for_worker(),
            setup,
            leases: Leases::new(),
            claims: Claims::default(),
            upkeep_now: Notify::new(),
            stop: watch::Sender::new(false),
            monitor: Arc::new(Monitor::new()),
        };
        let (has_ended, ended) = watch::channel(());
        let worker = Worker {
            id: context.id,
            database: Arc::clone(&context.setup.store.database),
            stop: context.stop.clone(),
            ended,
            monitor: Arc::clone(&context.monitor),
        };
        let (has_started, started) = oneshot::channel();
        task::spawn(context, has_started, has_ended);
        // Otherwise the task has ended first, and has left its reason.
        let Ok(result) = started.await else {
            let _ = worker.ended.clone().changed().await;
            let why = worker.health().error.unwrap_or_default();
            let why = format!("the worker cannot start: {why}");
            return Err(StoreError::invalid(why));
        };
        result.map(|()| worker)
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
pub struct Worker {
    id: i64,
    database: Arc<Database>,
    stop: watch::Sender<bool>,
    /// Nothing is ever sent. The task drops the sender when it ends.
    ended: watch::Receiver<()>,
    monitor: Arc<Monitor>,
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("health", &self.health())
            .finish_non_exhaustive()
    }
}

impl Worker {
    /// Says whether the worker runs and reaches its database. It makes no call of its own.
    ///
    /// ```
    /// # fn check(worker: &tickwheel::store::Worker) -> Result<(), String> {
    /// let health = worker.health();
    /// if !health.is_healthy() {
    ///     return Err(health.error.unwrap_or("it has shut down".to_owned()));
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn health(&self) -> Health {
        self.monitor.health(self.database.has_virtual_clock())
    }

    /// Claims nothing more, hands back what has not started, and waits until the runs in progress
    /// have ended and are recorded.
    ///
    /// The worker keeps its lease meanwhile, and those runs are told through [`Run::stopping`]. One
    /// that then returns an error is handed back, and any worker repeats it at once. To bound the
    /// wait, call [`Scheduler::shutdown_timeout`] first: the runs that it aborts are left for the
    /// next worker. If the database is down, results are given up when the lease ends.
    ///
    /// It can be called more than once. In one of the worker's own handlers it begins the shutdown
    /// and returns at once. The shutdown begins at the first poll, and dropping the future ends
    /// only the wait.
    pub async fn shutdown(&self) {
        self.stop.send_replace(true);
        if INSIDE.try_with(|&id| id != self.id).unwrap_or(true) {
            let _ = self.ended.clone().changed().await;
        }
    }
}
