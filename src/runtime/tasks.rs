//! One shard's tasks, and every transition between their stages.
//!
//! This runs under the shard's lock, so whatever must be dropped or woken is returned.

use std::hint::black_box;
use std::sync::Arc;
use std::task::Waker;

use super::entry::{Entry, Owner, Stage};
use super::hub::Notice;
use super::ready::Ticket;
use super::signal::{Order, Signal};
use super::timetable::Timetable;
use super::{BoxedTask, Outcome, Stats, TaskId};
use crate::time::{Clock, Deadline, Now, Time};
use crate::unwind::{Panic, drop_contained, shield};
use crate::wheel::{Id, Key};

/// The most tasks worth reading ahead: more would not stay in the cache.
const WARMED: usize = 4096;

pub(super) struct Tasks {
    pub(super) table: Timetable<Entry>,
    pub(super) stats: Stats,
    shard: u16,
    /// A steady time that is known to have passed. What is due by then needs no timer.
    passed: Time,
}

/// How far a request to stop goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Only what has not started.
    Cancel,
    /// What is running too.
    Abort,
}

/// How a task ends, and what it leaves for its handle.
pub(super) enum Ending {
    Done(BoxedTask),
    Panicked(Panic),
    /// By a handle or a schedule.
    Cancelled,
    ShutDown,
}

/// What is left to do, outside the lock, after a task has ended.
#[must_use]
pub(super) enum Aftermath {
    Wake(Option<Waker>),
    Unclaimed(Ending),
}

impl Aftermath {
    /// Returns whether a joiner was woken.
    #[inline]
    pub(super) fn carry_out(self) -> bool {
        match self {
            Aftermath::Wake(joiner) => joiner.map(|joiner| shield(|| joiner.wake())).is_some(),
            Aftermath::Unclaimed(ending) => {
                drop_contained(ending);
                false
            }
        }
    }
}

impl Tasks {
    pub(super) fn new(shard: u16, now: Now) -> Tasks {
        Tasks {
            table: Timetable::new(now),
            stats: Stats::default(),
            shard,
            passed: now.steady,
        }
    }

    /// Lets tasks that are due by `now` skip the wheel.
    #[inline]
    pub(super) fn note_time(&mut self, now: Time) {
        self.passed = self.passed.max(now);
    }

    /// The entry, unless its task is gone and the id may be another's.
    #[inline]
    pub(super) fn get(&self, task: TaskId) -> Option<&Entry> {
        let entry = self.table.timers.get(task.id)?;
        (entry.link.key().sequence() == task.sequence).then_some(entry)
    }

    #[inline]
    pub(super) fn entry(&mut self, id: Id) -> &mut Entry {
        &mut self.table.timers[id]
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, entry: Entry, when: Deadline, notice: &mut Notice) -> Id {
        let key = entry.link.key();
        let id = self.table.timers.insert(entry);
        self.schedule(id, key, when, notice);
        id
    }

    /// Adds an entry that only carries an ending to its handle. `settle` must follow.
    #[cold]
    pub(super) fn insert_dropping(&mut self, key: Key) -> Id {
        let mut entry = Entry::new(key, Owner::Handle, None);
        entry.stage = Stage::Dropping;
        self.table.timers.insert(entry)
    }

    #[inline(always)]
    fn schedule(&mut self, id: Id, key: Key, when: Deadline, notice: &mut Notice) {
        if when.clock == Clock::Steady && when.time <= self.passed {
            self.entry(id).stage = Stage::Queued;
            self.stats.queued += 1;
            let shard = self.shard;
            notice.ticket = Some(Ticket::for_task(key, id, shard));
        } else {
            self.entry(id).stage = Stage::Waiting(when.clock);
            self.stats.waiting += 1;
            notice.visit = self.table.set(id, when.clock);
        }
    }

    /// Takes a task off the wheel or out of the queue. `false` if it is in neither.
    #[inline(always)]
    fn unschedule(&mut self, id: Id) -> bool {
        match self.entry(id).stage {
            Stage::Waiting(clock) => {
                self.table.unset(id, clock);
                self.stats.waiting -= 1;
            }
            Stage::Queued => self.stats.queued -= 1,
            _ => return false,
        }
        true
    }

    pub(super) fn reset(&mut self, id: Id, when: Deadline, notice: &mut Notice) -> bool {
        let moved = self.unschedule(id);
        if moved {
            let link = &mut self.entry(id).link;
            let key = Key::new(when.time, link.key().sequence());
            link.set_key(key);
            self.schedule(id, key, when, notice);
        }
        moved
    }

