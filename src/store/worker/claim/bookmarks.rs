//! Where a look starts in each plain queue. Pure.
//!
//! A look usually starts at the front. Two things can put a great deal of rubbish there:
//!
//! * While any client holds a snapshot, PostgreSQL keeps an index entry for every job that has run
//!   since. A look from the front then gets slower and slower. So the slower it is, the longer the
//!   worker goes on from the first job that it found last time. A job that turns up with an earlier
//!   time waits for the next look from the front.
//! * A million jobs that cannot be read take seconds to park. Meanwhile every other look passes
//!   over them all, for the jobs that have come due since.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::store::backend::queue::DueQueue;
use crate::store::micros::Micros;

/// The longest time between two looks from the front.
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// Looks differ by this much for no reason. Putting the front off for that would only delay jobs.
const NOISE: Duration = Duration::from_millis(1);

/// A claim with this many unreadable jobs suggests that many more are behind them.
const MANY_UNREADABLE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    Front,
    /// At the first job of each queue that the last look found.
    LastHeads,
    /// At the time when the worker met a mass of unreadable jobs.
    PastUnreadable(Micros),
}

pub(super) struct Bookmarks {
    /// The time of each handler's first due job at the last look, and the time of that look.
    heads: (HashMap<String, Micros>, Micros),
    /// When the next look is to start at the front.
    pub(super) front_at: Instant,
    /// The quickest look so far, which is about what the round trip takes.
    quickest: Duration,
    unreadable_since: Option<Micros>,
    is_turn_of_the_readable: bool,
}

impl Bookmarks {
    pub(super) fn new(now: Instant) -> Bookmarks {
        Bookmarks {
            heads: (HashMap::new(), Micros::MIN),
            front_at: now,
            quickest: Duration::MAX,
            unreadable_since: None,
            is_turn_of_the_readable: false,
        }
    }

    pub(super) fn next_start(&mut self, now: Instant) -> Start {
        match self.unreadable_since {
            Some(since) if std::mem::take(&mut self.is_turn_of_the_readable) => {
                Start::PastUnreadable(since)
            }
            _ if self.front_at <= now => Start::Front,
            _ => Start::LastHeads,
        }
    }

    /// The time before which the look passes over the handler's plain jobs.
    pub(super) fn time(&self, start: Start, handler: &str) -> Micros {
        match start {
            Start::Front => Micros::MIN,
            Start::LastHeads => *self.heads.0.get(handler).unwrap_or(&self.heads.1),
            Start::PastUnreadable(since) => since,
        }
    }

    /// A look at the store's `time` has found these queues. It took `took`, and ended at `now`.
    pub(super) fn on_look(
        &mut self,
        start: Start,
        queues: &[DueQueue],
        time: Micros,
        took: Duration,
        now: Instant,
    ) {
        self.quickest = self.quickest.min(took);
        if start == Start::Front {
            // So the rubbish takes at most a fifth of the worker's time.
            let wasted = took.saturating_sub(self.quickest + NOISE);
            self.front_at = now + LONGEST_GAP.min(wasted * 4);
        }
        if !matches!(start, Start::PastUnreadable(_)) {
            let plain = queues.iter().filter(|due| due.queue.is_plain());
            let heads = plain.map(|due| (due.queue.handler.clone(), due.since));
            self.heads = (heads.collect(), time);
        }
    }

    /// When another look is needed for the jobs that one from `start` has passed over, if it has.
    pub(super) fn look_again_at(&self, start: Start, now: Instant) -> Option<Instant> {
        match start {
            Start::Front => None,
            Start::LastHeads => Some(self.front_at),
            Start::PastUnreadable(_) => Some(now),
        }
    }

    /// A claim that followed a look from `start` has had this many jobs that cannot be read.
    pub(super) fn on_claim(&mut self, start: Start, unreadable: usize, time: Micros) {
        if unreadable >= MANY_UNREADABLE {
            self.unreadable_since.get_or_insert(time);
            self.is_turn_of_the_readable = !matches!(start, Start::PastUnreadable(_));
        } else if unreadable == 0 && !matches!(start, Start::PastUnreadable(_)) {
            self.unreadable_since = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::model::QueueId;

    #[test]
    fn only_a_slow_look_from_the_front_is_put_off() {
        let (now, millis) = (Instant::now(), Duration::from_millis);
        let (mut bookmarks, head, time) = (Bookmarks::new(now), Micros::new(5), Micros::new(9));
        let queues = [DueQueue {
            queue: QueueId::plain("busy"),
            since: head,
            jobs: 1,
        }];
        bookmarks.on_look(Start::Front, &queues, time, millis(50), now);
        bookmarks.on_look(Start::Front, &queues, time, millis(51), now);
        assert_eq!(bookmarks.next_start(now), Start::Front);
        bookmarks.on_look(Start::Front, &queues, time, millis(61), now);
        let start = bookmarks.next_start(now + millis(39));
        assert_eq!(
            ["busy", "idle"].map(|it| bookmarks.time(start, it)),
            [head, time]
        );
        assert_eq!(bookmarks.next_start(now + millis(40)), Start::Front);
    }
}
