//! A job's state, and how it follows its plan.

use std::sync::Arc;

use tokio::sync::Notify;

use super::flights::{Flights, Leg};
use super::{Registry, Work};
use crate::runtime::{Alarm, Event, News, Outcome, Reach, Shard, TaskId};
use crate::schedule::{Action, Plan, Policy, RuleFault, Schedule};
use crate::sync::Mutex;
use crate::time::{Deadline, Now, Time};
use crate::wheel::Id;

pub(crate) struct Job {
    pub(super) shard: Arc<Shard>,
    /// Orders this job's runs among others that are due at the same time.
    pub(super) sequence: u64,
    pub(super) name: Option<Box<Name>>,
    pub(super) work: Work,
    pub(super) record: Mutex<Record>,
}

pub(super) struct Name {
    pub(super) text: Arc<str>,
    pub(super) registry: Arc<Registry>,
}

pub(super) struct Record {
    pub(super) plan: Plan,
    pub(super) flights: Flights,
    life: Life,
    /// What the alarm is set for.
    alarm_at: Deadline,
    /// By its handle. The plan is also paused while the scheduler is.
    pub(super) paused: bool,
    /// Another job has taken its name.
    pub(super) replaced: bool,
    /// It was cancelled or aborted, or the scheduler is shutting down.
    pub(super) stopping: bool,
    /// The steady time at which the last run started.
    pub(super) last_run: Time,
    pub(super) rare: Option<Box<Rare>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    New,
    Live {
        alarm: Id,
    },
    /// One thread is letting go of the closure and the name.
    Ending,
    Ended,
}

/// What most jobs never need.
#[derive(Default)]
pub(super) struct Rare {
    pub(super) failures: u64,
    pub(super) last_failure: Option<Outcome>,
    /// Notified when the job is told to stop, and when it has ended.
    pub(super) changed: Option<Arc<Notify>>,
}

impl Record {
    pub(super) fn is_live(&self) -> bool {
        matches!(self.life, Life::New | Life::Live { .. })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.life == Life::Ended
    }

    pub(super) fn changed(&self) -> Option<Arc<Notify>> {
        self.rare.as_ref()?.changed.clone()
    }

    fn count_failure(&mut self, outcome: Option<Outcome>) {
        let rare = self.rare.get_or_insert_default();
        rare.failures += 1;
        rare.last_failure = outcome.or(rare.last_failure.take());
    }
}

