//! Running a workload on Tokio, and waiting for the work that it set off.

use std::time::Duration;

use harness::{Cpu, LeadTooShort, Params};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::{Instant, sleep};

/// Calls between yields. A real caller awaits now and then, which lets background work keep up.
const CALLS_PER_YIELD: usize = 1024;

/// The process is quiet once it has used under a tenth of a core for this long.
const QUIET_WINDOW: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Flavour {
    MultiThread,
    CurrentThread,
}

impl Flavour {
    /// Leaked: dropping a million waiting tasks would only delay the next run.
    pub fn build(self) -> &'static Runtime {
        let mut builder = match self {
            Self::MultiThread => Builder::new_multi_thread(),
            Self::CurrentThread => Builder::new_current_thread(),
        };
        Box::leak(Box::new(
            builder.enable_all().build().expect("the runtime starts"),
        ))
    }

    /// Runs `workload` as a spawned task, which is where a service makes its calls.
    pub fn run<T: Send + 'static>(self, workload: impl Future<Output = T> + Send + 'static) -> T {
        let runtime = self.build();
        runtime
            .block_on(runtime.spawn(workload))
            .expect("the workload's checks pass")
    }
}

/// Runs `workload` with the usual `fmt` subscriber at the level `INFO`. It has nothing to write.
pub fn with_info_subscriber<T>(workload: impl FnOnce() -> T) -> T {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    workload()
}

/// Yields once in a while, given the number of the call just made.
pub async fn pace(call: usize) {
    if (call + 1).is_multiple_of(CALLS_PER_YIELD) {
        tokio::task::yield_now().await;
    }
}

/// Polls `done`, so that jobs need not signal anyone.
pub async fn until(done: impl Fn() -> bool) {
    while !done() {
        sleep(Duration::from_millis(1)).await;
    }
}

/// Waits for background work to end, so that a contender gains nothing by deferring it.
pub async fn settle() {
    while !is_quiet().await {}
}

async fn is_quiet() -> bool {
    let cpu = Cpu::start();
    sleep(QUIET_WINDOW).await;
    cpu.elapsed() < QUIET_WINDOW / 10 && !others_have_work()
}

/// On a busy machine, a worker may have used no CPU only because it was given none.
fn others_have_work() -> bool {
    let metrics = Handle::current().metrics();
    let awake = (0..metrics.num_workers())
        .filter(|&worker| metrics.worker_park_unpark_count(worker).is_multiple_of(2));
    awake.count() > 1 || metrics.global_queue_depth() > 0
}

/// The time set aside for scheduling before any job falls due.
pub struct Lead {
    began: Instant,
    pub end: Instant,
}

impl Lead {
    pub fn begin(params: Params) -> Self {
        let began = Instant::now();
        Self {
            began,
            end: began + params.lead,
        }
    }

    /// Like [`settle`], but fails if the lead runs out first.
    pub async fn settle(&self) -> Result<(), LeadTooShort> {
        loop {
            let quiet = is_quiet().await;
            if Instant::now() >= self.end {
                return Err(LeadTooShort(self.began.elapsed()));
            }
            if quiet {
                return Ok(());
            }
        }
    }
}
