//! Every change to a job: lock, change, do what the plan then asks for, unlock, report.

use std::sync::Arc;

use super::attempt::Terms;
use super::flights::Leg;
use super::record::{Life, Record};
use super::{Job, Work};
use crate::runtime::{Answer, Event, Outcome, Reach};
use crate::schedule::{Action, RuleFault};
use crate::time::{Clock, Now, Time};
use crate::unwind::shield;
use crate::wheel::Id;

/// The part of a change that runs other people's code, and so must wait until no lock is held.
#[must_use]
pub(super) struct Report {
    skipped: u64,
    fault: Option<RuleFault>,
    has_ended: bool,
}

impl Job {
    /// Makes a change from outside the job's own runs.
    pub(super) fn update<R>(self: &Arc<Job>, change: impl FnOnce(&mut Record, Now) -> R) -> R {
        self.update_at(None, |record, now| {
            self.catch_up(record, now);
            change(record, now)
        })
    }

    #[inline]
    pub(super) fn update_at<R>(
        self: &Arc<Job>,
        now: Option<Now>,
        change: impl FnOnce(&mut Record, Now) -> R,
    ) -> R {
        let (result, report) = self.apply(&mut self.record.lock(), now, change);
        self.deliver(report);
        result
    }

    #[inline]
    pub(super) fn apply<R>(
        self: &Arc<Job>,
        record: &mut Record,
        now: Option<Now>,
        change: impl FnOnce(&mut Record, Now) -> R,
    ) -> (R, Report) {
        // A reading from before the lock may predate both a step back and the slots set since.
        let now = match (now, record.plan.uses_wall_clock()) {
            (Some(now), false) => now,
            (_, uses_wall_clock) => self.shard.hub.now_if(uses_wall_clock),
        };
        let (was_live, skipped) = (record.is_live(), record.plan.skipped());
        let result = change(record, now);
        self.advance(record, now);
        let fault = record.plan.take_fault();
        if let Some(fault) = fault {
            let rare = record.rare();
            rare.failures += 1;
            rare.last_failure = Some(Outcome::Failed(fault.message().into()));
        }
        let report = Report {
            skipped: record.plan.skipped() - skipped,
            fault,
            has_ended: was_live && !record.is_live(),
        };
        (result, report)
    }

    /// Queues a run that is due, which the plan has not heard of if its alarm waits for a permit.
    pub(super) fn catch_up(self: &Arc<Job>, record: &mut Record, now: Now) {
        if record.life == Life::Live && record.alarm_has_passed(now) {
            self.decide(record, now);
        }
    }

    fn advance(self: &Arc<Job>, record: &mut Record, now: Now) {
        if record.life == Life::New {
            self.enrol(record);
        }
        if record.life == Life::Live {
            self.follow_pause(record, now);
            self.decide(record, now);
        }
    }

    #[inline]
    fn decide(self: &Arc<Job>, record: &mut Record, now: Now) {
        let (mut action, mut wake) = record.plan.poll(now);
        if action == Action::Abort && self.stop_flights(record, Reach::Abort) {
            (action, wake) = record.plan.poll(now);
        }
        if let Action::Queue(due) = action {
            let terms = Terms::first(record.plan.runs() + 1);
            let task = self.submit(terms, now.convert(due, Clock::Steady), now);
            record.flights.add(terms.number, task);
        }
        if record.plan.is_finished() {
            record.life = Life::Ending;
            self.shard.at_desk(|desk| desk.remove_alarm(record.alarm));
        } else if std::mem::replace(&mut record.alarm_at, wake.time) != wake.time {
            let answer = match record.plan.can_wait_for_permit() {
                true => Answer::Runner,
                false => Answer::Driver,
            };
            self.shard
                .at_desk(|desk| desk.set_alarm(record.alarm, wake, answer, self.sequence));
        }
    }

    /// Gets a new job its alarm, unless the scheduler refuses it.
    fn enrol(self: &Arc<Job>, record: &mut Record) {
        match self.shard.at_desk(|desk| desk.add_alarm(self.clone())) {
            Some(alarm) => (record.life, record.alarm) = (Life::Live, alarm),
            None => (record.life, record.stopping) = (Life::Ending, true),
        }
    }

    #[inline]
    pub(super) fn follow_pause(self: &Arc<Job>, record: &mut Record, now: Now) {
        let paused = record.paused || self.shard.hub.is_paused();
        if paused != record.plan.is_paused() {
            record.plan.set_paused(paused, now);
            self.release_held(record, now);
        }
    }

    #[cold]
    fn release_held(&self, record: &mut Record, now: Now) {
        for flight in record
            .flights
            .all()
            .iter_mut()
            .filter(|flight| flight.leg == Leg::Held)
        {
            flight.leg = Leg::BackingOff;
            self.shard
                .at_desk(|desk| desk.hasten(flight.task, now.steady));
        }
    }

    pub(super) fn submit(self: &Arc<Job>, terms: Terms, due: Time, now: Now) -> Id {
        let task = Work::prepare(Arc::clone(self), terms);
        self.shard
            .at_desk(|desk| desk.submit(task, due, self.sequence, now.steady))
    }

    #[inline]
    pub(super) fn deliver(self: &Arc<Job>, report: Report) {
        if report.skipped > 0 || report.fault.is_some() {
            shield(|| self.log(&report));
        }
        if report.has_ended {
            self.let_go();
        }
    }

    #[cold]
    fn log(&self, report: &Report) {
        let (name, slots) = (self.name(), report.skipped);
        if slots > 0 {
            tracing::debug!(name = name.map(|name| &**name), slots, "slots skipped");
            let event = || Event::Skipped {
                name: name.cloned(),
                slots,
            };
            self.shard.hub.events.emit(event);
        }
        if let Some(error) = report.fault.map(RuleFault::message) {
            tracing::error!(
                name = name.map(|name| &**name),
                error,
                "job has no further slot"
            );
        }
    }

    fn let_go(self: &Arc<Job>) {
        self.work.release();
        if let Some(name) = &self.name {
            name.registry.leave(&name.text, self);
        }
        let mut record = self.record.lock();
        record.life = Life::Ended;
        let never_ran = record.plan.runs() == 0 && !(record.stopping || record.replaced);
        let changed = record.changed();
        drop(record);
        changed.inspect(|changed| shield(|| changed.notify_waiters()));
        if never_ran {
            let name = self.name().map(|name| &**name);
            shield(|| {
                tracing::warn!(
                    name,
                    "job ended without a run: its schedule and options left no slot"
                )
            });
        }
    }
}
