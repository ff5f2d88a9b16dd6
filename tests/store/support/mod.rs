//! What the tests share.

#[cfg(feature = "postgres")]
mod delay;
mod flaky;
#[cfg(feature = "postgres")]
mod relay;
mod site;
mod timeline;

use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tickwheel::jiff::Timestamp;
use tickwheel::store::{RunRecord, Store, StoredJob, StoredStatus, Worker, WorkerBuilder};
use tickwheel::{Run, Schedule, Scheduler, State, WallClock};
use tokio::sync::Semaphore;

pub use flaky::{Fault, Flaky};
#[cfg(feature = "postgres")]
#[allow(unused_imports)]
pub use relay::{Relay, SlowLink};
pub use site::Site;
pub use timeline::Timeline;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// A lease that a loaded machine can keep, and that a test can wait out.
pub const LEASE: Duration = Duration::from_secs(2);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The present, in the precision that is stored.
pub fn now() -> Timestamp {
    Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap()
}

/// A job for the handler `work`.
pub fn job(name: &str, schedule: impl Into<Schedule>) -> StoredJob {
    StoredJob::new(name, "work", schedule)
}

/// A one-shot that is due.
pub fn due(name: &str) -> StoredJob {
    job(name, Schedule::once(now()))
}

#[track_caller]
pub fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let (caller, give_up) = (std::panic::Location::caller(), Instant::now() + ms(60_000));
    async move {
        while !condition().await {
            assert!(Instant::now() < give_up, "waited in vain at {caller}");
            tokio::time::sleep(ms(15)).await;
        }
    }
}

/// Runs `test` on paused time, with a store whose clock starts with the year 2040.
pub async fn paused(site: Site, test: impl AsyncFnOnce(Store, WallClock) + Send + 'static) {
    let run = move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let clock = WallClock::starting_at("2040-01-01T00:00Z".parse::<Timestamp>().unwrap());
            let store = Store::builder().wall_clock(clock.clone()).open(&site.url);
            test(store.await.unwrap(), clock).await;
        });
    };
    tokio::task::spawn_blocking(run).await.unwrap();
}

/// Keeps paused time still until `queries` has ended.
pub async fn frozen<T>(queries: impl Future<Output = T>) -> T {
    let (_release, released) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || released.recv());
    queries.await
}

/// `full` if `TICKWHEEL_FULL_SIZE` is set, which takes minutes, and otherwise `usual`.
pub fn size(usual: usize, full: usize) -> usize {
    std::env::var_os("TICKWHEEL_FULL_SIZE").map_or(usual, |_| full)
}

pub async fn status(store: &Store, name: &str) -> StoredStatus {
    store.get(name).await.unwrap().expect("the job exists")
}

/// Waits for the job to finish, and returns its history from the start.
pub async fn finished(store: &Store, name: &str) -> Vec<RunRecord> {
    until(async || status(store, name).await.state == State::Finished).await;
    let mut history = store.runs(name, usize::MAX).await.unwrap();
    history.reverse();
    history
}

/// Sees a new job through, which shows that a worker has had its chance at all earlier ones.
pub async fn let_workers_look(store: &Store) {
    store.upsert(due("marker")).await.unwrap();
    finished(store, "marker").await;
    store.remove("marker").await.unwrap();
}

/// A handler `work` that notes its runs. Those whose argument is `true` wait at a gate.
#[derive(Clone)]
pub struct Probe {
    runs: Arc<Mutex<Vec<Run>>>,
    gate: Arc<Semaphore>,
}

impl Probe {
    pub fn new() -> Probe {
        Probe {
            runs: Arc::default(),
            gate: Arc::new(Semaphore::new(0)),
        }
    }

    pub fn on(&self, store: &Store, scheduler: &Scheduler) -> WorkerBuilder {
        let probe = self.clone();
        store
            .worker(scheduler)
            .handler("work", move |waits: Option<bool>, run: Run| {
                let probe = probe.clone();
                async move {
                    probe.runs.lock().unwrap().push(run);
                    if waits == Some(true) {
                        let _closed = probe.gate.acquire().await;
                    }
                    Ok(())
                }
            })
    }

    pub async fn start(&self, store: &Store) -> Worker {
        self.on(store, &Scheduler::new(8)).start().await.unwrap()
    }

    pub fn open_gate(&self) {
        self.gate.close();
    }

    pub fn runs(&self, name: &str) -> Vec<Run> {
        let runs = self.runs.lock().unwrap();
        Vec::from_iter(runs.iter().filter(|run| run.name() == Some(name)).cloned())
    }

    /// The names of the jobs that have run, in order.
    pub fn names(&self) -> Vec<String> {
        let runs = self.runs.lock().unwrap();
        Vec::from_iter(runs.iter().map(|run| run.name().unwrap().to_owned()))
    }

    pub fn total(&self) -> usize {
        self.runs.lock().unwrap().len()
    }

    pub async fn first_run(&self, name: &str) -> Run {
        until(async || !self.runs(name).is_empty()).await;
        self.runs(name).remove(0)
    }
}

/// What every test has logged, at the level of a warning or above, since the first call.
pub fn logs() -> String {
    static LOGS: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    static INSTALLED: OnceLock<()> = OnceLock::new();
    struct Sink;
    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            LOGS.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    INSTALLED.get_or_init(|| subscriber.with_writer(|| Sink).init());
    String::from_utf8_lossy(&LOGS.lock().unwrap()).into_owned()
}
