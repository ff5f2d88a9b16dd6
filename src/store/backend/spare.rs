//! Keeping the connections that were used last out of their pool.

use std::time::{Duration, Instant};

use sqlx::Database;
use sqlx::pool::PoolConnection;

use crate::sync::Mutex;

/// A place for a few connections between calls.
///
/// sqlx pings each connection that comes back to a pool, and hands its connections out in turn. A
/// caller that makes one call after another is much quicker on one connection with no pings.
///
/// Those who wait at the pool never get a connection that is kept here. So the pool must have room
/// for more than these, or for all who may use it at once.
pub(super) struct Spare<DB: Database> {
    capacity: usize,
    idle: Mutex<Vec<(PoolConnection<DB>, Instant)>>,
}

impl<DB: Database> Spare<DB> {
    pub(super) fn new(capacity: usize) -> Spare<DB> {
        let idle = Mutex::new(Vec::new());
        Spare { capacity, idle }
    }

    /// The connection that was used last, and how long it has been idle.
    pub(super) fn take(&self) -> Option<(PoolConnection<DB>, Duration)> {
        let (connection, since) = self.idle.lock().pop()?;
        Some((connection, since.elapsed()))
    }

    /// Returns the connection that has been idle longest, if there is no room for it any more.
    pub(super) fn put(&self, connection: PoolConnection<DB>) -> Option<PoolConnection<DB>> {
        let mut idle = self.idle.lock();
        idle.push((connection, Instant::now()));
        (idle.len() > self.capacity).then(|| idle.remove(0).0)
    }

    /// Closes the connections at once, without waiting for the server.
    pub(super) fn close(&self) {
        while let Some((connection, _)) = self.take() {
            drop(connection.detach());
        }
    }
}

impl<DB: Database> Drop for Spare<DB> {
    /// Going back to the pool needs a runtime, and a store may outlive its own.
    fn drop(&mut self) {
        self.close();
    }
}
