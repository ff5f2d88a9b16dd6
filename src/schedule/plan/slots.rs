//! Moving a plan's place in its schedule.

use std::time::Duration;

use super::Plan;
use crate::schedule::{Kind, Missed, Overlap, RuleFault};
use crate::time::{Clock, Deadline, Now, Time, nanos};

/// The least lateness that `Missed::SkipAfter` forgives. Timers alone are a millisecond or two
/// late, so less would skip every slot.
const MIN_GRACE: Duration = Duration::from_millis(5);

impl Plan {
    pub(super) fn find_first_slot(&mut self, start_at: Option<Deadline>, now: Now) {
        match (&self.schedule.0, start_at) {
            _ if self.is_past_until(now) => self.set_next(Ok(Time::NEVER), now),
            (Kind::Every(_) | Kind::FixedDelay(_), Some(start)) => {
                self.move_to(start.clock, now);
                self.set_next(Ok(start.time), now);
            }
            // `align` counts the delay from the end of any run that comes first.
            (Kind::FixedDelay(_), None) => {
                self.next = Time::NEVER;
                self.align(now);
            }
            (&Kind::Once(time, clock), _) => {
                let when = Deadline { time, clock };
                let start = start_at.map_or(Time::MIN, |at| now.convert(at, when.clock));
                self.set_next(Ok(when.time.max(start)), now);
            }
            _ => self.find_slot_after(now.on(self.clock), now),
        }
    }

    /// Makes `next` the first slot after `time` that is not before `start_at`.
    pub(super) fn find_slot_after(&mut self, time: Time, now: Now) {
        let start_at = self.policy().start_at;
        let start = start_at.map_or(Time::MIN, |at| now.convert(at, self.clock));
        self.set_next(self.schedule.following(time.max(start.shifted(-1))), now);
    }

    /// Brings `next` in line with what only shows as time passes.
    #[inline]
    pub(super) fn align(&mut self, now: Now) {
        // An interval that starts at a wall time ignores the wall clock from then on.
        if self.clock != self.schedule.clock() && self.next <= now.on(self.clock) {
            self.move_to(Clock::Steady, now);
        }
        if let Kind::FixedDelay(delay) = self.schedule.0
            && self.next == Time::NEVER
            && !self.waits_for_run_to_end()
        {
            self.move_to(Clock::Steady, now);
            self.next = now.steady + delay;
        }
        // `until` may be on the other clock, which may have stepped.
        self.set_next(Ok(self.next), now);
    }

    pub(super) fn move_to(&mut self, clock: Clock, now: Now) {
        self.next = now.convert(self.at(self.next), clock);
        self.slot = now.convert(self.at(self.slot), clock);
        self.clock = clock;
    }

    #[inline]
    pub(super) fn set_next(&mut self, slot: Result<Time, RuleFault>, now: Now) {
        self.fault = self.fault.or(slot.err());
        let until = self.last_allowed(now);
        self.next = slot
            .ok()
            .filter(|&slot| slot <= until)
            .unwrap_or(Time::NEVER);
        if let Some(options) = &mut self.options {
            options.until = until;
        }
    }

    #[inline]
    pub(super) fn last_allowed(&self, now: Now) -> Time {
        let until = self.policy().until;
        until.map_or(Time::NEVER, |until| now.convert(until, self.clock))
    }

    pub(super) fn is_past_until(&self, now: Now) -> bool {
        self.last_allowed(now) < now.on(self.clock)
    }

    /// Applies the missed policy to `slot` and those due after it. Returns whether a run is left.
    #[inline]
    pub(super) fn apply_missed(&mut self, now: Now) -> bool {
        match self.policy().missed {
            Missed::RunOnce => self.fold(now),
            Missed::RunAll => {}
            Missed::SkipAfter(grace) => {
                let too_late = now.on(self.clock).shifted(-nanos(grace.max(MIN_GRACE)) - 1);
                if self.due(self.slot).time <= too_late {
                    self.count_skipped(1);
                    self.skip_due(too_late, now);
                    return false;
                }
            }
        }
        true
    }

