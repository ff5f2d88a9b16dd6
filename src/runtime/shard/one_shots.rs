//! A shard's one-shot tasks, from their start or their withdrawal to their end.
//!
//! ```text
//! Waiting, Queued ──start──▶ Running ──▶ Done | Panicked | Cancelled | ShutDown
//!        └───────withdraw──▶ Dropping ─▶ Panicked | Cancelled | ShutDown
//! ```
//!
//! Every transition happens under the shard's lock, so a `cancel` and a start have one winner. From
//! `Running` or `Dropping` on, the future is with one thread outside the lock, and only that
//! thread moves the entry to its end.

use std::task::Waker;

use super::StopMode;
use super::table::{Entry, Flags, Payload, Stage, Table};
use crate::cache::Region;
use crate::observe::Outcome;
use crate::runtime::dispatch::EntryKind;
use crate::runtime::task::{Ending, StopCause};
use crate::runtime::{BoxedTask, Membership, Shared};
use crate::unwind::{Panic, drop_contained, shield};
use crate::wheel::Id;

pub(super) type OneShots = Table<OneShotPayload>;

/// Most entries never hold more than the task, so the rest is allocated on demand.
pub(super) enum OneShotPayload {
    Task(BoxedTask),
    /// `None` if there is nothing at all.
    Extra(Option<Box<Extra>>),
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Entry<OneShotPayload>>() == 40);

#[derive(Default)]
pub(super) struct Extra {
    task: Option<BoxedTask>,
    membership: Option<Membership>,
    /// Whoever awaits the handle.
    pub(super) joiner: Option<Waker>,
    /// A job awaits the handle, and the dispatch knows.
    pub(super) is_awaited: bool,
    pub(super) panic: Option<Panic>,
}

impl OneShotPayload {
    pub(super) const EMPTY: OneShotPayload = OneShotPayload::Extra(None);

    pub(super) fn new(task: BoxedTask, membership: Option<Membership>) -> OneShotPayload {
        let mut payload = OneShotPayload::Task(task);
        if membership.is_some() {
            payload.make_extra().membership = membership;
        }
        payload
    }

    #[inline(always)]
    pub(super) fn take_task(&mut self) -> Option<BoxedTask> {
        if let OneShotPayload::Extra(extra) = self {
            return extra.as_mut()?.task.take();
        }
        match std::mem::replace(self, OneShotPayload::EMPTY) {
            OneShotPayload::Task(task) => Some(task),
            OneShotPayload::Extra(_) => None,
        }
    }

    fn put_task(&mut self, task: BoxedTask) {
        match self.extra() {
            Some(extra) => extra.task = Some(task),
            None => *self = OneShotPayload::Task(task),
        }
    }

    pub(super) fn extra(&mut self) -> Option<&mut Extra> {
        match self {
            OneShotPayload::Task(_) => None,
            OneShotPayload::Extra(extra) => extra.as_deref_mut(),
        }
    }

    pub(super) fn make_extra(&mut self) -> &mut Extra {
        if self.extra().is_none() {
            let task = self.take_task();
            *self = OneShotPayload::Extra(Some(Box::new(Extra {
                task,
                ..Extra::default()
            })));
        }
        self.extra().expect("just made")
    }
}

impl Payload for OneShotPayload {
    const KIND: EntryKind = EntryKind::OneShot;

    fn membership(&self) -> Option<&Membership> {
        match self {
            OneShotPayload::Task(_) => None,
            OneShotPayload::Extra(extra) => extra.as_ref()?.membership.as_ref(),
        }
    }

    #[inline(always)]
    fn region(&self) -> Region {
        match self {
            OneShotPayload::Task(task) => Region::of(&**task),
            OneShotPayload::Extra(extra) => extra.as_deref().map_or(Region::NONE, Region::of),
        }
    }
}

impl Entry<OneShotPayload> {
    /// Nobody awaits the handle any more. Returns the waker, to drop or wake outside the lock.
    #[inline(always)]
    pub(super) fn take_joiner(&mut self, shared: &Shared) -> Option<Waker> {
        let job = self.sequence();
        let extra = self.payload.extra()?;
        if std::mem::take(&mut extra.is_awaited) {
            shared.dispatch(|dispatch| dispatch.end_await(job, None));
        }
        extra.joiner.take()
    }
}

/// What is left to do, outside the lock, after a task has ended.
#[must_use]
pub(super) enum AfterEnd {
    Wake(Option<Waker>),
    /// No handle is left to take it.
    Drop(Ending),
}

impl AfterEnd {
    /// Returns whether a joiner was woken.
    #[inline(always)]
    pub(super) fn run(self) -> bool {
        match self {
            AfterEnd::Wake(joiner) => joiner.map(|joiner| shield(|| joiner.wake())).is_some(),
            AfterEnd::Drop(ending) => {
                drop_contained(ending);
                false
            }
        }
    }
}

impl OneShots {
    /// Adds an entry that only carries an ending to its handle. `settle` must follow.
    pub(super) fn insert_dropping(&mut self, sequence: u64) -> Id {
        let mut entry = Entry::new(sequence, Flags::HAS_HANDLE, OneShotPayload::EMPTY);
        entry.stage = Stage::Dropping;
        self.entries.insert(entry)
    }

    /// Takes the task if it has not started: the caller drops it, and then calls `settle`. If it is
    /// running, aborts it if `mode` says so.
    #[inline(always)]
    pub(super) fn stop(&mut self, id: Id, mode: StopMode, shared: &Shared) -> Option<BoxedTask> {
        let is_withdrawn = self.unschedule(id, shared);
        let entry = &mut self.entries[id];
        if !is_withdrawn {
            if mode == StopMode::Abort && entry.stage == Stage::Running {
                shared.dispatch(|dispatch| dispatch.abort(entry.link.stashed()));
            }
            return None;
        }
        entry.count(&mut self.stats, |stats| stats.cancelled += 1);
        entry.stage = Stage::Dropping;
        entry.payload.take_task()
    }

    /// Ends a task that was started.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        id: Id,
        outcome: &Outcome,
        ending: Ending,
        shared: &Shared,
    ) -> AfterEnd {
        self.entries[id].count(&mut self.stats, |stats| {
            stats.count_end(Some(outcome));
        });
        self.settle(id, ending, shared)
    }

    #[inline(always)]
    pub(super) fn settle(&mut self, id: Id, ending: Ending, shared: &Shared) -> AfterEnd {
        let entry = &mut self.entries[id];
        if !entry.flags.has(Flags::HAS_HANDLE) {
            self.entries.remove(id);
            return AfterEnd::Drop(ending);
        }
        entry.stage = match ending {
            Ending::Done(task) => {
                entry.payload.put_task(task);
                Stage::Done
            }
            Ending::Panicked(panic) => {
                entry.payload.make_extra().panic = Some(panic);
                Stage::Panicked
            }
            Ending::Stopped(StopCause::Cancelled) => Stage::Cancelled,
            Ending::Stopped(StopCause::Shutdown) => Stage::ShutDown,
        };
        if let Some(extra) = entry.payload.extra() {
            // A handle that is kept must not keep the group.
            extra.membership = None;
        }
        AfterEnd::Wake(entry.take_joiner(shared))
    }
}
