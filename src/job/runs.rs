//! How a job's runs begin, end, are retried and are stopped.

use std::sync::Arc;

use super::attempt::Terms;
use super::flights::Leg;
use super::record::Record;
use super::{Job, Work};
use crate::runtime::{Alarm, BoxedTask, Event, News, Outcome, Reach, TaskId};
use crate::schedule::Action;
use crate::time::{Deadline, Now, Time};
use crate::wheel::Id;

impl Job {
    /// An attempt has a permit. Returns its terms, or `None` if it may not start.
    pub(super) fn begin(self: &Arc<Job>, number: u64) -> Option<Terms> {
        self.update_at(None, |record, now| {
            self.follow_pause(record, now);
            record.begin(number, now)
        })
    }

    /// An attempt that began has ended.
    pub(super) fn end(self: &Arc<Job>, number: u64, outcome: Outcome) {
        let retry = self.update_at(None, |record, now| {
            if outcome.is_failure() {
                let flight = record.flights.get(number);
                let retry = record.plan.policy().retry;
                let retry = retry.filter(|_| flight.leg == Leg::Running && !record.stopping);
                if let Some(delay) = retry.and_then(|retry| retry.delay_after(flight.attempt)) {
                    (flight.leg, flight.attempt) = (Leg::BackingOff, flight.attempt + 1);
                    let terms = Terms::new(number, flight.attempt);
                    flight.task = self.submit(terms, now.steady + delay, now);
                    record.rare.get_or_insert_default().last_failure = Some(outcome);
                    return Some((terms.attempt, delay));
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
                _ if is_gone => record.give_up_retrying(),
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
}

impl Record {
    #[inline]
    fn begin(&mut self, number: u64, now: Now) -> Option<Terms> {
        let may_start = !(self.stopping || self.plan.is_paused());
        let flight = self.flights.get(number);
        match flight.leg {
            Leg::Queued => {
                let Some(slot) = may_start.then(|| self.plan.start(now)).flatten() else {
                    self.plan.unqueue();
                    self.flights.remove(number);
                    return None;
                };
                (flight.slot, self.last_run) = (slot, now.steady);
            }
            _ if may_start => {}
            _ if self.stopping => {
                self.flights.remove(number);
                self.give_up_retrying();
                return None;
            }
            _ => {
                flight.leg = Leg::Held;
                return None;
            }
        }
        flight.leg = Leg::Running;
        let timeout = self.plan.policy().timeout;
        Some(Terms {
            number,
            attempt: flight.attempt,
            slot: flight.slot,
            times_out: timeout.map_or(Time::NEVER, |timeout| now.steady + timeout),
        })
    }

    fn give_up_retrying(&mut self) {
        self.plan.abandon();
        self.count_failure(None);
    }

    /// The alarm has gone off, though it may have been set again since.
    #[inline]
    fn note_alarm(&mut self, now: Now) {
        self.alarm_at = match self.alarm_at.has_passed(now) {
            true => Deadline::NEVER,
            // No deadline equals this one, so the alarm is set anew.
            false => Deadline::steady(Time::MIN),
        };
    }
}

impl Alarm for Job {
    fn ring(self: Arc<Job>, now: Now) {
        self.update_at(Some(now), Record::note_alarm);
    }

    fn run(self: Arc<Job>, task: Id) -> Option<BoxedTask> {
        let terms = self.update_at(None, |record, now| {
            record.note_alarm(now);
            self.follow_pause(record, now);
            let Action::Queue(_) = record.plan.poll(now).0 else {
                return None;
            };
            let number = record.plan.runs() + 1;
            record.flights.add(number, task);
            record.begin(number, now)
        })?;
        Some(Work::prepare(self, terms))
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
