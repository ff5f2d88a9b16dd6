//! Which job this thread is running, so that a job that waits for the others is not waited for.

use std::cell::Cell;

use super::{Hub, TaskId};

#[cfg(all(test, tickwheel_loom))]
loom::thread_local!(static CURRENT: Cell<Option<Inside>> = Cell::new(None));

#[cfg(not(all(test, tickwheel_loom)))]
thread_local! {
    static CURRENT: Cell<Option<Inside>> = const { Cell::new(None) };
}

/// A running task of some scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Inside {
    /// The hub's address, which the running task keeps alive.
    hub: usize,
    task: TaskId,
}

struct Restore(Option<Inside>);

impl Inside {
    #[inline]
    pub(super) fn new(hub: &Hub, task: TaskId) -> Inside {
        let hub = std::ptr::from_ref(hub).addr();
        Inside { hub, task }
    }

    pub(crate) fn current() -> Option<Inside> {
        CURRENT.with(Cell::get)
    }

    /// The task of `hub` that the caller is part of.
    pub(super) fn task_of(hub: &Hub) -> Option<TaskId> {
        let current = Inside::current()?;
        (current == Inside::new(hub, current.task)).then_some(current.task)
    }

    #[inline(always)]
    pub(crate) fn scope<R>(inside: Option<Inside>, code: impl FnOnce() -> R) -> R {
        let _restore = Restore(CURRENT.with(|current| current.replace(inside)));
        code()
    }
}

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        CURRENT.with(|current| current.set(self.0));
    }
}