impl Job {
    /// Starts a job, in place of any other of that name.
    pub(crate) fn spawn(
        shard: &Arc<Shard>,
        name: Option<(Arc<str>, &Arc<Registry>)>,
        schedule: Schedule,
        policy: Policy,
        work: Work,
    ) -> Arc<Job> {
        let hub = &shard.hub;
        let now = hub.now_if(schedule.uses_wall_clock(&policy));
        #[cfg(feature = "cron")]
        let schedule = schedule.with_default_zone(&hub.time_zone);
        let job = Arc::new(Job {
            shard: Arc::clone(shard),
            sequence: hub.next_sequence(),
            name: name.map(|(text, registry)| {
                let registry = Arc::clone(registry);
                Box::new(Name { text, registry })
            }),
            work,
            record: Mutex::new(Record {
                plan: Plan::new(schedule, policy, now),
                flights: Flights::default(),
                life: Life::New,
                alarm_at: Deadline::NEVER,
                paused: false,
                replaced: false,
                stopping: false,
                last_run: Time::NEVER,
                rare: None,
            }),
        });
        if let Some(name) = &job.name {
            name.registry.install(&name.text, &job);
        }
        job.update_at(Some(now), |_, _| ());
        job
    }

    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref().map(|name| &name.text)
    }

    /// Makes a change, and then does whatever the plan asks for.
    #[inline]
    pub(super) fn update<R>(self: &Arc<Job>, change: impl FnOnce(&mut Record, Now) -> R) -> R {
        self.update_at(None, change)
    }

    #[inline]
    pub(super) fn update_at<R>(
        self: &Arc<Job>,
        now: Option<Now>,
        change: impl FnOnce(&mut Record, Now) -> R,
    ) -> R {
        let mut record = self.record.lock();
        let now = now.unwrap_or_else(|| self.shard.hub.now_if(record.plan.uses_wall_clock()));
        let skipped_before = record.plan.skipped();
        let result = change(&mut record, now);
        let has_ended = self.advance(&mut record, now);
        let slots = record.plan.skipped() - skipped_before;
        let fault = record.plan.take_fault();
        if let Some(fault) = fault {
            record.count_failure(Some(Outcome::Failed(fault.message().into())));
        }
        drop(record);
        if slots > 0 || fault.is_some() || has_ended {
            self.report(slots, fault, has_ended);
        }
        result
    }

    /// Returns whether the job has just come to its end.
    fn advance(self: &Arc<Job>, record: &mut Record, now: Now) -> bool {
        let Some(alarm) = self.alarm(record) else {
            let was_new = record.life == Life::New;
            if was_new {
                (record.life, record.stopping) = (Life::Ending, true);
            }
            return was_new;
        };
        self.follow_pause(record, now);
        let (mut action, mut wake) = record.plan.poll(now);
        if action == Action::Abort && self.stop_flights(record, Reach::Abort) {
            (action, wake) = record.plan.poll(now);
        }
        if record.plan.is_finished() {
            record.life = Life::Ending;
            self.shard.at_desk(|desk| desk.remove_alarm(alarm));
            return true;
        }
        let number = record.plan.runs() + 1;
        let queued = match action {
            Action::Queue(due) => Some((due, self.work.prepare(Arc::clone(self), number, 1))),
            _ => None,
        };
        let is_moved = std::mem::replace(&mut record.alarm_at, wake) != wake;
        if is_moved || queued.is_some() {
            self.shard.at_desk(|desk| {
                if is_moved {
                    desk.set_alarm(alarm, wake, self.sequence);
                }
                if let Some((due, task)) = queued {
                    let due = now.convert(due, crate::time::Clock::Steady);
                    record
                        .flights
                        .add(number, desk.submit(task, due, self.sequence, now.steady));
                }
            });
        }
        false
    }

    /// The job's alarm, which a new job gets here unless the scheduler refuses it.
    #[inline]
    fn alarm(self: &Arc<Job>, record: &mut Record) -> Option<Id> {
        match record.life {
            Life::Live { alarm } => Some(alarm),
            Life::New => {
                let alarm = self.shard.at_desk(|desk| desk.add_alarm(self.clone()))?;
                record.life = Life::Live { alarm };
                Some(alarm)
            }
            Life::Ending | Life::Ended => None,
        }
    }

    #[inline]
    fn follow_pause(self: &Arc<Job>, record: &mut Record, now: Now) {
        let paused = record.paused || self.shard.hub.is_paused();
        if paused == record.plan.is_paused() {
            return;
        }
        record.plan.set_paused(paused, now);
        for flight in record
            .flights
            .0
            .iter_mut()
            .filter(|flight| flight.leg == Leg::Held)
        {
            flight.leg = Leg::BackingOff;
            flight.task = self.submit(flight.number, flight.attempt, now.steady, now);
        }
    }

    fn submit(self: &Arc<Job>, number: u64, attempt: u32, due: Time, now: Now) -> Id {
        let task = self.work.prepare(Arc::clone(self), number, attempt);
        self.shard
            .at_desk(|desk| desk.submit(task, due, self.sequence, now.steady))
    }

    /// Ends the runs that are not running, and aborts the others if `reach` says so. Returns
    /// whether any has ended.
    pub(super) fn stop_flights(&self, record: &mut Record, reach: Reach) -> bool {
        let mut flights = std::mem::take(&mut record.flights.0);
        let before = flights.len();
        flights.retain_mut(|flight| {
            let is_gone = match flight.leg {
                Leg::Held => true,
                Leg::Queued | Leg::BackingOff => {
                    self.shard.at_desk(|desk| desk.withdraw(flight.task))
                }
                Leg::Running | Leg::Aborting => false,
            };
            match flight.leg {
                Leg::Queued if is_gone => record.plan.unqueue(),
                _ if is_gone => {
                    record.plan.abandon();
                    record.count_failure(None);
                }
                // A runner that has taken the task but not begun it sees the abort at its first
                // `Pending`.
                _ if reach == Reach::Abort => {
                    if flight.leg == Leg::Running {
                        flight.leg = Leg::Aborting;
                    }
                    let (sequence, id) = (self.sequence, flight.task);
                    self.shard.interrupt(TaskId { sequence, id });
                }
                _ => {}
            }
            !is_gone
        });
        record.flights.0 = flights;
        record.flights.0.len() < before
    }

    /// An attempt has a permit. Returns its slot and when it times out, or `None` if it may not
    /// start.
    pub(super) fn begin(self: &Arc<Job>, number: u64) -> Option<(Deadline, Time)> {
        self.update(|record, now| {
            self.follow_pause(record, now);
            let may_start = !(record.stopping || record.plan.is_paused());
            let flight = record.flights.get(number);
            match flight.leg {
                Leg::Queued => {
                    let Some(slot) = may_start.then(|| record.plan.start(now)).flatten() else {
                        record.plan.unqueue();
                        record.flights.remove(number);
                        return None;
                    };
                    (flight.slot, record.last_run) = (slot, now.steady);
                }
                _ if may_start => {}
                _ if record.stopping => {
                    record.flights.remove(number);
                    record.plan.abandon();
                    record.count_failure(None);
                    return None;
                }
                _ => {
                    flight.leg = Leg::Held;
                    return None;
                }
            }
            flight.leg = Leg::Running;
            let timeout = record.plan.policy().timeout;
            Some((
                flight.slot,
                timeout.map_or(Time::NEVER, |timeout| now.steady + timeout),
            ))
        })
    }

    /// An attempt that began has ended.
    pub(super) fn end(self: &Arc<Job>, number: u64, outcome: Outcome) {
        let retry = self.update(|record, now| {
            if outcome.is_failure() {
                let flight = record.flights.get(number);
                let retry = record.plan.policy().retry;
                let retry = retry.filter(|_| flight.leg == Leg::Running && !record.stopping);
                if let Some(delay) = retry.and_then(|retry| retry.delay_after(flight.attempt)) {
                    (flight.leg, flight.attempt) = (Leg::BackingOff, flight.attempt + 1);
                    flight.task = self.submit(number, flight.attempt, now.steady + delay, now);
                    record.rare.get_or_insert_default().last_failure = Some(outcome);
                    return Some((flight.attempt, delay));
                }
                record.count_failure(Some(outcome));
            }
            record.flights.remove(number);
            record.plan.end(now);
            None
        });
        if let Some((attempt, delay)) = retry {
            self.shard.hub.events.emit(|| Event::Retrying {
                name: self.name().cloned(),
                run: number,
                attempt,
                delay,
            });
        }
    }

    /// The part of an update that runs other people's code, and so holds no lock.
    #[cold]
    fn report(self: &Arc<Job>, slots: u64, fault: Option<RuleFault>, has_ended: bool) {
        let name = self.name().map(|name| &**name);
        if slots > 0 {
            tracing::debug!(name, slots, "slots skipped");
            let name = self.name();
            self.shard.hub.events.emit(|| Event::Skipped {
                name: name.cloned(),
                slots,
            });
        }
        if let Some(fault) = fault {
            tracing::error!(name, error = fault.message(), "job has no further slot");
        }
        if !has_ended {
            return;
        }
        self.work.release();
        if let Some(name) = &self.name {
            name.registry.leave(&name.text, self);
        }
        let mut record = self.record.lock();
        record.life = Life::Ended;
        record.flights = Flights::default();
        let never_ran = record.plan.runs() == 0 && !(record.stopping || record.replaced);
        let changed = record.changed();
        drop(record);
        if never_ran {
            tracing::warn!(
                name,
                "job ended without a run: its schedule and options left no slot"
            );
        }
        changed.inspect(|changed| changed.notify_waiters());
    }
}

impl Alarm for Job {
    fn ring(self: Arc<Job>, now: Now) {
        // No deadline equals this one, so the alarm is set anew whatever happened meanwhile.
        self.update_at(Some(now), |record, _| {
            record.alarm_at = Deadline::steady(Time::MIN)
        });
    }

    fn tell(self: Arc<Job>, news: News) -> bool {
        match news {
            News::PausedOrResumed => self.update(|_, _| ()),
            News::SteppedBack(step) => self.update(|record, now| record.plan.step_back(step, now)),
            News::Draining if self.is_one_shot_to_come() => {}
            News::Draining | News::Closing => return self.stop_alone(Reach::Cancel),
        }
        false
    }
}
