//! The two ways to hold a one-shot task from outside.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::entry::{Entry, Owner, Stage};
use super::shard::{State, dispose};
use super::task::OneShot;
use super::tasks::Ending;
use super::unwind::drop_contained;
use super::{BoxedTask, JobError, Phase, Reach, Shard, TaskId};
use crate::time::{Deadline, Time};
use crate::wheel::{Id, Key};

/// The sole right to a task's result. It keeps the entry in place, so the id alone is enough.
pub(crate) struct Claim {
    shard: Arc<Shard>,
    /// `None` once the result has been taken.
    id: Option<Id>,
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
        let key = Key::new(when.time, shard.hub.next_sequence());
        let mut entry = Entry::new(key, Owner::Handle, task);
        let (id, refused) = shard.update(|State { tasks, phase, .. }, notice| {
            if *phase == Phase::Open {
                tasks.note_time(now);
                return (tasks.insert(entry, when, notice), None);
            }
            let task = entry.take_task();
            entry.stage = Stage::Dropping;
            tasks.stats.cancelled += 1;
            (tasks.table.timers.insert(entry), task)
        });
        if refused.is_some() {
            tracing::debug!("job refused: the scheduler has shut down");
            drop_and_settle(shard, id, refused, Ending::ShutDown);
        }
        Claim {
            shard: Arc::clone(shard),
            id: Some(id),
        }
    }

    pub(crate) fn stop(&self, reach: Reach) -> bool {
        stop(&self.shard, reach, |_| self.id)
    }

    pub(crate) fn reset(&self, when: Deadline) -> bool {
        self.id.is_some_and(|id| {
            self.shard.update(|state, notice| {
                state.phase != Phase::Closed && state.tasks.reset(id, when, notice)
            })
        })
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.id
            .is_none_or(|id| self.shard.lock().tasks.entry(id).stage.has_ended())
    }

    pub(crate) fn remote(&self) -> Remote {
        let task = self.id.map(|id| {
            let sequence = self.shard.lock().tasks.entry(id).link.key.sequence();
            TaskId { sequence, id }
        });
        Remote {
            shard: Arc::clone(&self.shard),
            task,
        }
    }

    /// Takes the result, which is the task with its output inside.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<BoxedTask, JobError>> {
        let id = self.id.expect("`JobHandle` polled after completion");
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
        self.id = None;
        let panic = entry.extra().and_then(|extra| extra.panic.take());
        Poll::Ready(match (entry.take_task(), panic) {
            (Some(task), _) => Ok(task),
            (None, Some(panic)) => Err(JobError::panic(panic)),
            (None, None) if entry.stage == Stage::ShutDown => Err(JobError::SHUTDOWN),
            (None, None) => Err(JobError::CANCELLED),
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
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

impl Remote {
    pub(crate) fn stop(&self, reach: Reach) -> bool {
        stop(&self.shard, reach, |state| {
            let task = self.task?;
            state.tasks.get(task).map(|_| task.id)
        })
    }

    pub(crate) fn is_finished(&self) -> bool {
        let state = self.shard.lock();
        let entry = self.task.and_then(|task| state.tasks.get(task));
        entry.is_none_or(|entry| entry.stage.has_ended())
    }
}

/// Returns whether this call kept the task from starting.
#[inline]
fn stop(shard: &Shard, reach: Reach, find: impl FnOnce(&State) -> Option<Id>) -> bool {
    let mut runner = None;
    let withdrawn = shard.update(|state, _| {
        let id = find(state)?;
        let task = state.tasks.withdraw(id);
        if task.is_none() && reach == Reach::Abort {
            runner = state.tasks.interrupt(id, Stage::Aborting);
        }
        Some((id, task?))
    });
    runner.inspect(|runner| runner.wake());
    let Some((id, task)) = withdrawn else {
        return false;
    };
    drop_and_settle(shard, id, Some(task), Ending::Cancelled);
    true
}

#[inline]
fn drop_and_settle(shard: &Shard, id: Id, task: Option<BoxedTask>, ending: Ending) {
    let ending = dispose(task, ending);
    let aftermath = shard.lock().tasks.settle(id, ending);
    aftermath.carry_out();
}
