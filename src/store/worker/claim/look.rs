//! The first step of a pass: finding the queues that have jobs due.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::YEAR;
use super::bookmarks::{Bookmarks, Start};
use super::misses::Misses;
use super::turns::{Contender, Member, Served};
use crate::schedule::CORRECTION;
use crate::store::backend::Begin;
use crate::store::backend::queue::{self, Due, DueQueue, Share};
use crate::store::error::Result;
use crate::store::micros::Micros;
use crate::store::worker::Context;
use crate::store::worker::access::Access;

/// The fewest wake-ups that a look reads.
const MIN_WAKEUPS: usize = 64;

/// What one look remembers for the next.
pub(super) struct Looker {
    pub(super) bookmarks: Bookmarks,
    pub(super) misses: Misses,
    /// When each handler's plain queue last had a turn. That is its place in line, which other
    /// queues have in their wake-ups.
    plain_turns: HashMap<String, Micros>,
    /// The store's clock at the last look.
    last_time: Micros,
}

/// What a look has found.
pub(super) struct Look {
    pub(super) due: Due,
    pub(super) start: Start,
    pub(super) took: Duration,
    /// When to look again if nothing can be claimed, and nothing else happens.
    pub(super) again_at: Instant,
}

impl Looker {
    pub(super) fn new() -> Looker {
        Looker {
            bookmarks: Bookmarks::new(Instant::now()),
            misses: Misses::default(),
            plain_turns: HashMap::new(),
            last_time: Micros::MIN,
        }
    }

    /// Finds the plain queues that are due, and about `wanted` others.
    pub(super) async fn look(
        &mut self,
        context: &Context,
        access: &Access<'_>,
        wanted: usize,
    ) -> Result<Look> {
        let start = self.bookmarks.next_start(Instant::now());
        let names = context.setup.handlers.keys().map(String::as_str);
        let handlers = Vec::from_iter(names.map(|name| (name, self.bookmarks.time(start, name))));
        let limit = wanted.max(MIN_WAKEUPS) + self.misses.count();

        let mut session = access.begin(Begin::READ_AUTOCOMMIT).await?;
        let (began, time) = (Instant::now(), session.now());
        let mut due = queue::find_due(&mut session, &handlers, limit, time).await?;
        session.commit().await?;
        let (took, now) = (began.elapsed(), Instant::now());
        self.bookmarks.on_look(start, &due.queues, time, took, now);
        // The clock has been set back, so jobs may be waiting for times that were wrong.
        if std::mem::replace(&mut self.last_time, time) >= time + CORRECTION {
            context.upkeep_now.notify_one();
        }

        let until = |next: Micros| next.since(context.database().now()).min(YEAR);
        let times = [
            due.next.map(|next| now + until(next)),
            self.misses.leave_out(&mut due.queues, now),
            self.bookmarks.look_again_at(start, now),
        ];
        Ok(Look {
            due,
            start,
            took,
            again_at: times.into_iter().flatten().fold(now + YEAR, Instant::min),
        })
    }

    /// One contender for each group, and one for each queue that has no group.
    pub(super) fn contenders(&self, queues: Vec<DueQueue>) -> Vec<Contender> {
        let (mut contenders, mut positions) = (Vec::<Contender>::new(), HashMap::new());
        for due in queues {
            let queue = &due.queue;
            let alone = (queue.group.is_empty()).then(|| (queue.handler.clone(), queue.priority));
            let position = positions.entry((queue.group.clone(), alone));
            let place = match self.plain_turns.get(&queue.handler) {
                Some(&turn) if queue.is_plain() => turn.clamp(due.since, self.last_time),
                _ => due.since,
            };
            let at = *position.or_insert(contenders.len());
            match contenders.get_mut(at) {
                Some(known) => known.add(Member::own(due)),
                None => contenders.push(Contender::new(due, place)),
            }
        }
        contenders
    }

    /// A claim of these `shares` at the store's `time` has got some jobs of each queue in `served`.
    pub(super) fn on_claim(&mut self, shares: &[Share], served: &Served, time: Micros) {
        for Share { queue, .. } in shares.iter().filter(|share| share.jobs > 0) {
            if queue.is_plain() {
                self.plain_turns.insert(queue.handler.clone(), time);
            }
            let has_got_a_job = served.contains_key(queue);
            self.misses.on_claim(queue, has_got_a_job, Instant::now());
        }
    }
}
