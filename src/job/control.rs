//! What a handle can ask of a job.

use std::sync::Arc;

use tokio::sync::Notify;

use super::Job;
use super::flights::{Flight, Leg};
use super::record::Record;
use crate::runtime::Reach;
use crate::schedule::Schedule;
use crate::unwind::shield;

/// What telling a job to stop has found.
pub(super) struct Stop {
    pub(super) is_first: bool,
    is_running: bool,
    changed: Option<Arc<Notify>>,
}

impl Stop {
    /// Wakes the runs that wait to be told. Called with no lock held.
    pub(super) fn notify(&self) {
        self.changed
            .iter()
            .for_each(|changed| shield(|| changed.notify_waiters()));
    }
}

impl Job {
    /// This job, and the one that it replaced if a run of that is still in flight. To the user
    /// they are one job.
    fn with_predecessor(self: &Arc<Job>) -> impl Iterator<Item = Arc<Job>> {
        let name = self.name.as_ref();
        let predecessor = name.and_then(|name| name.registry.predecessor(&name.text, self));
        std::iter::once(Arc::clone(self)).chain(predecessor)
    }

    pub(crate) fn stop(self: &Arc<Job>, reach: Reach) {
        for job in self.with_predecessor() {
            job.stop_alone(reach);
        }
    }

    /// Returns whether that kept a run from starting, with none running.
    pub(super) fn stop_alone(self: &Arc<Job>, reach: Reach) -> bool {
        let stop = self.update_at(None, |record, _| self.begin_stop(record, reach));
        stop.notify();
        stop.is_first && !stop.is_running
    }

    pub(super) fn begin_stop(&self, record: &mut Record, reach: Reach) -> Stop {
        let is_first = record.is_live() && !std::mem::replace(&mut record.stopping, true);
        if is_first && !record.plan.in_flight() {
            self.shard.at_desk(|desk| desk.count_cancelled());
        }
        record.plan.stop();
        self.stop_flights(record, reach);
        Stop {
            is_first,
            is_running: record.flights.any_running(),
            changed: record.changed(),
        }
    }

    /// Notes an abort that has reached a run, so that a blocking closure does not start after it.
    pub(super) fn note_abort(&self, number: u64) {
        self.record.lock().flights.get(number).leg = Leg::Aborting;
    }

    pub(super) fn is_aborting(&self, number: u64) -> bool {
        let is_live = |flight: &Flight| flight.number == number && flight.leg == Leg::Running;
        !self.record.lock().flights.all().iter().any(is_live)
    }

    pub(super) fn is_one_shot_to_come(&self) -> bool {
        let record = self.record.lock();
        record.plan.schedule().is_once() && !record.paused
    }

    pub(crate) fn set_paused(self: &Arc<Job>, paused: bool) {
        for job in self.with_predecessor() {
            job.update(|record, _| record.paused = paused);
        }
    }

    pub(crate) fn run_now(self: &Arc<Job>) {
        self.update(|record, _| self.shard.is_open().then(|| record.plan.run_now()));
    }

    pub(crate) fn reschedule(self: &Arc<Job>, schedule: Schedule) {
        let hub = &self.shard.hub;
        #[cfg(feature = "cron")]
        let schedule = schedule.with_default_zone(&hub.time_zone);
        // The old schedule may hold a user's rule, so it is dropped outside the lock.
        self.update_at(Some(hub.now()), |record, now| {
            self.catch_up(record, now);
            record.alarm_at = Record::UNKNOWN;
            let is_open = record.is_live() && !record.plan.is_stopped() && self.shard.is_open();
            if is_open {
                record.plan.reschedule(schedule, now)
            } else {
                schedule
            }
        });
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.record.lock().has_ended()
    }

    /// Waits for a condition that `Rare::changed` is notified of.
    pub(super) async fn wait_until(&self, condition: fn(&Record) -> bool) {
        let changed = {
            let mut record = self.record.lock();
            Arc::clone(record.rare().changed.get_or_insert_default())
        };
        loop {
            let notified = changed.notified();
            if condition(&self.record.lock()) {
                return;
            }
            notified.await;
        }
    }

    pub(crate) async fn ended(&self) {
        self.wait_until(Record::has_ended).await;
    }
}