    /// Queues what is due, and returns the time of the next visit.
    pub(super) fn visit(&mut self, now: Now, tickets: &mut Vec<Ticket>) -> Time {
        self.note_time(now.steady);
        let (before, shard) = (tickets.len(), self.shard);
        let next = self.table.visit(now, |id, entry| {
            entry.stage = Stage::Queued;
            let key = entry.link.key();
            tickets.push(Ticket::for_task(key, id, shard));
        });
        // Here the cache misses overlap. In a runner, the locks between them would keep them apart.
        let fresh = tickets[before..].iter().take(WARMED);
        black_box(fresh.fold(false, |any, ticket| {
            any | self.table.timers[ticket.id].warm_task()
        }));
        self.stats.waiting -= tickets.len() - before;
        self.stats.queued += tickets.len() - before;
        next
    }

    #[inline]
    pub(super) fn honours(&self, ticket: &Ticket) -> bool {
        let entry = self.table.timers.get(ticket.id);
        entry.is_some_and(|entry| entry.stage == Stage::Queued && entry.link.key() == ticket.key)
    }

    #[inline(always)]
    pub(super) fn start(&mut self, ticket: &Ticket) -> Option<(BoxedTask, Owner)> {
        if !self.honours(ticket) {
            return None;
        }
        self.stats.queued -= 1;
        self.stats.running += 1;
        let entry = self.entry(ticket.id);
        entry.stage = Stage::Running;
        Some((entry.take_task()?, entry.owner))
    }

    /// Makes the entry for a task that an alarm is about to hand to its runner.
    #[inline]
    pub(super) fn start_for_alarm(&mut self, key: Key) -> Id {
        let mut entry = Entry::new(key, Owner::Schedule, None);
        entry.stage = Stage::Running;
        self.stats.running += 1;
        self.table.timers.insert(entry)
    }

    /// Leaves the runner's signal with a task that has returned `Pending`, and passes on an abort
    /// that came before.
    pub(super) fn suspend(&mut self, id: Id, runner: &Arc<Signal>) {
        let entry = self.entry(id);
        if entry.stage == Stage::Running {
            entry.make_extra().runner = Some(Arc::clone(runner));
        } else {
            runner.set(Order::Abort);
        }
    }

    /// Takes a task that has not started. The caller drops it, and then calls `settle`.
    #[inline]
    pub(super) fn withdraw(&mut self, id: Id) -> Option<BoxedTask> {
        if !self.unschedule(id) {
            return None;
        }
        self.stats.cancelled += 1;
        let entry = self.entry(id);
        entry.stage = Stage::Dropping;
        entry.take_task()
    }

    /// Like `withdraw`, for the task's owner, who needs no entry to learn how it ended.
    #[inline(always)]
    pub(super) fn remove_unstarted(&mut self, id: Id) -> Option<Entry> {
        self.unschedule(id).then(|| {
            self.stats.cancelled += 1;
            self.table.timers.remove(id)
        })
    }

    /// Moves a running task to one of the `Aborting` stages. Returns its runner, to be woken.
    pub(super) fn interrupt(&mut self, id: Id, aborting: Stage) -> Option<Arc<Signal>> {
        let entry = self.entry(id);
        if entry.stage != Stage::Running {
            return None;
        }
        entry.stage = aborting;
        let runner = entry.extra()?.runner.take()?;
        runner.set(Order::Abort);
        Some(runner)
    }

    /// Forgets a schedule's task that was started. It has no outcome if it declined to run.
    #[inline]
    pub(super) fn finish_scheduled(&mut self, id: Id, outcome: Option<&Outcome>) {
        self.stats.running -= 1;
        outcome.inspect(|outcome| self.stats.count(outcome));
        self.table.timers.remove(id);
    }

    /// Ends a one-shot that was started.
    #[inline(always)]
    pub(super) fn finish(&mut self, id: Id, outcome: &Outcome, ending: Ending) -> Aftermath {
        self.stats.running -= 1;
        self.stats.count(outcome);
        self.settle(id, ending)
    }

    #[inline(always)]
    pub(super) fn settle(&mut self, id: Id, ending: Ending) -> Aftermath {
        let entry = self.entry(id);
        if entry.owner != Owner::Handle {
            self.table.timers.remove(id);
            return Aftermath::Unclaimed(ending);
        }
        entry.stage = match ending {
            Ending::Done(task) => {
                entry.put_task(task);
                Stage::Done
            }
            Ending::Panicked(panic) => {
                entry.make_extra().panic = Some(panic);
                Stage::Panicked
            }
            Ending::Cancelled if entry.stage != Stage::AbortingForShutdown => Stage::Cancelled,
            Ending::Cancelled | Ending::ShutDown => Stage::ShutDown,
        };
        Aftermath::Wake(entry.extra().and_then(|extra| {
            extra.runner = None;
            extra.joiner.take()
        }))
    }
}
