//! Whether a worker can work.

use std::time::Duration;

use tokio::time::Instant;

use super::upkeep::ALIVE;
use crate::sync::Mutex;

/// How a worker is doing, from [`Worker::health`](super::Worker::health). It serializes with the
/// `serde` feature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Health {
    /// Whether it has not yet ended. It still runs while it shuts down.
    pub is_running: bool,
    /// Why it cannot work: the database's latest error, until a transaction succeeds again, or what
    /// ended it other than a shutdown.
    pub error: Option<String>,
    /// How long ago its last transaction succeeded.
    pub since_contact: Duration,
    /// How many jobs it holds: those that run, that are about to, and whose result is being written.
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

/// The driver writes this, and [`Worker`](super::Worker) reads it.
pub(super) struct Monitor(Mutex<Status>);

pub(super) struct Status {
    pub(super) is_running: bool,
    pub(super) error: Option<String>,
    /// Kept apart, since rounds may succeed while the upkeep does not.
    pub(super) upkeep_error: Option<String>,
    pub(super) contact: Instant,
    pub(super) claims: usize,
}

impl Monitor {
    pub(super) fn new() -> Monitor {
        Monitor(Mutex::new(Status {
            is_running: true,
            error: None,
            upkeep_error: None,
            contact: Instant::now(),
            claims: 0,
        }))
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        change(&mut self.0.lock())
    }

    /// On paused time a worker may rest for days.
    pub(super) fn health(&self, is_time_paused: bool) -> Health {
        let status = self.0.lock();
        let since_contact = status.contact.elapsed();
        let is_stalled = status.is_running && since_contact > ALIVE && !is_time_paused;
        let stall = || {
            is_stalled.then(|| {
                "the worker has stalled; are all of the runtime's threads blocked?".to_owned()
            })
        };
        Health {
            is_running: status.is_running,
            error: status
                .error
                .as_ref()
                .or(status.upkeep_error.as_ref())
                .cloned()
                .or_else(stall),
            since_contact,
            claims: status.claims,
        }
    }
}
