//! A plan whose state is kept in a database between decisions.

use std::time::Duration;

use super::Plan;
use crate::schedule::{Kind, Policy, Schedule};
use crate::time::{Clock, Deadline, Now, Time, nanos};

/// What a database keeps of a plan.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) next: Time,
    pub(crate) carried: Option<Time>,
    pub(crate) runs: u64,
    pub(crate) in_flight: bool,
    pub(crate) paused: bool,
}

impl Plan {
    pub(crate) fn restore(schedule: Schedule, policy: Policy, at: Position, now: Now) -> Plan {
        let mut plan = Plan::with_no_slot(schedule, policy);
        (plan.runs, plan.started, plan.paused) = (at.runs, at.in_flight.into(), at.paused);
        plan.next = at.next;
        plan.carry(at.carried.map(Deadline::wall), now);
        plan.align(now);
        plan
    }

    /// The earliest slot of the schedule that is not decided yet, without jitter.
    pub(crate) fn next_slot(&self) -> Time {
        self.next
    }

    /// The slot that is kept from an earlier schedule.
    pub(crate) fn carried_slot(&self) -> Option<Time> {
        self.carried().map(|slot| slot.time)
    }

    /// Pauses or resumes, and finds the next slot, which nobody will poll for.
    pub(crate) fn set_enabled(&mut self, enabled: bool, now: Now) {
        self.set_paused(!enabled, now);
        self.align(now);
    }

    /// The next slot was worked out under a clock that was at least `error` ahead.
    ///
    /// A database has only the wall clock, so intervals and delays must be moved too. In memory they are on
    /// the steady clock, and never notice.
    pub(crate) fn correct_clock(&mut self, error: Duration, now: Now) {
        self.step_back(error, now);
        match (&self.schedule.0, self.policy().start_at) {
            _ if self.schedule.clock() == Clock::Wall && !self.schedule.is_once() => {}
            (Kind::Every(_), Some(_)) => self.leave_out_the_past(now),
            // A slot that the wrong clock saw as past, or a first slot, was not counted from it.
            (_, start) if start.is_some_and(|start| start.time == self.next) => {}
            _ if self.next <= now.steady + error => {}
            _ => self.set_next(Ok(self.next.shifted(-nanos(error))), now),
        }
        self.align(now);
    }
}
