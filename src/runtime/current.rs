//! Which job this thread is running.
//!
//! A job that waits for its scheduler must not be waited for, and one that awaits another job may
//! lend it its permit. Both need to know who is asking.

use std::cell::Cell;
use std::task::Waker;

use crate::sync::const_thread_local;
use crate::wheel::Id;

const_thread_local!(static CURRENT: Cell<Option<CurrentTask>> = Cell::new(None));

/// Names one of the cells in which tasks run. The next task reuses it.
pub(crate) type CellId = Id;

/// Names a task that has started, even after its cell has gone to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskId {
    pub(super) cell: CellId,
    /// How many tasks the scheduler had started before it.
    pub(super) serial: u64,
}

/// A running task of some scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CurrentTask {
    /// The address of the scheduler's `Shared`, which the running task keeps alive.
    pub(super) scheduler: usize,
    pub(super) id: TaskId,
    /// The address of the data of the task's own waker.
    waker: usize,
}

impl CurrentTask {
    #[inline(always)]
    pub(super) fn new(scheduler: usize, id: TaskId, waker: &Waker) -> CurrentTask {
        let waker = waker.data().addr();
        CurrentTask {
            scheduler,
            id,
            waker,
        }
    }

    pub(crate) fn get() -> Option<CurrentTask> {
        CURRENT.with(Cell::get)
    }

    /// Whether `waker` is the task's own, and not that of a combinator or executor inside it.
    pub(super) fn owns(&self, waker: &Waker) -> bool {
        waker.data().addr() == self.waker
    }

    /// Runs `code` as a part of `task`.
    #[inline(always)]
    pub(crate) fn scope<R>(task: Option<CurrentTask>, code: impl FnOnce() -> R) -> R {
        struct Restore(Option<CurrentTask>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.with(|current| current.set(self.0));
            }
        }

        let _restore = Restore(CURRENT.with(|current| current.replace(task)));
        code()
    }
}
