//! Queues that look due but yield no job, because another client is in the way. Pure.
//!
//! An open transaction can keep a queue's due jobs locked for minutes. Each look finds that queue
//! again. If the worker kept trying it, it would spin, and the queue would take the room of others.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::store::backend::POLL;
use crate::store::backend::queue::DueQueue;
use crate::store::model::QueueId;

const FIRST_WAIT: Duration = Duration::from_millis(1);

/// The queues whose last claim got no job, each with the time until which it is left out and the
/// length of that wait. The wait doubles with each miss in a row.
#[derive(Default)]
pub(super) struct Misses(HashMap<QueueId, (Instant, Duration)>);

impl Misses {
    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_left_out(&self, queue: &QueueId, now: Instant) -> bool {
        self.0.get(queue).is_some_and(|&(end, _)| end > now)
    }

    pub(super) fn on_claim(&mut self, queue: &QueueId, has_got_a_job: bool, now: Instant) {
        let last = self.0.remove(queue);
        if !has_got_a_job {
            let wait = last.map_or(FIRST_WAIT, |(_, last)| POLL.min(last * 2));
            self.0.insert(queue.clone(), (now + wait, wait));
        }
    }

    /// Takes the queues that have to wait out of those that a look has found, and forgets any that
    /// it has not found. Returns when the first of the waits ends.
    pub(super) fn leave_out(&mut self, found: &mut Vec<DueQueue>, now: Instant) -> Option<Instant> {
        (self.0).retain(|queue, _| found.iter().any(|due| due.queue == *queue));
        found.retain(|due| !self.is_left_out(&due.queue, now));
        let ends = self.0.values().map(|&(end, _)| end);
        ends.filter(|&end| end > now).min()
    }
}
