//! The job that every contender runs.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

#[derive(Clone, Serialize, Deserialize)]
pub struct Args {
    pub customer: usize,
}

/// How long each job sleeps, if it does.
pub static SLEEP: OnceLock<Duration> = OnceLock::new();

static RUNS: AtomicUsize = AtomicUsize::new(0);
static TARGET: AtomicUsize = AtomicUsize::new(usize::MAX);
static REACHED: Notify = Notify::const_new();

pub fn runs() -> usize {
    RUNS.load(Ordering::Relaxed)
}

/// Call it before the first run.
pub fn runs_reach(count: usize) -> impl Future {
    TARGET.store(count, Ordering::Relaxed);
    REACHED.notified()
}

pub async fn work(args: Args) {
    std::hint::black_box(args.customer);
    if let Some(&length) = SLEEP.get() {
        tokio::time::sleep(length).await;
    }
    if RUNS.fetch_add(1, Ordering::Relaxed) + 1 == TARGET.load(Ordering::Relaxed) {
        REACHED.notify_one();
    }
}
