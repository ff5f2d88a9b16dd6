//! Until when this worker may run its jobs, as far as it knows.
//!
//! A worker has one row in `leases`, which covers all its claims. Others may take those claims over
//! only in three steps, which `rescue` makes:
//!
//! 1. When the lease is about to end, they mark the row as *suspected*.
//! 2. Having read that mark, they set a deadline that is a *grace* period ahead.
//! 3. After the deadline they delete the row, and free its jobs.
//!
//! A renewal clears the mark and the deadline. So the worker has two ways to know that it is safe.
//! After a renewal it is safe for a whole lease. And after any *read* that shows no mark, it is
//! safe for the grace period, however old its last renewal is. The second is what keeps its runs
//! going while another client holds SQLite's write lock for minutes.
//!
//! Once neither holds, its attempts are not polled, since another worker may be running them. They
//! go on if the lease proves to be still there, as after a freeze or a step of the clock. They are
//! dropped if it is gone, or if the database cannot tell.

use std::ops::Add;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::store::backend::Database;
use crate::store::micros::Micros;
use crate::sync::Mutex;

/// A time on both of this process's clocks. The steady one stands still while the machine is
/// suspended, and the wall clock can be set back, so a lease trusts neither alone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub(super) steady: Instant,
    wall: Micros,
}

impl Moment {
    pub(super) fn now(database: &Database) -> Moment {
        Moment {
            steady: Instant::now(),
            wall: database.local_time(),
        }
    }

    /// Whether `deadline` has come by either clock.
    pub(super) fn has_reached(self, deadline: Moment) -> bool {
        self.steady >= deadline.steady || self.wall >= deadline.wall
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, span: Duration) -> Moment {
        Moment {
            steady: self.steady + span,
            wall: self.wall + span,
        }
    }
}

/// One unbroken time in which the worker has held its lease. Each claim belongs to one of these,
/// and once that is lost, no later one brings the claim back.
pub(super) struct Lease {
    /// The key of its row in `leases`.
    pub(super) worker: i64,
    /// `None` once it is lost.
    good_until: watch::Sender<Option<Moment>>,
    renew_now: Arc<Notify>,
}

impl Lease {
    pub(super) fn good_until(&self) -> Option<Moment> {
        *self.good_until.borrow()
    }

    pub(super) fn is_lost(&self) -> bool {
        self.good_until().is_none()
    }

    pub(super) fn is_good(&self, now: Moment) -> bool {
        self.good_until()
            .is_some_and(|until| !now.has_reached(until))
    }

    /// Waits until the lease is known to be good, or is lost. Returns which.
    pub(super) async fn confirm(&self, database: &Database) -> bool {
        let mut changes = self.good_until.subscribe();
        while !self.is_good(Moment::now(database)) {
            self.renew_now.notify_one();
            if self.is_lost() || changes.changed().await.is_err() {
                return false;
            }
        }
        true
    }

    /// Does nothing to a lease that is lost.
    pub(super) fn set_good_until(&self, time: Moment) {
        self.good_until
            .send_modify(|until| *until = until.map(|_| time));
    }
}

/// The worker's present lease.
pub(super) struct Leases {
    current: Mutex<Arc<Lease>>,
    /// Has the heartbeat renew at once.
    pub(super) renew_now: Arc<Notify>,
}

impl Leases {
    /// The worker begins with a lease that is lost, since it has yet to register.
    pub(super) fn new() -> Leases {
        let renew_now = Arc::new(Notify::new());
        let current = Mutex::new(Arc::new(Lease {
            worker: -1,
            good_until: watch::Sender::new(None),
            renew_now: Arc::clone(&renew_now),
        }));
        Leases { current, renew_now }
    }

    pub(super) fn current(&self) -> Arc<Lease> {
        Arc::clone(&self.current.lock())
    }

    /// Replaces a lease that is lost.
    pub(super) fn begin(&self, worker: i64, good_until: Moment) {
        *self.current.lock() = Arc::new(Lease {
            worker,
            good_until: watch::Sender::new(Some(good_until)),
            renew_now: Arc::clone(&self.renew_now),
        });
    }

    /// Returns whether it had not been lost already.
    pub(super) fn lose(&self) -> bool {
        self.current().good_until.send_replace(None).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_ends_by_whichever_clock_gets_there_first() {
        let (lease, steady, wall) = (Duration::from_secs(30), Instant::now(), Micros::new(0));
        let end = Moment { steady, wall } + lease;
        let suspended = Moment {
            steady,
            wall: wall + lease,
        };
        let set_back = Moment {
            steady: steady + lease,
            wall,
        };
        assert!(suspended.has_reached(end) && set_back.has_reached(end));
        assert!(!(Moment { steady, wall } + lease / 2).has_reached(end));
    }
}
