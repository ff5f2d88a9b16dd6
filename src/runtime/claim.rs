//! The two ways to hold a one-shot task from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use super::entry::{Entry, Owner, Stage};
use super::shard::{State, dispose};
use super::task::OneShot;
use super::tasks::{Ending, Tasks};
use super::{BoxedTask, JobError, Phase, Reach, Shard, TaskId};
use crate::time::{Deadline, Time};
use crate::unwind::drop_contained;
use crate::wheel::{Id, Key};

/// The claim has cancelled its task and removed the entry in one go, which saves two more turns at
/// the lock.
const CANCELLED: u64 = 1 << 32;

/// The result has been taken.
const TAKEN: u64 = CANCELLED + 1;

/// The sole right to a task's result. It keeps the entry in place, so the id alone is enough.
pub(crate) struct Claim {
    shard: Arc<Shard>,
    /// The id, or why there is none. Relaxed: it is shared only under the shard's lock.
    id: AtomicU64,
}

/// A way to stop a task, which may outlive it.
#[derive(Clone)]
pub(crate) struct Remote {
    shard: Arc<Shard>,
    task: Option<TaskId>,
}

impl Claim {
    /// Schedules a future. `now` is the time if the caller has read it, and else `Time::MIN`.
    #[inline]
    pub(crate) fn submit<F>(shard: &Arc<Shard>, future: F, when: Deadline, now: Time) -> Claim
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        Claim::submit_boxed(shard, Box::pin(OneShot::Pending { future }), when, now)
    }

    fn submit_boxed(shard: &Arc<Shard>, task: BoxedTask, when: Deadline, now: Time) -> Claim {
        let mut task = Some(task);
        let claim = shard.update(|state, notice| {
            let key = Key::new(when.time, shard.hub.sequence.next(&mut state.numbers));
            let id = if state.phase == Phase::Open {
                state.tasks.note_time(now);
                state
                    .tasks
                    .insert(Entry::new(key, Owner::Handle, task.take()), when, notice)
            } else {
                state.tasks.stats.cancelled += 1;
                state.tasks.insert_dropping(key)
            };
            Claim {
                shard: Arc::clone(shard),
                id: AtomicU64::new(id.to_bits()),
            }
        });
        if let (Some(id), Some(_)) = (claim.id(), &task) {
            tracing::debug!("job refused: the scheduler has shut down");
            settle(shard, id, dispose(task, Ending::ShutDown));
        }
        claim
    }

    #[inline]
    fn id(&self) -> Option<Id> {
        Id::from_bits(self.id.load(Ordering::Relaxed))
    }

    /// Returns whether this call kept the task from starting.
    pub(crate) fn stop(&self, reach: Reach) -> bool {
        let remove = |tasks: &mut Tasks, id| {
            let entry = tasks.remove_unstarted(id)?;
            self.id.store(CANCELLED, Ordering::Relaxed);
            Some(entry)
        };
        let Some(mut entry) = stop(&self.shard, reach, |_| self.id(), remove) else {
            return false;
        };
        if let panicked @ Ending::Panicked(_) = dispose(entry.take_task(), Ending::Cancelled) {
            let tasks = &mut self.shard.lock().tasks;
            let id = tasks.insert_dropping(entry.link.key());
            self.id.store(id.to_bits(), Ordering::Relaxed);
            let _nobody_to_wake = tasks.settle(id, panicked);
        }
        if let Some(joiner) = entry.extra().and_then(|extra| extra.joiner.take()) {
            joiner.wake();
        }
        true
    }

    pub(crate) fn reset(&self, when: Deadline) -> bool {
        self.shard.update(|state, notice| {
            let id = self.id().filter(|_| state.phase != Phase::Closed);
            id.is_some_and(|id| state.tasks.reset(id, when, notice))
        })
    }

    pub(crate) fn is_finished(&self) -> bool {
        let tasks = &mut self.shard.lock().tasks;
        self.id().is_none_or(|id| tasks.entry(id).stage.has_ended())
    }

    pub(crate) fn remote(&self) -> Remote {
        let tasks = &mut self.shard.lock().tasks;
        let task = self.id().map(|id| {
            let sequence = tasks.entry(id).link.key().sequence();
            TaskId { sequence, id }
        });
        let shard = Arc::clone(&self.shard);
        Remote { shard, task }
    }

    /// Takes the result, which is the task with its output inside.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<BoxedTask, JobError>> {
        let Some(id) = self.id() else {
            let was = std::mem::replace(self.id.get_mut(), TAKEN);
            assert!(was == CANCELLED, "`JobHandle` polled after completion");
            return Poll::Ready(Err(JobError::CANCELLED));
        };
        let mut state = self.shard.lock();
        let entry = state.tasks.entry(id);
        if !entry.stage.has_ended() {
            let joiner = &mut entry.make_extra().joiner;
            if joiner.as_ref().is_none_or(|old| !old.will_wake(waker)) {
                let _old = joiner.replace(waker.clone());
                drop(state);
            }
            return Poll::Pending;
        }
        let mut entry = state.tasks.table.timers.remove(id);
        drop(state);
        *self.id.get_mut() = TAKEN;
        let panic = entry.extra().and_then(|extra| extra.panic.take());
        Poll::Ready(match (entry.take_task(), panic) {
            (Some(task), _) => Ok(task),
            (None, Some(panic)) => Err(JobError::panic(panic)),
            (None, None) if entry.stage == Stage::ShutDown => Err(JobError::SHUTDOWN),
            (None, None) => Err(JobError::CANCELLED),
        })
    }

    fn release(&self, id: Id) {
        let mut state = self.shard.lock();
        let entry = state.tasks.entry(id);
        if entry.stage.has_ended() {
            let entry = state.tasks.table.timers.remove(id);
            drop(state);
            drop_contained(entry);
        } else {
            entry.owner = Owner::Nobody;
            let _joiner = entry.extra().and_then(|extra| extra.joiner.take());
            drop(state);
        }
    }
}

