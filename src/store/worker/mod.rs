//! Running stored jobs.
//!
//! A worker is one Tokio task, the `driver`. It works in `round`s, each of which is one transaction
//! that can write `results`, renew the `claims`, and `search` for jobs that are due. Each claim
//! becomes one `attempt` on the scheduler.
//!
//! The decisions are pure, and have unit tests. The `planner` says when to make a round and what
//! for, `turns` says whose jobs to claim, and an `allowance` how many a group may have.

mod allowance;
mod attempt;
mod batch_size;
mod bookmarks;
mod claiming;
mod claims;
mod clock;
mod driver;
#[cfg(feature = "metrics")]
mod gauges;
mod handler;
mod health;
mod hook;
mod notices;
mod planner;
mod results;
mod round;
mod search;
mod settle;
mod turns;
mod upkeep;

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};

pub use handler::HandlerError;
pub use health::Health;
pub use hook::{Attempt, Returned};

use super::db::Database;
use super::job::check_name;
use super::{Store, StoreError, random};
use crate::{Run, Scheduler};
use clock::Moment;
use driver::Driver;
use handler::Handler;
use health::Monitor;
use hook::Hook;

/// The longest that a worker goes without a look at the database.
pub(super) const POLL: Duration = Duration::from_millis(250);

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The shortest and the longest lease.
const LEASES: (Duration, Duration) = (Duration::from_millis(100), DAY);

/// How long the database gets for each answer as the worker starts, and as it ends.
const START_LIMIT: Duration = Duration::from_secs(10);
const SIGN_OFF_LIMIT: Duration = Duration::from_secs(2);

tokio::task_local! {
    /// The id of the worker whose handler is being polled.
    static INSIDE: i64;
}

/// A worker's handlers and settings, from [`Store::worker`].
#[must_use = "a worker does nothing until `start` is awaited"]
pub struct WorkerBuilder(Setup);

/// What the driver, its rounds and its attempts share.
struct Setup {
    id: i64,
    database: Arc<Database>,
    scheduler: Scheduler,
    handlers: BTreeMap<String, Handler>,
    hooks: Vec<Hook>,
    /// The application's own connections, so that a slow summary holds up none of the worker's.
    #[cfg(feature = "metrics")]
    store: Store,
    lease: Duration,
    keep_runs: i64,
    keep_finished: Duration,
    /// Whether [`Worker::shutdown`] has been called.
    stop: watch::Sender<bool>,
    /// How many handlers have been called.
    starts: AtomicU64,
    monitor: Arc<Monitor>,
}

impl Setup {
    /// Whether the store's clock follows Tokio's, and a test has paused that.
    fn is_time_paused(&self) -> bool {
        self.database.has_virtual_clock()
    }

    fn is_stopping(&self) -> bool {
        *self.stop.borrow() || !self.scheduler.is_open()
    }

    /// Runs stop a little before the database lets anyone else have their jobs.
    fn good_until(&self, leased: Moment) -> Moment {
        leased + self.lease * 9 / 10
    }

    fn renewal_gap(&self) -> Duration {
        self.lease / 4
    }
}

impl WorkerBuilder {
    pub(super) fn new(store: &Store, scheduler: &Scheduler) -> WorkerBuilder {
        WorkerBuilder(Setup {
            id: random(),
            database: Arc::clone(&store.database),
            scheduler: scheduler.clone(),
            handlers: BTreeMap::new(),
            hooks: Vec::new(),
            #[cfg(feature = "metrics")]
            store: store.clone(),
            lease: Duration::from_secs(30),
            keep_runs: 1000,
            keep_finished: 30 * DAY,
            stop: watch::Sender::new(false),
            starts: AtomicU64::new(0),
            monitor: Arc::new(Monitor::new()),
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
    /// If a handler's name is empty, holds a NUL or is over 512 bytes long, if the database fails,
    /// or if the scheduler's runtime lacks the I/O driver that PostgreSQL needs. Later failures are
    /// logged and retried, and show in [`Worker::health`].
    pub async fn start(self) -> Result<Worker, StoreError> {
        let mut setup = self.0;
        for name in setup.handlers.keys() {
            check_name("handler", name)?;
        }
        let own = Arc::new(setup.database.for_worker());
        let database = std::mem::replace(&mut setup.database, own);
        let (has_ended, ended) = watch::channel(());
        let worker = Worker {
            id: setup.id,
            database,
            stop: setup.stop.clone(),
            ended,
            monitor: Arc::clone(&setup.monitor),
        };
        let end = EndGuard {
            monitor: Arc::clone(&setup.monitor),
            reason: Some("its runtime has shut down".to_owned()),
            _has_ended: has_ended,
        };
        let (has_started, started) = oneshot::channel();
        let runtime = setup.scheduler.runtime().clone();
        runtime.spawn(work(Arc::new(setup), has_started, end));
        // Otherwise the task has ended first, and has left its reason.
        let Ok(result) = started.await else {
            let _ = worker.ended.clone().changed().await;
            let why = worker.health().error.unwrap_or_default();
            return Err(StoreError::invalid(format!(
                "the worker cannot start: {why}"
            )));
        };
        result.map(|()| worker)
    }
}

/// The worker's task.
async fn work(
    setup: Arc<Setup>,
    has_started: oneshot::Sender<Result<(), StoreError>>,
    mut end: EndGuard,
) {
    let work = async {
        let idle_requests = setup.scheduler.idle_requests();
        match Driver::start(Arc::clone(&setup)).await {
            Err(error) => drop(has_started.send(Err(error))),
            Ok(driver) => {
                // If the caller has stopped waiting, nobody could ever shut the worker down.
                if has_started.send(Ok(())).is_ok() {
                    let run = driver.run(idle_requests);
                    #[cfg(feature = "metrics")]
                    let run = gauges::publish_during(&setup, run);
                    run.await;
                }
            }
        }
    };
    let panic = AssertUnwindSafe(work).catch_unwind().await.err();
    end.reason = panic.map(|panic| crate::unwind::message(&panic).to_owned());
    if let Some(panic) = &end.reason {
        tracing::error!(panic, "a stored-job worker has ended in a panic");
    }
}

/// Tells the [`Worker`] of the task's end, however that comes.
struct EndGuard {
    monitor: Arc<Monitor>,
    /// `None` for a shutdown.
    reason: Option<String>,
    _has_ended: watch::Sender<()>,
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        self.monitor.update(|status| {
            (status.is_running, status.claims) = (false, 0);
            status.error = self.reason.take().or(status.error.take());
        });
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
    /// Those runs keep their leases, and are told through [`Run::stopping`]. One that then returns
    /// an error is handed back, and any worker repeats it at once. To bound the wait,
    /// call [`Scheduler::shutdown_timeout`] first: the runs that it aborts are left for the next
    /// worker. If the database is down, results are given up when their leases end.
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
