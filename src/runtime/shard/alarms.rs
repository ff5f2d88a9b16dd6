//! A shard as the owner of an alarm uses it.

use std::sync::Arc;
use std::task::Waker;

use super::table::{Entry, Flags, Payload, Stage};
use super::{Phase, Shard};
use crate::cache::Region;
use crate::observe::Outcome;
use crate::runtime::dispatch::EntryKind;
use crate::runtime::{Alarm, CellId, CurrentTask, FiredBy, Membership};
use crate::time::{Deadline, Time};
use crate::wheel::Id;

/// Names an alarm in its shard, until its owner removes it.
pub(crate) type AlarmId = Id;

impl Payload for Arc<dyn Alarm> {
    const KIND: EntryKind = EntryKind::Alarm;

    fn membership(&self) -> Option<&Membership> {
        Alarm::membership(&**self)
    }

    #[inline(always)]
    fn region(&self) -> Region {
        Region::with_header(&**self, 2 * size_of::<usize>())
    }
}

impl Shard {
    /// Adds an alarm that is not set, unless the scheduler takes no new jobs. `sequence` orders it
    /// among those that are due at the same time.
    pub(crate) fn add_alarm(
        &self,
        owner: Arc<dyn Alarm>,
        fired_by: FiredBy,
        sequence: u64,
    ) -> Option<AlarmId> {
        let mut state = self.lock();
        // An alarm for the driver belongs to a job that has been let in already.
        let is_allowed = state.phase == Phase::Open || fired_by == FiredBy::Driver;
        let flags = match fired_by {
            FiredBy::Runner => Flags::default(),
            FiredBy::Driver => Flags::FOR_DRIVER,
        };
        let entry = Entry::new(sequence, flags, owner);
        is_allowed.then(|| state.alarms.entries.insert(entry))
    }

    /// Sets the alarm, or with `Deadline::NEVER` unsets it. `now` is the time if the caller has
    /// read it, and else `Time::MIN`.
    pub(crate) fn set_alarm(&self, id: AlarmId, when: Deadline, now: Time) {
        let alarms = &mut self.lock().alarms;
        let entry = &alarms.entries[id];
        let is_set_so = match entry.stage {
            Stage::Waiting(clock) => clock == when.clock,
            Stage::Queued => when == Deadline::steady(when.time),
            _ => false,
        };
        if is_set_so && entry.link.key().deadline() == when.time {
            return;
        }
        alarms.unschedule(id, &self.shared);
        if when.time != Time::NEVER {
            alarms.note_time(now);
            alarms.schedule(id, when, &self.shared);
        }
    }

    /// The caller holds a reference of its own, so the owner is not dropped here.
    pub(crate) fn remove_alarm(&self, id: AlarmId) {
        let alarms = &mut self.lock().alarms;
        alarms.unschedule(id, &self.shared);
        let is_awaited = alarms.entries[id].flags.has(Flags::AWAITED);
        let job = alarms.entries.remove(id).sequence();
        if is_awaited {
            (self.shared).dispatch(|dispatch| dispatch.end_await(job, None));
        }
        if alarms.entries.len() == 0 {
            alarms.report_empty(&self.shared);
        }
    }

    /// Counts the end of what `Alarm::start` began, which has no outcome if it started nothing.
    /// `next` sets the alarm under the same lock.
    #[inline(always)]
    pub(crate) fn end_attempt(
        &self,
        membership: Option<&Membership>,
        outcome: Option<&Outcome>,
        next: Option<(AlarmId, Deadline)>,
    ) {
        let alarms = &mut self.lock().alarms;
        Membership::count(membership, &mut alarms.stats, |stats| {
            stats.count_end(outcome)
        });
        if let Some((id, when)) = next {
            alarms.unschedule(id, &self.shared);
            alarms.schedule(id, when, &self.shared);
        }
    }

    /// Counts a run that was stopped before it started.
    pub(crate) fn count_cancelled(&self, membership: Option<&Membership>) {
        let stats = &mut self.lock().alarms.stats;
        Membership::count(membership, stats, |stats| stats.cancelled += 1);
    }

    /// Changes how many attempts an owner has waiting besides the one that its alarm is set for.
    pub(crate) fn recount_waiting(&self, membership: Option<&Membership>, old: usize, new: usize) {
        let alarms = &mut self.lock().alarms;
        Membership::count(membership, &mut alarms.stats, |stats| {
            stats.waiting = stats.waiting - old + new;
        });
        if new == 0 {
            alarms.report_empty(&self.shared);
        }
    }

    /// Aborts an attempt. The caller holds a lock that its `Task::end` needs, so that the cell
    /// cannot have gone to another task.
    pub(crate) fn abort_attempt(&self, cell: CellId) {
        self.shared.dispatch(|dispatch| dispatch.abort(cell));
    }

    /// Lets the alarm's attempts start on the permit of `waiter`, until `end_await`.
    pub(crate) fn begin_await(&self, id: AlarmId, waiter: CurrentTask, waker: &Waker) {
        let alarms = &mut self.lock().alarms;
        alarms.entries[id].flags.insert(Flags::AWAITED);
        let (job, ticket) = (alarms.entries[id].sequence(), alarms.ticket(id));
        (self.shared).dispatch(|dispatch| dispatch.begin_await(job, ticket, waiter, waker));
    }

    pub(crate) fn end_await(&self, sequence: u64, waiter: CurrentTask) {
        (self.shared).dispatch(|dispatch| dispatch.end_await(sequence, Some(waiter.id)));
    }
}
