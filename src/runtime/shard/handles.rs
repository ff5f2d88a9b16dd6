//! The two ways to hold a one-shot task from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use super::one_shots::OneShotPayload;
use super::table::{Entry, Flags, Stage};
use super::{Phase, Shard, StopMode};
use crate::runtime::task::{self, Ending, StopCause};
use crate::runtime::{BoxedTask, JobError, Membership};
use crate::time::{Deadline, Time};
use crate::unwind::drop_contained;
use crate::wheel::{Id, Slab};

/// In place of an id: the handle has cancelled its task and removed the entry under one lock.
const CANCELLED: u64 = 1 << 32;

/// In place of an id: the result has been taken.
const TAKEN: u64 = CANCELLED + 1;

/// The sole right to a task's result. It keeps the entry in place, so the id alone is enough.
pub(crate) struct RawJoinHandle {
    shard: Arc<Shard>,
    /// Relaxed: it is shared only under the shard's lock.
    id: AtomicU64,
}

/// A way to stop a task, which may outlive its entry.
#[derive(Clone)]
pub(crate) struct RawAbortHandle {
    shard: Arc<Shard>,
    /// The id, and the sequence number that shows whether another entry has it now.
    entry: Option<(Id, u64)>,
}

impl RawJoinHandle {
    /// Schedules a future. `now` is the time if the caller has read it, and else `Time::MIN`.
    pub(crate) fn spawn<F>(
        shard: &Arc<Shard>,
        future: F,
        membership: Option<Membership>,
        when: Deadline,
        now: Time,
    ) -> RawJoinHandle
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let task = Box::pin(task::OneShot::Pending { future });
        RawJoinHandle::insert(shard, OneShotPayload::new(task, membership), when, now)
    }

    fn insert(
        shard: &Arc<Shard>,
        payload: OneShotPayload,
        when: Deadline,
        now: Time,
    ) -> RawJoinHandle {
        let mut state = shard.lock();
        let sequence = shard.shared.sequence.next(&mut state.numbers);
        let id = if state.phase == Phase::Open {
            let table = &mut state.one_shots;
            let entry = Entry::new(sequence, Flags::HAS_HANDLE, payload);
            let id = table.entries.insert(entry);
            table.note_time(now);
            table.schedule(id, when, &shard.shared);
            drop(state);
            id
        } else {
            drop(state);
            refuse(shard, sequence, payload)
        };
        RawJoinHandle {
            shard: Arc::clone(shard),
            id: AtomicU64::new(id.to_bits()),
        }
    }

    fn id(&self) -> Option<Id> {
        Id::from_bits(self.id.load(Ordering::Relaxed))
    }

    /// Returns whether this call kept the task from starting.
    pub(crate) fn stop(&self, mode: StopMode) -> bool {
        let (mut state, shared) = (self.shard.lock(), &self.shard.shared);
        let Some(id) = self.id() else { return false };
        let Some(task) = state.one_shots.stop(id, mode, shared) else {
            return false;
        };
        let mut entry = state.one_shots.entries.remove(id);
        self.id.store(CANCELLED, Ordering::Relaxed);
        drop(state);

        let joiner = entry.take_joiner(shared);
        if let ending @ Ending::Panicked(_) = Ending::of_unstarted(Some(task), StopCause::Cancelled)
        {
            let table = &mut self.shard.lock().one_shots;
            let id = table.insert_dropping(entry.sequence());
            self.id.store(id.to_bits(), Ordering::Relaxed);
            let _nobody_to_wake = table.settle(id, ending, shared);
        }
        if let Some(joiner) = joiner {
            joiner.wake();
        }
        true
    }

    pub(crate) fn reset(&self, when: Deadline) -> bool {
        let (mut state, shared) = (self.shard.lock(), &self.shard.shared);
        let id = self.id().filter(|_| state.phase != Phase::Closed);
        let id = id.filter(|&id| state.one_shots.unschedule(id, shared));
        id.map(|id| state.one_shots.schedule(id, when, shared))
            .is_some()
    }

    pub(crate) fn is_finished(&self) -> bool {
        let entries = &self.shard.lock().one_shots.entries;
        self.id().is_none_or(|id| entries[id].stage.has_ended())
    }

    pub(crate) fn abort_handle(&self) -> RawAbortHandle {
        let entries = &self.shard.lock().one_shots.entries;
        RawAbortHandle {
            shard: Arc::clone(&self.shard),
            entry: self.id().map(|id| (id, entries[id].sequence())),
        }
    }

    /// Takes the result, which is the task with its output inside.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<BoxedTask, JobError>> {
        let Some(id) = self.id() else {
            let was = std::mem::replace(self.id.get_mut(), TAKEN);
            assert!(was == CANCELLED, "`JobHandle` polled after completion");
            return Poll::Ready(Err(JobError::CANCELLED));
        };
        let (mut state, shared) = (self.shard.lock(), &self.shard.shared);
        let table = &mut state.one_shots;
        if !table.entries[id].stage.has_ended() {
            let (ticket, entry) = (table.ticket(id), &mut table.entries[id]);
            let joiner = entry
                .payload
                .extra()
                .and_then(|extra| extra.joiner.as_ref());
            let mut old_joiner = None;
            if joiner.is_none_or(|old| !old.will_wake(waker)) {
                old_joiner = entry.take_joiner(shared);
                entry.payload.make_extra().joiner = Some(waker.clone());
            }
            if let Some(waiter) = shared.current_task() {
                entry.payload.make_extra().is_awaited = true;
                let job = entry.sequence();
                shared.dispatch(|dispatch| dispatch.begin_await(job, ticket, waiter, waker));
            }
            drop(state);
            drop(old_joiner);
            return Poll::Pending;
        }
        let Entry {
            stage, mut payload, ..
        } = table.entries.remove(id);
        drop(state);
        *self.id.get_mut() = TAKEN;
        let panic = payload.extra().and_then(|extra| extra.panic.take());
        Poll::Ready(match (payload.take_task(), panic) {
            (Some(task), _) => Ok(task),
            (None, Some(panic)) => Err(JobError::panic(panic)),
            (None, None) if stage == Stage::ShutDown => Err(JobError::SHUTDOWN),
            (None, None) => Err(JobError::CANCELLED),
        })
    }

    fn detach(&self, id: Id) {
        let mut state = self.shard.lock();
        let entry = &mut state.one_shots.entries[id];
        if entry.stage.has_ended() {
            let entry = state.one_shots.entries.remove(id);
            drop(state);
            if !matches!(entry.payload, OneShotPayload::Extra(None)) {
                drop_contained(entry);
            }
        } else {
            entry.flags.remove(Flags::HAS_HANDLE);
            let _joiner = entry.take_joiner(&self.shard.shared);
            drop(state);
        }
    }
}