impl Drop for Claim {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id() {
            self.release(id);
        }
    }
}

impl Remote {
    /// Returns whether this call kept the task from starting.
    pub(crate) fn stop(&self, reach: Reach) -> bool {
        let find = |tasks: &Tasks| Some(self.task.filter(|&task| tasks.get(task).is_some())?.id);
        let withdraw = |tasks: &mut Tasks, id| Some((id, tasks.withdraw(id)?));
        let withdrawn = stop(&self.shard, reach, find, withdraw);
        let settle = |(id, task)| settle(&self.shard, id, dispose(Some(task), Ending::Cancelled));
        withdrawn.map(settle).is_some()
    }

    pub(crate) fn is_finished(&self) -> bool {
        let state = self.shard.lock();
        let entry = self.task.and_then(|task| state.tasks.get(task));
        entry.is_none_or(|entry| entry.stage.has_ended())
    }
}

/// Takes the task if it has not started, and else aborts it if `reach` says so.
#[inline]
fn stop<T>(
    shard: &Shard,
    reach: Reach,
    find: impl FnOnce(&Tasks) -> Option<Id>,
    take: impl FnOnce(&mut Tasks, Id) -> Option<T>,
) -> Option<T> {
    let mut runner = None;
    let taken = shard.update(|State { tasks, .. }, _| {
        let id = find(tasks)?;
        let taken = take(tasks, id);
        if taken.is_none() && reach == Reach::Abort {
            runner = tasks.interrupt(id, Stage::Aborting);
        }
        taken
    });
    runner.inspect(|runner| runner.wake());
    taken
}

fn settle(shard: &Shard, id: Id, ending: Ending) {
    let aftermath = shard.lock().tasks.settle(id, ending);
    aftermath.carry_out();
}