    /// Replaces `slot` with the latest one that is due.
    #[inline]
    pub(super) fn fold(&mut self, now: Now) {
        let time = now.on(self.clock);
        // Jitter can bring two slots close together. A slot is missed only a whole gap late.
        if self.next > time || time - self.due(self.slot).time < self.next - self.slot {
            return;
        }
        if let (count @ 1.., last) = self.pass_due(time, now) {
            self.count_skipped(count);
            self.slot = last;
        }
    }

    pub(super) fn skip_due(&mut self, time: Time, now: Now) {
        let (count, _) = self.pass_due(time, now);
        self.count_skipped(count);
    }

    pub(super) fn count_skipped(&mut self, count: u64) {
        self.skipped = self.skipped.saturating_add(count);
    }

    /// Moves `next` past every slot that is due by `time`. Returns their number and the last.
    pub(super) fn pass_due(&mut self, time: Time, now: Now) -> (u64, Time) {
        let limit = time.min(self.last_allowed(now));
        match self.schedule.pass(self.next, limit) {
            // Jitter still holds the last one back.
            Ok(passed) if passed.count > 0 && self.due(passed.last).time > time => {
                self.next = passed.last;
                (passed.count - 1, passed.before_last)
            }
            passed => {
                self.set_next(passed.map(|passed| passed.next), now);
                passed.map_or((0, Time::MIN), |passed| (passed.count, passed.last))
            }
        }
    }

    #[inline]
    pub(super) fn carried(&self) -> Option<Deadline> {
        self.options.as_ref()?.carried
    }

    /// Takes the carried slot, on the plan's clock.
    #[inline]
    pub(super) fn take_carried(&mut self, now: Now) -> Option<Time> {
        let carried = self.options.as_mut()?.carried.take()?;
        Some(now.convert(carried, self.clock))
    }

    /// When the earliest slot that is not decided yet is due.
    #[inline]
    pub(super) fn first_due(&self) -> Deadline {
        self.carried().unwrap_or_else(|| self.due(self.next))
    }

    /// When `slot` is due, jitter included.
    #[inline]
    pub(super) fn due(&self, slot: Time) -> Deadline {
        if let Some(options) = &self.options
            && let Some(jitter) = options.policy.jitter
            && slot < options.until
        {
            let following = self.schedule.following(slot).unwrap_or(Time::NEVER);
            return self.at(jitter.apply(slot, following.min(options.until)));
        }
        self.at(slot)
    }

    /// `time`, read on the clock of the slots and wake-ups.
    #[inline]
    pub(crate) fn at(&self, time: Time) -> Deadline {
        Deadline {
            time,
            clock: self.clock,
        }
    }

    /// Whether the next slot is one of a backlog.
    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.options
            .as_ref()
            .is_some_and(|options| self.next < options.backlog_end || options.carried.is_some())
    }

    /// While a backlog is being run: when the first slot after it is due, unless it already is.
    pub(super) fn catches_up_until(&self, now: Now) -> Option<Deadline> {
        let fresh = self
            .options
            .as_ref()
            .filter(|_| self.is_behind())?
            .backlog_end;
        let fresh = if fresh <= self.last_allowed(now) {
            fresh
        } else {
            Time::NEVER
        };
        Some(self.due(fresh)).filter(|due| !due.has_passed(now))
    }

    /// A run has been queued, and any slots that are due along with it are a backlog.
    #[inline]
    pub(super) fn note_backlog(&mut self, now: Now) {
        let minds_overlap = matches!(self.policy().overlap, Overlap::Skip | Overlap::Replace);
        if minds_overlap && self.due(self.next).has_passed(now) {
            let passed = self.schedule.pass(self.next, now.on(self.clock));
            self.set_backlog_end(passed.map_or(Time::MIN, |passed| passed.next));
        }
    }

    pub(super) fn set_backlog_end(&mut self, slot: Time) {
        if let Some(options) = &mut self.options {
            options.backlog_end = slot;
        }
    }
}