/// Drops a task that came after a shutdown, and returns the entry that tells its handle.
#[cold]
fn refuse(shard: &Shard, sequence: u64, mut payload: OneShotPayload) -> Id {
    tracing::debug!("job refused: the scheduler has shut down");
    let ending = Ending::of_unstarted(payload.take_task(), StopCause::Shutdown);
    let table = &mut shard.lock().one_shots;
    table.stats.cancelled += 1;
    let id = table.insert_dropping(sequence);
    let _nobody_to_wake = table.settle(id, ending, &shard.shared);
    id
}

impl Drop for RawJoinHandle {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = Id::from_bits(*self.id.get_mut()) {
            self.detach(id);
        }
    }
}

impl RawAbortHandle {
    fn find(&self, entries: &Slab<Entry<OneShotPayload>>) -> Option<Id> {
        let (id, sequence) = self.entry?;
        (entries.get(id)?.sequence() == sequence).then_some(id)
    }

    /// Returns whether this call kept the task from starting.
    pub(crate) fn stop(&self, mode: StopMode) -> bool {
        let (mut state, shared) = (self.shard.lock(), &self.shard.shared);
        let Some(id) = self.find(&state.one_shots.entries) else {
            return false;
        };
        let Some(task) = state.one_shots.stop(id, mode, shared) else {
            return false;
        };
        drop(state);
        let ending = Ending::of_unstarted(Some(task), StopCause::Cancelled);
        let after_end = self.shard.lock().one_shots.settle(id, ending, shared);
        after_end.run();
        true
    }

    pub(crate) fn is_finished(&self) -> bool {
        let entries = &self.shard.lock().one_shots.entries;
        self.find(entries)
            .is_none_or(|id| entries[id].stage.has_ended())
    }
}
