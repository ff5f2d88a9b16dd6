//! What a handle can ask of a job.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::Notify;

use super::Job;
use super::context::{RunSource, wait_until};
use super::state::{JobState, Life};
use crate::runtime::{Alarm, CurrentTask, StopMode};
use crate::schedule::{Edit, Schedule};
use crate::time::Now;
use crate::unwind::shield;

/// What telling a job to stop has found.
pub(super) struct Stop {
    pub(super) is_first: bool,
    is_running: bool,
    changed: Option<Arc<Notify>>,
}

impl Stop {
    /// Wakes the runs that wait to be told. Called with no lock held.
    pub(super) fn notify(&self) {
        self.changed
            .iter()
            .for_each(|changed| shield(|| changed.notify_waiters()));
    }
}

impl Job {
    /// This job, and the one that it replaced if a run of that is still in flight. To the user
    /// they are one job.
    pub(super) fn with_predecessor(self: &Arc<Job>) -> impl DoubleEndedIterator<Item = Arc<Job>> {
        let name = self.name.as_ref();
        let predecessor = name.and_then(|name| name.registry.predecessor(&name.text, self));
        std::iter::once(Arc::clone(self)).chain(predecessor)
    }

    pub(crate) fn stop(self: &Arc<Job>, mode: StopMode) {
        for job in self.with_predecessor() {
            job.stop_alone(mode);
        }
    }

    /// Returns whether that kept a run from starting, with none running.
    pub(super) fn stop_alone(self: &Arc<Job>, mode: StopMode) -> bool {
        let stop = self.update_at(None, |state, now| self.begin_stop(state, mode, now));
        stop.notify();
        stop.is_first && !stop.is_running
    }

    pub(super) fn begin_stop(&self, state: &mut JobState, mode: StopMode, now: Now) -> Stop {
        let is_first = state.is_live() && !std::mem::replace(&mut state.stopping, true);
        if is_first && !state.plan.in_flight() {
            self.shard.count_cancelled(self.membership());
        }
        state.plan.stop();
        self.edit_runs(state, Edit::Cancel, now);
        if mode == StopMode::Abort {
            self.edit_runs(state, Edit::Abort, now);
        }
        Stop {
            is_first,
            is_running: !state.running.is_empty(),
            changed: state.listeners(),
        }
    }

    pub(super) fn is_one_shot_to_come(&self) -> bool {
        let state = self.state.lock();
        state.plan.schedule().is_once() && !state.paused
    }

    pub(crate) fn set_paused(self: &Arc<Job>, paused: bool) {
        for job in self.with_predecessor() {
            job.update(|state, _| state.paused = paused);
        }
    }

    pub(crate) fn run_now(self: &Arc<Job>) {
        let is_one_shot = self.state.lock().plan.schedule().is_once();
        if self.may_start() && !self.edit(Edit::RunNow { is_one_shot }) {
            self.update(|state, _| state.plan.run_now());
        }
    }

    pub(crate) fn retry(self: &Arc<Job>) -> bool {
        self.may_start() && self.edit(Edit::Retry)
    }

    pub(crate) fn abort_run(self: &Arc<Job>) -> bool {
        self.edit(Edit::Abort)
    }

    fn may_start(&self) -> bool {
        self.shard.is_open() && !self.state.lock().plan.is_stopped()
    }

    pub(crate) fn reschedule(self: &Arc<Job>, schedule: Schedule) {
        let shared = &self.shard.shared;
        #[cfg(feature = "cron")]
        let schedule = schedule.with_default_zone(&shared.settings.time_zone);
        let is_moved = self.may_start() && self.state.lock().plan.is_moved_by(&schedule);
        if let Some(predecessor) = self.with_predecessor().nth(1).filter(|_| is_moved) {
            predecessor.edit(Edit::Move);
        }
        // The old schedule may hold a user's rule, so it is dropped outside the lock.
        self.update_at(Some(shared.now()), |state, now| {
            self.catch_up(state, now);
            let is_open = state.is_live() && !state.plan.is_stopped() && self.shard.is_open();
            if is_open {
                if state.plan.is_moved_by(&schedule) {
                    self.edit_runs(state, Edit::Move, now);
                }
                state.plan.reschedule(schedule, now)
            } else {
                schedule
            }
        });
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().life == Life::Ended
    }

    /// Waits for the job to end. If the caller is a job, the runs may start on its permit.
    pub(crate) async fn ended(self: &Arc<Job>) {
        let changed = self.changed();
        let mut ended = pin!(wait_until(&changed, || self.has_ended()));
        let mut awaits = Vec::new();
        poll_fn(|cx| {
            if let Some(task) = self.shard.shared.current_task() {
                for job in self.with_predecessor() {
                    let state = job.state.lock();
                    if state.life == Life::Live {
                        job.shard.begin_await(state.alarm, task, cx.waker());
                    }
                    drop(state);
                    let is_noted =
                        |old: &AwaitGuard| Arc::ptr_eq(&old.job, &job) && old.task == task;
                    if !awaits.iter().any(is_noted) {
                        awaits.push(AwaitGuard { job, task });
                    }
                }
            }
            ended.as_mut().poll(cx)
        })
        .await;
    }
}

/// `task` awaits the job's end until this is dropped.
struct AwaitGuard {
    job: Arc<Job>,
    task: CurrentTask,
}

impl Drop for AwaitGuard {
    fn drop(&mut self) {
        self.job.shard.end_await(self.job.sequence, self.task);
    }
}
