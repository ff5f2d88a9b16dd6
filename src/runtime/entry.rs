//! All that the engine keeps about one task, in 40 bytes.
//!
//! ```text
//!            ◀─reset─
//! Waiting ────due───▶ Queued ──start──▶ Running ─────────────▶ Done | Panicked
//!    └──────stop────────┤                  └─abort─▶ Aborting ─▶ Cancelled | ShutDown
//!                       └─▶ Dropping ──────────────────────────▶ Cancelled | ShutDown
//! ```
//!
//! Every transition happens under the shard's lock. From `Running` or `Dropping` on, the task
//! itself is with one thread outside the lock, and only that thread moves the entry to its end.
//! A destructor can panic, so any end can turn out to be `Panicked`.

use std::sync::Arc;
use std::task::Waker;

use super::BoxedTask;
use super::signal::Signal;
use crate::time::Clock;
use crate::unwind::Panic;
use crate::wheel::{Key, Link};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Waiting(Clock),
    Queued,
    Running,
    Aborting,
    AbortingForShutdown,
    Dropping,
    Done,
    Panicked,
    Cancelled,
    ShutDown,
}

impl Stage {
    pub(super) fn has_ended(self) -> bool {
        use Stage::{Cancelled, Done, Panicked, ShutDown};
        matches!(self, Done | Panicked | Cancelled | ShutDown)
    }
}

/// Who cares how a task ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// A `JobHandle`, which removes the entry when it has the result or is dropped.
    Handle,
    Nobody,
    /// A recurring job, which is told through `Task::end`.
    Schedule,
}

pub(super) struct Entry {
    pub(super) link: Link,
    pub(super) stage: Stage,
    pub(super) owner: Owner,
    payload: Payload,
}

/// Most entries never hold more than the task, so the rest is allocated on demand.
enum Payload {
    Task(BoxedTask),
    Other(Option<Box<Extra>>),
}

#[derive(Default)]
pub(super) struct Extra {
    task: Option<BoxedTask>,
    pub(super) joiner: Option<Waker>,
    /// Set once the task has returned `Pending`.
    pub(super) runner: Option<Arc<Signal>>,
    pub(super) panic: Option<Panic>,
}

impl Entry {
    #[inline]
    pub(super) fn new(key: Key, owner: Owner, task: Option<BoxedTask>) -> Entry {
        Entry {
            link: Link::new(key),
            stage: Stage::Queued,
            owner,
            payload: task.map_or(Payload::Other(None), Payload::Task),
        }
    }

    #[inline]
    pub(super) fn take_task(&mut self) -> Option<BoxedTask> {
        if let Payload::Other(extra) = &mut self.payload {
            return extra.as_mut()?.task.take();
        }
        match std::mem::replace(&mut self.payload, Payload::Other(None)) {
            Payload::Task(task) => Some(task),
            Payload::Other(_) => None,
        }
    }

    #[inline]
    pub(super) fn warm_task(&self) -> bool {
        matches!(&self.payload, Payload::Task(task) if task.warm())
    }

    #[inline]
    pub(super) fn put_task(&mut self, task: BoxedTask) {
        match self.extra() {
            Some(extra) => extra.task = Some(task),
            None => self.payload = Payload::Task(task),
        }
    }

    #[inline]
    pub(super) fn extra(&mut self) -> Option<&mut Extra> {
        match &mut self.payload {
            Payload::Task(_) => None,
            Payload::Other(extra) => extra.as_deref_mut(),
        }
    }

    pub(super) fn make_extra(&mut self) -> &mut Extra {
        if self.extra().is_none() {
            let task = self.take_task();
            self.payload = Payload::Other(Some(Box::new(Extra {
                task,
                ..Extra::default()
            })));
        }
        self.extra().expect("just made")
    }
}

impl AsMut<Link> for Entry {
    #[inline]
    fn as_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Entry>() == 40);
