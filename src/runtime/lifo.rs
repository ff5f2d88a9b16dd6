//! Keeps a task that this thread has woken from being stuck behind a job that blocks.
//!
//! Tokio puts the task that was woken last in the worker's LIFO slot, from which most releases let
//! no other worker steal it. If the thread then blocks, that task waits as long. Spawning an empty
//! task pushes it out into the worker's queue, and wakes another worker.

use std::cell::Cell;

use super::{CurrentTask, TokioRuntime};
use crate::sync::{MODEL_CHECKED, const_thread_local};

// `Some` while a runner has this thread, and `true` if a release is owed before its next poll.
const_thread_local!(static OWED: Cell<Option<bool>> = Cell::new(None));

/// Lets other workers steal the task that this thread has just woken.
pub(super) fn release(runtime: &TokioRuntime) {
    if runtime.workers == 1 || MODEL_CHECKED || tokio::task::try_id().is_none() {
        return;
    }
    // A runner that is between two jobs may have nothing left to do. Then it yields at once, and
    // the woken task runs on this thread, which is much cheaper than waking another.
    if OWED.with(Cell::get).is_some() && CurrentTask::get().is_none() {
        return OWED.with(|owed| owed.set(Some(true)));
    }
    runtime.spawn(async {});
}

/// Puts off each `release` that a runner makes between two jobs, until it is dropped.
pub(super) struct Deferral(Option<bool>);

impl Deferral {
    pub(super) fn begin() -> Deferral {
        Deferral(OWED.with(|owed| owed.replace(Some(false))))
    }

    /// Makes the release that was put off, or one that the runner has its own reason for.
    #[inline]
    pub(super) fn settle(&self, runtime: &TokioRuntime, is_wanted: bool) {
        let is_owed = OWED.with(Cell::get) == Some(true);
        if (is_owed || is_wanted) && runtime.workers > 1 && !MODEL_CHECKED {
            OWED.with(|owed| owed.set(Some(false)));
            runtime.spawn(async {});
        }
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        OWED.with(|owed| owed.set(self.0));
    }
}
