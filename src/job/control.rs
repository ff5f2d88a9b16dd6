//! What a handle can ask of a job.

use std::sync::Arc;

use super::Job;
use super::record::Record;
use crate::runtime::Reach;
use crate::schedule::Schedule;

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
        let (was_waiting, changed) = self.update(|record, _| {
            if !record.is_live() {
                return (false, None);
            }
            let was_stopping = std::mem::replace(&mut record.stopping, true);
            record.plan.stop();
            self.stop_flights(record, reach);
            (
                !was_stopping && !record.flights.any_running(),
                record.changed(),
            )
        });
        changed.inspect(|changed| changed.notify_waiters());
        was_waiting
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
        self.update(|record, _| record.plan.run_now());
    }

    pub(crate) fn reschedule(self: &Arc<Job>, schedule: Schedule) {
        let hub = &self.shard.hub;
        #[cfg(feature = "cron")]
        let schedule = schedule.with_default_zone(&hub.time_zone);
        // The old schedule may hold a user's rule, so it is dropped outside the lock.
        self.update_at(Some(hub.now()), |record, now| {
            self.catch_up(record, now);
            record.alarm_at = Record::UNKNOWN;
            let is_open = record.is_live() && !record.plan.is_stopped();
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
