//! What a job is told about the run that it is in.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::time::Instant;

use super::Job;
use super::attempt::Terms;
use crate::time::{Clock, Deadline};

/// One attempt at one run of a job, as [`spawn_with`](crate::JobBuilder::spawn_with) hands it over.
#[derive(Clone)]
pub struct Run {
    job: Arc<Job>,
    slot: Deadline,
    number: u64,
    attempt: u32,
}

impl Run {
    pub(super) fn new(job: Arc<Job>, terms: Terms) -> Run {
        let Terms {
            slot,
            number,
            attempt,
            ..
        } = job.shown(terms);
        Run {
            job,
            slot,
            number,
            attempt,
        }
    }

    /// The job's name.
    pub fn name(&self) -> Option<&str> {
        self.job.name().map(|name| &**name)
    }

    /// The slot that this run is for, on the wall clock and without jitter.
    ///
    /// A run that stands in for several missed slots has the latest. One from `run_now` or
    /// `immediately` has the time at which it started.
    pub fn slot(&self) -> SystemTime {
        let now = self.job.shard.hub.now_if(self.slot.clock == Clock::Steady);
        now.show(Some(self.slot))
    }

    /// The same slot on Tokio's clock.
    pub fn slot_instant(&self) -> Instant {
        let now = self.job.shard.hub.now();
        let slot = now.convert(self.slot, Clock::Steady).to_instant();
        // Some platforms have no instants from before the machine started.
        slot.or(now.steady.to_instant())
            .map_or_else(Instant::now, Instant::from_std)
    }

    /// Which of the job's runs this is, from 1. Retries keep the number.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Which attempt at the run this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// A key that every attempt at this run shares, and no other run has.
    ///
    /// A stored run keeps it when another worker repeats it after a crash. Pass it to whatever
    /// must happen only once, such as a payment.
    pub fn idempotency_key(&self) -> String {
        self.job.key(self.slot, self.number)
    }

    /// Whether the job has been cancelled or aborted, or the scheduler is shutting down.
    pub fn is_stopping(&self) -> bool {
        self.job.record.lock().stopping
    }

    pub(super) fn is_aborting(&self) -> bool {
        self.job.is_aborting(self.number)
    }

    /// Waits until [`is_stopping`](Run::is_stopping), so that a long run can end at a point of its
    /// own choosing. Cancel safe.
    pub async fn stopping(&self) {
        self.job.wait_until(|record| record.stopping).await;
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("name", &self.name())
            .field("slot", &self.slot())
            .field("number", &self.number)
            .field("attempt", &self.attempt)
            .finish()
    }
}
