//! How many jobs the worker may claim.

use std::sync::Arc;

use crate::job::Reservation;
use crate::store::backend::queue::DueQueue;
use crate::store::model::priority;
use crate::store::worker::Context;

/// If this many attempts have ended promptly since the last claim, the next are likely to as well.
const MANY_PROMPT_ENDS: usize = 64;

pub(super) struct Room<'a> {
    pub(super) context: &'a Context,
    /// The worker's place in the queue of a scheduler that other jobs keep full.
    pub(super) reservation: Option<Reservation>,
}

impl Room<'_> {
    /// How many jobs to claim: those that can start now, and some that soon can.
    ///
    /// A claim takes a round trip or more, and short jobs would leave the permits idle meanwhile.
    /// So each attempt that has ended promptly since the last claim earns two claims ahead. That
    /// doubles the batch until the scheduler or the database is busy, and is nothing if jobs take
    /// long.
    pub(super) fn jobs(&self) -> usize {
        let claims = &self.context.claims;
        let is_granted = self.reservation.iter().any(Reservation::is_granted);
        let extra = usize::from(is_granted) + 2 * claims.prompt_ends();
        idle_permits(self.context, extra).min(claims.capacity())
    }

    /// Whether it is the worker's own claims that keep it from making more.
    pub(super) fn is_filled_by_own_claims(&self) -> bool {
        self.context.claims.waiting() > 0 || self.context.claims.capacity() == 0
    }

    pub(super) fn has_short_jobs(&self) -> bool {
        self.context.claims.prompt_ends() >= MANY_PROMPT_ENDS
    }

    /// Queues for a permit on behalf of the job with the highest priority.
    pub(super) fn reserve(&mut self, queues: &[DueQueue]) {
        let all = queues.iter().map(|due| &due.queue);
        let Some(first) = all.max_by_key(|queue| queue.priority) else {
            return;
        };
        let priority = priority(first.priority);
        if self.reservation.iter().all(|it| it.priority() < priority) {
            let name = match first.group.is_empty() {
                true => &first.handler,
                false => &first.group,
            };
            let granted = Arc::clone(&self.context.claims.has_room);
            let scheduler = &self.context.setup.scheduler;
            self.reservation = Some(scheduler.reserve(name, priority, granted));
        }
    }

    /// The reservation, if it has its permit.
    pub(super) fn take_permit(&mut self) -> Option<Reservation> {
        self.reservation.take_if(|it| it.is_granted())
    }
}

/// The scheduler's free permits and `extra` more, less those that the worker's claims are about to
/// take.
pub(super) fn idle_permits(context: &Context, extra: usize) -> usize {
    // In this order, an attempt that starts in between is counted twice and not missed.
    let (waiting, scheduler) = (context.claims.waiting(), &context.setup.scheduler);
    let free = (scheduler.max_concurrency()).saturating_sub(scheduler.stats().running);
    free.saturating_add(extra).saturating_sub(waiting)
}
