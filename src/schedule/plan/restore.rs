//! A plan whose state is kept in a database between decisions.

use super::Plan;
use crate::schedule::{Policy, Schedule};
use crate::time::{Now, Time};

impl Plan {
    /// The plan that had `next` as its [`next_slot`](Plan::next_slot) after `runs` runs.
    pub(crate) fn restore(
        schedule: Schedule,
        policy: Policy,
        next: Time,
        runs: u64,
        in_flight: bool,
        now: Now,
    ) -> Plan {
        let mut plan = Plan::new(schedule, policy, now);
        (plan.next, plan.runs, plan.started) = (next, runs, in_flight.into());
        plan.align(now);
        plan
    }

    /// The earliest slot that is not decided yet, without jitter.
    pub(crate) fn next_slot(&self) -> Time {
        self.next
    }

    /// Ends a pause that began before the plan was restored.
    pub(crate) fn resume(&mut self, now: Now) {
        self.set_paused(true, now);
        self.set_paused(false, now);
        self.align(now);
    }
}
