//! Changing a job's schedule or options, without losing a slot or adding one in the past.

use super::{Cause, Options, Plan};
use crate::schedule::{Kind, Missed, Policy, Schedule};
use crate::time::{Deadline, Now, Time};

impl Plan {
    /// Whether `schedule` would move a one-shot to another time.
    pub(crate) fn is_moved_by(&self, schedule: &Schedule) -> bool {
        self.schedule.is_once() && schedule.is_once() && !self.schedule.is_same(schedule)
    }

    /// Follows `schedule` from now on. Returns the schedule that is no longer needed.
    pub(crate) fn reschedule(&mut self, schedule: Schedule, now: Now) -> Schedule {
        let schedule = schedule.resolve(Deadline::steady(now.steady));
        // A one-shot that keeps its time must not get its slot a second time.
        if schedule.is_once() && self.schedule.is_same(&schedule) {
            return schedule;
        }
        let due = self.take_due(now);
        self.move_to(schedule.clock(), now);
        let old = std::mem::replace(&mut self.schedule, schedule);
        self.count_from_now(now);
        self.carry(due, now);
        old
    }

    /// Makes this new plan go on from `old`, which had the job's name until now.
    pub(crate) fn take_over(&mut self, old: &mut Plan, now: Now) {
        let is_same_schedule = self.schedule.is_same(&old.schedule);
        let is_same_start = self.policy().start_at == old.policy().start_at;
        let bounds = |plan: &Plan| (plan.policy().times, plan.policy().until);
        let has_no_slot = old.next == Time::NEVER && !old.waits_for_run_to_end();
        let has_run = old.runs > 0 || old.slot > Time::MIN;
        self.paused = old.paused;
        self.extra = self.extra.saturating_add(std::mem::take(&mut old.extra));
        let keeps_place = match () {
            () if !is_same_schedule => false,
            () if self.schedule.is_once() && has_run && has_no_slot => true,
            // Wider bounds bring a finished job back.
            () => is_same_start && (!has_no_slot || bounds(self) == bounds(old)),
        };
        if keeps_place {
            return self.keep_place(old, now);
        }
        let skipped = old.skipped;
        let due = old.take_due(now);
        self.count_skipped(old.skipped - skipped);
        old.skipped = skipped;
        match is_same_start {
            true => self.count_from_now(now),
            false => self.leave_out_the_past(now),
        }
        self.carry(due, now);
    }

    fn keep_place(&mut self, old: &mut Plan, now: Now) {
        (self.clock, self.slot) = (old.clock, old.slot);
        if let (Some(new), Some(old)) = (&mut self.options, &old.options) {
            new.backlog_end = old.backlog_end;
            // A new seed would move the time at which the slot is due.
            if let (Some(new), Some(old)) = (&mut new.policy.jitter, old.policy.jitter) {
                new.seed = old.seed;
            }
        }
        self.set_next(Ok(old.next), now);
        let carried = old.take_carried(now);
        self.carry(carried.map(|slot| old.at(slot)), now);
    }

    fn count_from_now(&mut self, now: Now) {
        self.set_backlog_end(Time::MIN);
        let start_at = self.policy().start_at;
        self.find_first_slot(start_at.filter(|at| !at.has_passed(now)), now);
    }

    /// Starts at a new `start_at`, or on its grid if that has passed.
    pub(super) fn leave_out_the_past(&mut self, now: Now) {
        self.move_to(self.schedule.clock(), now);
        self.find_first_slot(self.policy().start_at, now);
        let (time, next) = (now.on(self.clock), self.next);
        if next < time && !self.schedule.is_once() {
            let passed = self.schedule.pass(next, time.shifted(-1));
            self.set_next(passed.map(|passed| passed.next), now);
            self.align(now);
        }
    }

    /// Takes the latest slot that is due, and counts the others as skipped.
    fn take_due(&mut self, now: Now) -> Option<Deadline> {
        let mut latest = self.take_carried(now);
        // The slots of a pause are not replayed, and a one-shot's goes with its schedule.
        if !(self.paused || self.is_spent() || self.schedule.is_once())
            && let (count @ 1.., last) = self.pass_due(now.on(self.clock), now)
        {
            self.count_skipped(count - 1 + u64::from(latest.is_some()));
            latest = Some(last);
        }
        latest.map(|slot| self.at(slot))
    }

    /// Keeps a slot of an earlier schedule, to run before `next`.
    pub(super) fn carry(&mut self, slot: Option<Deadline>, now: Now) {
        let Some(slot) = slot else { return };
        let slot = now.convert(slot, self.clock);
        if slot > self.last_allowed(now) {
            self.count_skipped(1);
        } else if self.queued == Some(Cause::Slot) && self.policy().missed == Missed::RunOnce {
            // The run that waits for a permit stands in for it.
            self.count_skipped(1);
            self.slot = slot;
        } else {
            let (carried, next) = (self.at(slot), self.next);
            let options = self
                .options
                .get_or_insert_with(|| Options::new(Policy::DEFAULT));
            options.carried = Some(carried);
            options.backlog_end = options.backlog_end.max(next);
        }
    }

    /// A fixed delay finds its next slot only when the run before it has ended.
    pub(super) fn waits_for_run_to_end(&self) -> bool {
        matches!(self.schedule.0, Kind::FixedDelay(_))
            && (self.in_flight() || self.blocked || self.has_run_waiting())
    }
}
