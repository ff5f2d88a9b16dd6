//! Whether a worker can work.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::access::Duty;
use crate::sync::Mutex;

/// A worker that has not reached its database for this long, and has met no error, has stalled.
const STALL: Duration = Duration::from_secs(65);

/// After this many claims in a row whose jobs did not start, something is wrong. That is forgotten
/// when a job starts, or when no claim has failed so for `STALL`.
const CLAIMS_IN_VAIN: u32 = 3;

/// How a worker is doing, from [`Worker::health`](super::Worker::health). It serializes with the
/// `serde` feature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Health {
    /// Whether it has not yet ended. It still runs while it shuts down.
    pub is_running: bool,
    /// Why it cannot work: the database's latest error, until that call succeeds again, why the
    /// jobs that it claims do not start, or what ended it other than a shutdown.
    pub error: Option<String>,
    /// How long ago its last transaction succeeded.
    pub since_contact: Duration,
    /// How many jobs it holds: those that run, that are about to, and whose result is being
    /// written.
    pub claims: usize,
}

impl Health {
    /// Whether the worker runs and reaches its database. This suits a readiness check. A worker
    /// recovers from an outage by itself, so for a liveness check use
    /// [`is_running`](Health::is_running).
    pub fn is_healthy(&self) -> bool {
        self.is_running && self.error.is_none()
    }
}

/// The worker's loops write this, and [`Worker`](super::Worker) reads it.
pub(super) struct Monitor(Mutex<Status>);

struct Status {
    is_running: bool,
    /// What has ended the worker, or is ending it, if that is not a shutdown.
    fatal: Option<String>,
    errors: BTreeMap<Duty, String>,
    contact: Instant,
    claims: usize,
    in_vain: Option<InVain>,
}

/// Claims that were handed back because they did not start in time, with no start in between.
struct InVain {
    count: u32,
    last: Instant,
    why: &'static str,
}

impl Monitor {
    pub(super) fn new() -> Monitor {
        Monitor(Mutex::new(Status {
            is_running: true,
            fatal: None,
            errors: BTreeMap::new(),
            contact: Instant::now(),
            claims: 0,
            in_vain: None,
        }))
    }

    /// Returns whether that has cleared the last of the database's errors.
    pub(super) fn on_success(&self, duty: Duty) -> bool {
        let mut status = self.0.lock();
        status.contact = Instant::now();
        status.errors.remove(&duty).is_some() && status.errors.is_empty()
    }

    pub(super) fn on_failure(&self, duty: Duty, error: String) {
        self.0.lock().errors.insert(duty, error);
    }

    /// The worker holds `added` claims more and `removed` fewer.
    pub(super) fn count_claims(&self, added: usize, removed: usize) {
        let mut status = self.0.lock();
        status.claims = (status.claims + added).saturating_sub(removed);
    }

    /// A claim that was made at `claimed` is handed back, since it has not started in time.
    pub(super) fn on_late_claim(&self, claimed: Instant, why: &'static str) {
        let mut status = self.0.lock();
        let earlier = status.in_vain.as_ref();
        // Claims that were made together fail together, and count as one.
        if earlier.is_some_and(|earlier| claimed < earlier.last) {
            return;
        }
        let count = earlier.map_or(1, |it| it.count.saturating_add(1));
        let last = Instant::now();
        status.in_vain = Some(InVain { count, last, why });
        drop(status);
        if count == CLAIMS_IN_VAIN {
            tracing::warn!(why, "a worker keeps claiming stored jobs, and starts none");
        }
    }

    pub(super) fn on_start(&self) {
        self.0.lock().in_vain = None;
    }

    pub(super) fn on_fatal_error(&self, error: String) {
        self.0.lock().fatal = Some(error);
    }

    /// `reason` is `None` for a shutdown.
    pub(super) fn on_end(&self, reason: Option<String>) {
        let mut status = self.0.lock();
        status.fatal = reason.or(status.fatal.take());
        (status.is_running, status.claims, status.in_vain) = (false, 0, None);
        status.errors.clear();
    }

    /// On paused time a worker may rest for days.
    pub(super) fn health(&self, is_time_paused: bool) -> Health {
        let status = self.0.lock();
        let since_contact = status.contact.elapsed();
        let in_vain = status.in_vain.as_ref();
        let in_vain = in_vain.filter(|it| it.count >= CLAIMS_IN_VAIN && it.last.elapsed() < STALL);
        let is_stalled = status.is_running && since_contact > STALL && !is_time_paused;
        let stall = "the worker has stalled; are all of the runtime's threads blocked?";
        let keeps_claiming =
            |it: &InVain| format!("it keeps claiming jobs, and starts none: {}", it.why);
        let failure = status.fatal.as_ref().or(status.errors.values().next());
        let error = (failure.cloned())
            .or_else(|| in_vain.map(keeps_claiming))
            .or_else(|| is_stalled.then(|| stall.to_owned()));
        Health {
            is_running: status.is_running,
            error,
            since_contact,
            claims: status.claims,
        }
    }
}
