//! The one place that decides what happens to a slot.
//!
//! A plan's owner calls `poll` after every change and whenever the returned wake-up arrives. It
//! reports each run with `start` and `end`:
//!
//! ```text
//! slot ──poll──▶ queued ──start──▶ started ──end──▶ gone
//!   └─skipped      └─skipped
//! ```
//!
//! At most one run is queued at a time. Later slots wait as the single time `next`, so no
//! backlog takes memory.

mod edit;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod restore;
mod slots;
#[cfg(test)]
mod tests;

use std::time::Duration;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use restore::Position;

use super::{Kind, Missed, Overlap, Policy, RuleFault, Schedule};
use crate::time::{Clock, Deadline, Now, Time};

/// A step back of this much or more corrects a wrong clock, so even fixed-time jobs follow it.
pub(crate) const CORRECTION: Duration = Duration::from_secs(3 * 3600);

/// The most runs of one job in flight, which bounds its memory if they never end.
const MAX_ALONGSIDE: u32 = 4096;

/// What a plan wants done now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Nothing,
    /// Queue a run that was due at this time.
    Queue(Deadline),
    /// Abort the started runs, to make way for a new one.
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Slot,
    Extra,
}

#[derive(Clone, Debug)]
struct Options {
    policy: Policy,
    /// The slots before this one were all due when the first of them was queued. So they were
    /// missed, and have overlapped no run.
    backlog_end: Time,
    /// The policy's `until` on the plan's clock, as of the last change to `next`.
    until: Time,
    /// A slot that was due when the schedule was changed. It comes before `next`.
    carried: Option<Deadline>,
}

