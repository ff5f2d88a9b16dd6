//! A full coop budget for each poll of a job.
//!
//! Tokio gives a task one budget for each time that it is polled. A runner polls many jobs in that
//! time, and one that found the budget spent would see a ready channel as empty.
//!
//! Dropping the guard from `poll_proceed` puts the budget back to what it was before that call. So
//! each thread keeps one guard that was made while the budget was full.

use std::cell::Cell;
use std::task::{Context, Poll};

use tokio::task::coop::{RestoreOnPending, poll_proceed};

thread_local!(static FULL: Cell<Option<RestoreOnPending>> = const { Cell::new(None) });

/// Whether `refill` can be called on this thread with the budget in any state.
pub(super) fn is_saved() -> bool {
    FULL.with(|full| {
        let guard = full.take();
        let is_saved = guard.is_some();
        full.set(guard);
        is_saved
    })
}

/// Makes the budget full but for one unit. Unless it `is_saved`, it must be full already.
#[inline]
pub(super) fn refill(cx: &mut Context<'_>) {
    FULL.with(|full| {
        drop(full.take());
        if let Poll::Ready(guard) = poll_proceed(cx) {
            full.set(Some(guard));
        }
    });
}
