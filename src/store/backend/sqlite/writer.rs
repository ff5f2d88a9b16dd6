//! The turns of this process's writers, and the pauses that let other processes write.
//!
//! A process that waits for SQLite's lock only tries now and then. It may never find the lock free
//! while another writes without a pause, as a worker with a backlog does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::store::backend::time_limit::sleep_in_real_time;

/// How long writes may go on without a pause. Twice this is well within `BUSY_TIMEOUT`.
const WINDOW: Duration = Duration::from_secs(3);

/// A little more than SQLite's longest sleep between two tries.
const PAUSE: Duration = Duration::from_millis(110);

#[derive(Clone)]
pub(super) struct Writer(Arc<Mutex<Usage>>);

/// The right to write, until it is dropped.
pub(super) struct Turn {
    usage: OwnedMutexGuard<Usage>,
    began: Instant,
}

/// How much of the real time since `since` has gone to writes.
struct Usage {
    since: Instant,
    writing: Duration,
}

impl Writer {
    pub(super) fn new() -> Writer {
        Writer(Arc::new(Mutex::new(Usage::starting(Instant::now()))))
    }

    pub(super) async fn turn(&self) -> Turn {
        let mut usage = Arc::clone(&self.0).lock_owned().await;
        if usage.owes_pause(Instant::now()) {
            sleep_in_real_time(PAUSE).await;
        }
        let began = Instant::now();
        Turn { usage, began }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.usage.writing += self.began.elapsed();
    }
}

impl Usage {
    fn starting(now: Instant) -> Usage {
        Usage {
            since: now,
            writing: Duration::ZERO,
        }
    }

    /// Whether a window has ended in which the lock was seldom free. If it was free a fifth of the
    /// time, one of a waiter's many tries has found it so.
    fn owes_pause(&mut self, now: Instant) -> bool {
        let elapsed = now - self.since;
        elapsed >= WINDOW && std::mem::replace(self, Usage::starting(now)).writing > elapsed * 4 / 5
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_window_that_is_full_of_writes_owes_a_pause() {
        let start = Instant::now();
        let mut usage = Usage::starting(start);
        usage.writing = WINDOW / 2;
        assert!(!usage.owes_pause(start + WINDOW / 2));
        usage.writing = WINDOW;
        assert!(usage.owes_pause(start + WINDOW));
        assert!(!usage.owes_pause(start + WINDOW));
        usage.writing = WINDOW / 2;
        assert!(!usage.owes_pause(start + WINDOW * 2));
    }
}
