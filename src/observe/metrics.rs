//! Reports to the recorder of the `metrics` facade. docs/observing.md lists the names.
//!
//! Attempts and skips are recorded where they happen, so no queue can overflow and lose one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use metrics::{Counter, Histogram, Unit, counter, gauge, histogram};

use super::{Outcome, Stats};
use crate::time::{Time, nanos};
use crate::unwind::shield;

/// How often the gauges are set, and how long a thread keeps its handles.
const PERIOD: Duration = Duration::from_secs(1);

const OUTCOMES: [&str; 6] = [
    "succeeded",
    "failed",
    "panicked",
    "timed_out",
    "aborted",
    "snoozed",
];

/// The series of one handler. Jobs in memory have the handler `""`.
struct Series {
    attempts: [Counter; OUTCOMES.len()],
    duration: Histogram,
    lateness: Histogram,
}

impl Series {
    fn register(handler: &str) -> Series {
        let handler = || ("handler", handler.to_owned());
        let attempts = |outcome: &str| {
            counter!(
                "tickwheel_attempts_total",
                &[handler(), ("outcome", outcome.to_owned())]
            )
        };
        Series {
            attempts: OUTCOMES.map(attempts),
            duration: histogram!("tickwheel_attempt_duration_seconds", &[handler()]),
            lateness: histogram!("tickwheel_attempt_lateness_seconds", &[handler()]),
        }
    }
}

/// Looking a series up costs more than a run, so each thread keeps the handles.
///
/// They are looked up again when the recorder changes, so that it may be installed late, and after
/// a `PERIOD`, since an exporter may have dropped a series as idle.
struct Cache {
    recorder: usize,
    filled_at: Time,
    in_memory: Option<Series>,
    stored: HashMap<Box<str>, Series>,
}

impl Cache {
    fn new(recorder: usize, filled_at: Time) -> Cache {
        Cache {
            recorder,
            filled_at,
            in_memory: None,
            stored: HashMap::new(),
        }
    }

    fn series(&mut self, handler: Option<&str>, now: Time) -> &Series {
        let recorder = metrics::with_recorder(|recorder| std::ptr::from_ref(recorder).addr());
        if recorder != self.recorder || (now - self.filled_at).abs() > nanos(PERIOD) {
            if recorder != self.recorder {
                describe();
            }
            *self = Cache::new(recorder, now);
        }
        let Some(handler) = handler else {
            return self.in_memory.get_or_insert_with(|| Series::register(""));
        };
        if !self.stored.contains_key(handler) {
            self.stored
                .insert(handler.into(), Series::register(handler));
        }
        &self.stored[handler]
    }
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::new(Cache::new(0, Time::MIN));
}

/// Records an attempt that has ended at `now`.
pub(crate) fn attempt(
    handler: Option<&str>,
    outcome: &Outcome,
    late: Duration,
    duration: Duration,
    now: Time,
) {
    let outcome = match outcome {
        Outcome::Succeeded => 0,
        Outcome::Failed(_) => 1,
        Outcome::Panicked(_) => 2,
        Outcome::TimedOut => 3,
        Outcome::Aborted => 4,
        Outcome::Snoozed(_) => 5,
    };
    let record = |cache: &RefCell<Cache>| {
        let mut cache = cache.borrow_mut();
        let series = cache.series(handler, now);
        series.attempts[outcome].increment(1);
        series.duration.record(duration);
        series.lateness.record(late);
    };
    // The cache is gone only if a runtime is dropped by the exit of its thread.
    shield(|| _ = CACHE.try_with(record));
}

pub(crate) fn skipped(handler: Option<&str>, slots: u64) {
    let handler = handler.unwrap_or_default().to_owned();
    shield(|| counter!("tickwheel_skipped_slots_total", "handler" => handler).increment(slots));
}

/// What the gauges show: sums over the process.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) jobs: Stats,
    pub(crate) healthy_workers: u32,
    pub(crate) unhealthy_workers: u32,
}

/// Adds a scheduler or a worker to the totals, or returns `None` once that is gone.
type Source = Arc<dyn Fn(&mut Totals) -> Option<()> + Send + Sync>;

/// The thread that sets the gauges runs while this is not empty.
static SOURCES: Mutex<Vec<Source>> = Mutex::new(Vec::new());

fn lock_sources() -> MutexGuard<'static, Vec<Source>> {
    SOURCES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds a [`Source`] to the gauges.
///
/// A thread sets them, since a Tokio timer would keep paused time running, and would stop just
/// when a blocked runtime makes the gauges worth reading.
pub(crate) fn watch(source: impl Fn(&mut Totals) -> Option<()> + Send + Sync + 'static) {
    let mut sources = lock_sources();
    if sources.is_empty() {
        let thread = std::thread::Builder::new().name("tickwheel-gauges".into());
        let publish = || {
            while set_gauges() {
                std::thread::sleep(PERIOD);
            }
        };
        if let Err(error) = thread.spawn(publish) {
            drop(sources);
            return tracing::warn!(%error, "the thread that sets the gauges cannot start");
        }
    }
    sources.push(Arc::new(source));
}

/// Returns whether any source is left.
fn set_gauges() -> bool {
    // Reading may drop the last reference to a scheduler, so it is done with no lock held.
    let mut sources = lock_sources().clone();
    let (read, mut totals) = (sources.len(), Totals::default());
    shield(|| {
        sources.retain(|source| source(&mut totals).is_some());
        describe();
        let jobs = |state, count| gauge!("tickwheel_jobs", "state" => state).set(count as f64);
        jobs("waiting", totals.jobs.waiting);
        jobs("queued", totals.jobs.queued);
        jobs("running", totals.jobs.running);
        gauge!("tickwheel_workers", "health" => "healthy").set(totals.healthy_workers);
        gauge!("tickwheel_workers", "health" => "unhealthy").set(totals.unhealthy_workers);
    });
    let mut all = lock_sources();
    all.splice(..read, sources);
    !all.is_empty()
}

fn describe() {
    use metrics::{describe_counter, describe_gauge, describe_histogram};
    describe_counter!("tickwheel_attempts_total", "Attempts that have ended.");
    describe_counter!(
        "tickwheel_skipped_slots_total",
        "Slots that a policy has dropped."
    );
    describe_histogram!(
        "tickwheel_attempt_duration_seconds",
        Unit::Seconds,
        "From an attempt's start to its end."
    );
    describe_histogram!(
        "tickwheel_attempt_lateness_seconds",
        Unit::Seconds,
        "How long an attempt had been due at its start."
    );
    describe_gauge!("tickwheel_jobs", "Jobs in this process's schedulers.");
    describe_gauge!(
        "tickwheel_workers",
        "This process's workers for stored jobs."
    );
}