impl Options {
    fn new(policy: Policy) -> Box<Options> {
        Box::new(Options {
            policy,
            backlog_end: Time::MIN,
            until: Time::NEVER,
            carried: None,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    schedule: Schedule,
    /// Boxed, because most jobs set no option.
    options: Option<Box<Options>>,
    /// The earliest slot that is not decided yet.
    next: Time,
    /// The slot that was queued last.
    slot: Time,
    /// The clock of `next` and `slot`.
    clock: Clock,
    queued: Option<Cause>,
    /// Runs that have started and not ended.
    started: u32,
    /// Runs asked for outside the schedule, and not queued yet.
    extra: u32,
    paused: bool,
    /// A run of the job that this one replaced is still in flight.
    blocked: bool,
    stopped: bool,
    fault: Option<RuleFault>,
    runs: u64,
    skipped: u64,
}

impl Plan {
    pub(crate) fn new(schedule: Schedule, policy: Policy, now: Now) -> Plan {
        let schedule = schedule.resolve(Deadline::steady(now.steady));
        let mut plan = Plan::with_no_slot(schedule, policy);
        plan.extra = (plan.policy().immediately && !plan.is_past_until(now)).into();
        plan.find_first_slot(plan.policy().start_at, now);
        plan
    }

    fn with_no_slot(schedule: Schedule, policy: Policy) -> Plan {
        Plan {
            clock: schedule.clock(),
            schedule,
            extra: 0,
            options: (policy != Policy::DEFAULT).then(|| Options::new(policy)),
            next: Time::NEVER,
            slot: Time::MIN,
            queued: None,
            started: 0,
            paused: false,
            blocked: false,
            stopped: false,
            fault: None,
            runs: 0,
            skipped: 0,
        }
    }

    /// Whether the plan reads the wall clock in `Now`.
    pub(crate) fn uses_wall_clock(&self) -> bool {
        self.schedule.uses_wall_clock(self.policy())
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub(crate) fn policy(&self) -> &Policy {
        self.options
            .as_ref()
            .map_or(&Policy::DEFAULT, |options| &options.policy)
    }

    pub(crate) fn runs(&self) -> u64 {
        self.runs
    }

    pub(crate) fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Why the user's rule ended the schedule, if it just did.
    pub(crate) fn take_fault(&mut self) -> Option<RuleFault> {
        self.fault.take()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused
    }

    /// When the next slot is due, if it will be.
    pub(crate) fn next_due(&self) -> Option<Deadline> {
        Some(self.first_due()).filter(|due| due.time != Time::NEVER && !self.is_spent())
    }

    /// Holds only after a `poll`.
    pub(crate) fn is_finished(&self) -> bool {
        // A fixed delay has no next slot until the pause is over, and a job may yet be handed a run
        // by the one that it replaced.
        let is_delay = matches!(self.schedule.0, Kind::FixedDelay(_));
        let undecided = (self.paused && is_delay) || self.blocked;
        let exhausted = self.next == Time::NEVER && !self.has_run_waiting() && !undecided;
        !self.in_flight() && (self.is_spent() || exhausted)
    }

    /// Whether a `poll` that is put off until a permit is free comes to the same as one on time.
    pub(crate) fn can_wait_for_permit(&self) -> bool {
        self.policy().overlap == Overlap::Wait
    }

    /// Decides all that can be decided at `now`. Returns what to do, and when to poll again if
    /// nothing else happens first.
    #[inline]
    pub(crate) fn poll(&mut self, now: Now) -> (Action, Deadline) {
        let mut action = Action::Nothing;
        loop {
            // Under `Wait`, nothing can be decided before the run ends.
            let waits = self.in_flight() && self.policy().overlap == Overlap::Wait;
            if waits || self.paused || self.is_spent() {
                return (action, Deadline::NEVER);
            }
            self.align(now);
            let due = self.first_due();
            let slot_is_due = due.has_passed(now);
            if !slot_is_due && self.extra == 0 {
                return (action, due);
            }
            if self.in_flight() || self.blocked {
                let may_go_ahead = self.queued.is_none() && !self.blocked;
                match self.policy().overlap {
                    Overlap::Skip if !self.is_behind() => {
                        let extra = std::mem::take(&mut self.extra);
                        self.count_skipped(extra.into());
                        self.skip_due(now.on(self.clock), now);
                        continue;
                    }
                    Overlap::Allow if may_go_ahead && self.started < MAX_ALONGSIDE => {}
                    Overlap::Replace if may_go_ahead => {
                        return match self.catches_up_until(now).filter(|_| self.extra == 0) {
                            Some(fresh_slot) => (action, fresh_slot),
                            None => (Action::Abort, Deadline::NEVER),
                        };
                    }
                    // The run's start or end brings another poll.
                    _ => return (action, Deadline::NEVER),
                }
            }
            let was_behind = self.is_behind();
            action = self.queue(now);
            if !was_behind && action != Action::Nothing {
                self.note_backlog(now);
            }
        }
    }

    /// Turns an extra run, or else the due slot, into the queued run.
    #[inline]
    fn queue(&mut self, now: Now) -> Action {
        if self.extra > 0 {
            self.extra -= 1;
            self.queued = Some(Cause::Extra);
            return Action::Queue(Deadline::steady(now.steady));
        }
        if let Some(carried) = self.take_carried(now) {
            self.slot = carried;
        } else {
            self.slot = self.next;
            self.set_next(self.schedule.following(self.slot), now);
        }
        if !self.apply_missed(now) {
            return Action::Nothing;
        }
        self.queued = Some(Cause::Slot);
        Action::Queue(self.due(self.slot))
    }

    /// The queued run has a permit. Returns its slot, or `None` if it has waited too long and is
    /// skipped.
    #[inline]
    pub(crate) fn start(&mut self, now: Now) -> Option<Deadline> {
        let slot = match self.queued.take()? {
            Cause::Extra => Deadline::steady(now.steady),
            Cause::Slot => {
                // Slots that came meanwhile would each abort the one before.
                if self.policy().overlap == Overlap::Replace && self.catches_up_until(now).is_none()
                {
                    self.fold(now);
                }
                if !self.apply_missed(now) {
                    return None;
                }
                self.at(self.slot)
            }
        };
        self.started += 1;
        self.runs += 1;
        Some(slot)
    }

    /// Does `poll` and `start` for the usual run of an interval, which is due and has missed no
    /// slot, at a fraction of their cost. `None` leaves the plan as it was, for them to decide.
    #[inline]
    pub(crate) fn start_on_time(&mut self, now: Time) -> Option<Deadline> {
        let Kind::Every(period) = self.schedule.0 else {
            return None;
        };
        let is_plain = self.options.as_deref().is_none_or(
            |Options {
                 policy, carried, ..
             }| {
                let moves_slots =
                    policy.until.is_some() || policy.jitter.is_some() || carried.is_some();
                let may_skip = policy.overlap != Overlap::Wait
                    || matches!(policy.missed, Missed::SkipAfter(_));
                !(moves_slots || may_skip)
            },
        );
        let is_held = self.paused || self.blocked || self.in_flight() || self.is_spent();
        let following = self.next + period;
        let is_on_time = self.clock == Clock::Steady && (self.next..following).contains(&now);
        (is_plain && is_on_time && !is_held && self.extra == 0).then(|| {
            self.slot = std::mem::replace(&mut self.next, following);
            (self.started, self.runs) = (1, self.runs + 1);
            Deadline::steady(self.slot)
        })
    }

    /// A started run has ended, retries and all.
    pub(crate) fn end(&mut self, now: Now) {
        // A run that held the thread has kept `poll` from seeing the slots that it overlapped.
        if self.policy().overlap == Overlap::Skip
            && !(self.is_behind() || self.paused || self.is_spent())
        {
            self.skip_due(now.on(self.clock).shifted(-1), now);
        }
        self.abandon();
    }

    /// Does `end` and `poll` and returns the wake-up, if that takes no look at the time.
    #[inline]
    pub(crate) fn end_if_timeless(&mut self) -> Option<Deadline> {
        let has_only_a_slot_ahead = self.next != Time::NEVER && !self.has_run_waiting();
        let is_active = !(self.paused || self.is_spent());
        (self.can_wait_for_permit() && has_only_a_slot_ahead && is_active).then(|| {
            self.abandon();
            self.due(self.next)
        })
    }

    /// A started run is given up between two attempts.
    pub(crate) fn abandon(&mut self) {
        self.started -= 1;
    }

    /// A run that had ended, or that was another plan's, is in flight again.
    pub(crate) fn resume_run(&mut self) {
        self.started += 1;
    }

    /// Queues nothing more. Runs in flight are not affected.
    pub(crate) fn stop(&mut self) {
        self.stopped = true;
    }

    /// The queued run may not start now. It comes back after a pause, unless it is one slot of
    /// many.
    pub(crate) fn unqueue(&mut self) {
        match self.queued.take() {
            Some(Cause::Extra) => self.run_now(),
            Some(Cause::Slot) if self.schedule.is_once() && self.next == Time::NEVER => {
                self.next = self.slot
            }
            Some(Cause::Slot) if !self.stopped => self.count_skipped(1),
            _ => {}
        }
    }

    pub(crate) fn run_now(&mut self) {
        self.extra = self.extra.saturating_add(1);
    }

    pub(crate) fn set_blocked(&mut self, blocked: bool) {
        self.blocked = blocked;
    }

    pub(crate) fn set_paused(&mut self, paused: bool, now: Now) {
        if std::mem::replace(&mut self.paused, paused) == paused || self.schedule.is_once() {
            return;
        }
        self.set_backlog_end(Time::MIN);
        let carried = self.take_carried(now);
        self.count_skipped(carried.is_some().into());
        let (passed, _) = self.pass_due(now.on(self.clock), now);
        // Slots that were due before the pause are skipped. Those within it were never owed.
        if paused && !self.is_spent() {
            self.count_skipped(passed);
        }
    }

    /// The wall clock has stepped back by `step`.
    pub(crate) fn step_back(&mut self, step: Duration, now: Now) {
        // It was due when it was kept, so it still is.
        if let Some(options) = &mut self.options
            && let Some(carried) = &mut options.carried
        {
            carried.time = carried.time.min(now.on(carried.clock));
        }
        let no_slot_repeats = self.schedule.is_fixed_time() && step < CORRECTION;
        if self.schedule.clock() != Clock::Wall || self.schedule.is_once() {
            return;
        }
        let mut from = now.on(Clock::Wall);
        if no_slot_repeats {
            from = from.max(self.slot);
        }
        let pending = self.next;
        self.set_backlog_end(Time::MIN);
        self.find_slot_after(from, now);
        if self.next == self.slot {
            self.set_next(self.schedule.following(self.slot), now);
        }
        self.next = self.next.min(pending);
    }

    pub(crate) fn in_flight(&self) -> bool {
        self.queued.is_some() || self.started > 0
    }

    /// Whether a run is owed that is not for `next`.
    #[inline]
    fn has_run_waiting(&self) -> bool {
        self.extra > 0 || self.carried().is_some()
    }

    /// Whether no further run may be queued.
    fn is_spent(&self) -> bool {
        let claimed = self.runs + u64::from(self.queued.is_some());
        self.stopped || self.policy().times.is_some_and(|times| claimed >= times)
    }
}
