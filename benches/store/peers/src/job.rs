//! The job that every contender runs.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// In a mixed backlog, one job in this many fails its first attempt.
pub const FAILS_ONE_IN: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
pub struct Args {
    pub customer: usize,
    /// Only the jobs of a mixed backlog have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Args {
    pub fn small(customer: usize) -> Args {
        Args {
            customer,
            note: None,
        }
    }
}

/// A job of a mixed backlog.
pub struct Mixed {
    /// A number that has nothing to do with the order of writing or of running.
    pub id: u64,
    pub due: SystemTime,
    pub args: Args,
}

impl Mixed {
    /// It has 100 to 500 bytes of arguments, and came due at some time in the last day.
    pub fn new(customer: usize) -> Mixed {
        let mut rng = fastrand::Rng::with_seed(customer as u64);
        let note = (0..rng.usize(70..470))
            .map(|_| rng.alphanumeric())
            .collect();
        Mixed {
            id: rng.u64(..),
            due: SystemTime::now() - Duration::from_millis(rng.u64(1000..86_400_000)),
            args: Args {
                customer,
                note: Some(note),
            },
        }
    }
}

/// How long each job sleeps, if it does.
pub static SLEEP: OnceLock<Duration> = OnceLock::new();

static RUNS: AtomicUsize = AtomicUsize::new(0);
static TARGET: AtomicUsize = AtomicUsize::new(usize::MAX);
static REACHED: Notify = Notify::const_new();
static FAILED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// How many first attempts there have been. The contenders wait differently long before a retry,
/// so no measurement waits for a peer's retries.
pub fn runs() -> usize {
    RUNS.load(Ordering::Relaxed)
}

/// Counts from zero again. Call it before the first run.
pub fn runs_reach(count: usize) -> impl Future {
    RUNS.store(0, Ordering::Relaxed);
    TARGET.store(count, Ordering::Relaxed);
    REACHED.notified()
}

pub async fn work(args: Args) -> io::Result<()> {
    let fails = args.note.is_some() && args.customer.is_multiple_of(FAILS_ONE_IN);
    if fails && !FAILED.lock().unwrap().insert(args.customer) {
        return Ok(());
    }
    if let Some(&length) = SLEEP.get() {
        tokio::time::sleep(length).await;
    }
    if RUNS.fetch_add(1, Ordering::Relaxed) + 1 == TARGET.load(Ordering::Relaxed) {
        REACHED.notify_one();
    }
    match fails {
        true => Err(io::Error::other("the provider is busy")),
        false => Ok(()),
    }
}
