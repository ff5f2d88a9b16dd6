//! A locked shard, as a recurring job sees it.

use std::sync::Arc;

use super::entry::{Entry, Owner};
use super::hub::Notice;
use super::shard::State;
use super::{Alarm, Answer, BoxedTask, Outcome, Phase, Shard};
use crate::time::{Deadline, Time};
use crate::wheel::{Id, Key};

pub(crate) struct Desk<'a> {
    state: &'a mut State,
    notice: &'a mut Notice,
}

impl Shard {
    /// At most one task may be submitted in a call, and one timer set.
    #[inline]
    pub(crate) fn at_desk<R>(&self, change: impl FnOnce(&mut Desk<'_>) -> R) -> R {
        self.update(|state, notice| change(&mut Desk { state, notice }))
    }
}

impl Desk<'_> {
    /// Forgets a task that has run.
    #[inline]
    pub(crate) fn finish(&mut self, id: Id, outcome: &Outcome) {
        self.state.tasks.finish_scheduled(id, Some(outcome));
        self.notice.from_runner = true;
    }

    /// Adds an alarm that is not set, unless the scheduler takes no new jobs.
    pub(crate) fn add_alarm(&mut self, alarm: Arc<dyn Alarm>) -> Option<Id> {
        (self.state.phase == Phase::Open).then(|| self.state.alarms.add(alarm))
    }

    #[inline]
    pub(crate) fn set_alarm(&mut self, id: Id, when: Deadline, answer: Answer, sequence: u64) {
        let key = Key::new(when.time, sequence);
        self.notice.visit = self.state.alarms.set(id, key, when.clock, answer);
    }

    /// The caller holds a reference of its own, so the alarm is not dropped here.
    pub(crate) fn remove_alarm(&mut self, id: Id) {
        self.state.alarms.remove(id);
    }

    /// Adds a schedule's task. A shutdown leaves it for the schedule to withdraw.
    pub(crate) fn submit(&mut self, task: BoxedTask, due: Time, sequence: u64, now: Time) -> Id {
        let entry = Entry::new(Key::new(due, sequence), Owner::Schedule, Some(task));
        let tasks = &mut self.state.tasks;
        tasks.note_time(now);
        tasks.insert(entry, Deadline::steady(due), self.notice)
    }

    /// Counts a job that was stopped while it had no task.
    pub(crate) fn count_cancelled(&mut self) {
        self.state.tasks.stats.cancelled += 1;
    }

    /// Makes a waiting task due.
    pub(crate) fn hasten(&mut self, id: Id, now: Time) {
        self.state
            .tasks
            .reset(id, Deadline::steady(now), self.notice);
    }

    /// Takes back a schedule's task, which holds nothing of the user's until it starts. `false` if
    /// a runner has it already.
    pub(crate) fn withdraw(&mut self, id: Id) -> bool {
        self.state.tasks.remove_unstarted(id).is_some()
    }
}
