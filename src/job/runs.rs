//! How a job's runs begin, end, are retried and are stopped.

use std::sync::Arc;
use std::time::Duration;

use super::attempt::Terms;
use super::flights::Leg;
use super::record::Record;
use super::{Job, Work};
use crate::runtime::{Alarm, Answer, BoxedTask, Event, News, Outcome, Reach, TaskId};
use crate::schedule::Action;
use crate::time::{Now, Time};
use crate::wheel::Id;

impl Job {
    /// An attempt has a permit. Settles its terms, and returns whether it may start.
    pub(super) fn begin(self: &Arc<Job>, terms: &mut Terms) -> bool {
        self.update_at(None, |record, now| {
            self.follow_pause(record, now);
            let flight = record.flights.get(terms.number);
            if flight.leg == Leg::Queued {
                return record.begin_run(terms, now);
            }
            if record.stopping {
                record.give_up_retrying(terms.number);
                return false;
            }
            if record.plan.is_paused() {
                (flight.leg, flight.task) = (Leg::Held, self.submit(*terms, Time::NEVER, now));
                return false;
            }
            record.begin_attempt(terms, now);
            true
        })
    }

    /// An attempt that began has ended.
    pub(super) fn end(self: &Arc<Job>, task: Id, terms: &Terms, outcome: Outcome) {
        let mut record = self.record.lock();
        // The usual case, which is worth not reading the clocks for.
        if !outcome.is_failure()
            && let Some(wake) = record.plan.end_if_timeless()
        {
            record.flights.remove(terms.number);
            record.alarm_at = wake.time;
            return self.shard.at_desk(|desk| {
                desk.finish(task, &outcome);
                desk.set_alarm(record.alarm, wake, Answer::Runner, self.sequence);
            });
        }
        self.shard.at_desk(|desk| desk.finish(task, &outcome));
        let (delay, report) = self.apply(&mut record, None, |record, now| {
            let is_failure = outcome.is_failure();
            let delay = is_failure
                .then(|| self.retry(record, terms, outcome, now))
                .flatten();
            if delay.is_none() {
                record.flights.remove(terms.number);
                record.plan.end(now);
            }
            delay
        });
        drop(record);
        if let Some(delay) = delay {
            self.shard.hub.events.emit(|| Event::Retrying {
                name: self.name().cloned(),
                run: terms.number,
                attempt: terms.attempt + 1,
                delay,
            });
        }
        self.deliver(report);
    }

    /// Notes a failed attempt, and returns the delay before the next if there is one.
    fn retry(
        self: &Arc<Job>,
        record: &mut Record,
        failed: &Terms,
        outcome: Outcome,
        now: Now,
    ) -> Option<Duration> {
        let flight = record.flights.get(failed.number);
        let retry = record.plan.policy().retry;
        let retry = retry.filter(|_| flight.leg == Leg::Running && !record.stopping);
        let delay = {
            let ended = failed.attempt - 1;
            let mut attempts = crate::schedule::Attempts {
                ended,
                failed: ended,
                crashed: 0,
            };
            attempts
                .end(crate::schedule::Exit::Failed, retry, true)
                .delay()
        };
        if let Some(delay) = delay {
            let next = Terms {
                attempt: failed.attempt + 1,
                ..*failed
            };
            (flight.leg, flight.task) =
                (Leg::BackingOff, self.submit(next, now.steady + delay, now));
        }
        let rare = record.rare();
        rare.failures += u64::from(delay.is_none());
        rare.last_failure = Some(outcome);
        delay
    }

    /// Ends the runs that are not running, and aborts the others if `reach` says so. Returns
    /// whether any has ended.
    pub(super) fn stop_flights(&self, record: &mut Record, reach: Reach) -> bool {
        let before = record.flights.all().len();
        for index in (0..before).rev() {
            let flight = &mut record.flights.all()[index];
            let (number, id, leg) = (flight.number, flight.task, flight.leg);
            let has_begun = matches!(leg, Leg::Running | Leg::Aborting);
            if !has_begun && self.shard.at_desk(|desk| desk.withdraw(id)) {
                match leg {
                    Leg::Queued => record.unqueue(number),
                    _ => record.give_up_retrying(number),
                }
            } else if reach == Reach::Abort {
                // If a runner has the task and has not begun it, this takes effect at its first
                // `Pending`.
                flight.leg = if has_begun { Leg::Aborting } else { leg };
                let sequence = self.sequence;
                self.shard.interrupt(TaskId { sequence, id });
            }
        }
        record.flights.all().len() < before
    }
}

impl Record {
    #[inline]
    fn begin_run(&mut self, terms: &mut Terms, now: Now) -> bool {
        let may_start = !(self.stopping || self.plan.is_paused());
        let Some(slot) = may_start.then(|| self.plan.start(now)).flatten() else {
            self.unqueue(terms.number);
            return false;
        };
        terms.slot = slot;
        self.last_run = now.steady.nanos() as i64;
        self.begin_attempt(terms, now);
        true
    }

    #[inline]
    fn begin_attempt(&mut self, terms: &mut Terms, now: Now) {
        self.flights.get(terms.number).leg = Leg::Running;
        let timeout = self.plan.policy().timeout;
        terms.times_out = timeout.map_or(Time::NEVER, |timeout| now.steady + timeout);
    }

    fn unqueue(&mut self, number: u64) {
        self.flights.remove(number);
        self.plan.unqueue();
    }

    fn give_up_retrying(&mut self, number: u64) {
        self.flights.remove(number);
        self.plan.abandon();
        self.rare().failures += 1;
    }

    /// The alarm has gone off, though it may have been set again since.
    #[inline]
    fn note_alarm(&mut self, now: Now) {
        self.alarm_at = if self.alarm_has_passed(now) {
            Time::NEVER
        } else {
            Record::UNKNOWN
        };
    }
}

impl Alarm for Job {
    fn ring(self: Arc<Job>, now: Now) {
        self.update_at(Some(now), Record::note_alarm);
    }

    fn run(self: Arc<Job>, task: Id, steady: Time) -> Option<BoxedTask> {
        let mut terms = Terms::first(0);
        // A plan that needs the wall clock reads it itself.
        let now = Now { steady, offset: 0 };
        let has_begun = self.update_at(Some(now), |record, now| {
            record.note_alarm(now);
            self.follow_pause(record, now);
            let Action::Queue(_) = record.plan.poll(now).0 else {
                return false;
            };
            terms.number = record.plan.runs() + 1;
            record.flights.add(terms.number, task);
            record.begin_run(&mut terms, now)
        });
        has_begun.then(|| Work::prepare(self, terms))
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
