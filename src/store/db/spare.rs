//! Keeping the connection that was used last out of its pool.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::Database;
use sqlx::pool::PoolConnection;

/// A place for one connection between calls.
///
/// sqlx pings each connection that comes back to a pool, and hands its connections out in turn. A
/// caller that makes one call after another is much quicker on one connection with no pings.
///
/// The pool must have room for a second connection, since those who wait there never get this one.
pub(super) struct Spare<DB: Database>(Mutex<Option<(PoolConnection<DB>, Instant)>>);

impl<DB: Database> Spare<DB> {
    pub(super) fn new() -> Spare<DB> {
        Spare(Mutex::new(None))
    }

    /// The connection, and how long it has been idle.
    pub(super) fn take(&self) -> Option<(PoolConnection<DB>, Duration)> {
        let (connection, since) = self.replace(None)?;
        Some((connection, since.elapsed()))
    }

    /// Returns the connection that had the place before.
    pub(super) fn put(&self, connection: PoolConnection<DB>) -> Option<PoolConnection<DB>> {
        Some(self.replace(Some((connection, Instant::now())))?.0)
    }

    fn replace(
        &self,
        new: Option<(PoolConnection<DB>, Instant)>,
    ) -> Option<(PoolConnection<DB>, Instant)> {
        let mut place = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut place, new)
    }
}

impl<DB: Database> Drop for Spare<DB> {
    /// Going back to the pool needs a runtime, and a store may outlive its own.
    fn drop(&mut self) {
        if let Some((connection, _)) = self.take() {
            drop(connection.detach());
        }
    }
}
