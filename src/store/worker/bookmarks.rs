//! What a worker remembers of the queues from one claim to the next. Pure.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::POLL;
use super::turns::Place;
use crate::store::db::{Kind, Queue};
use crate::store::micros::Micros;

/// A search that is quicker than this is not worth shortening.
const QUICK: Duration = Duration::from_millis(1);

/// The most wake-ups that a round reads.
const MAX_BREADTH: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Bookmarks {
    /// For each handler, where its plain queue began at the last look.
    heads: HashMap<String, Micros>,
    /// When to search from the very beginning again.
    full_search_at: Option<Instant>,
    /// For each handler, when its plain queue was last served.
    places: HashMap<String, Place>,
    /// Counts the turns that have been served.
    turn: u64,
    last_group_turn: u64,
    breadth: usize,
    /// The last rows that it read were many, and mostly new jobs.
    expects_new: bool,
    parked_at: Option<Instant>,
}

impl Bookmarks {
    /// When the next search must start from the very beginning, unless this one does.
    ///
    /// While another client holds a snapshot, PostgreSQL keeps the index entries of jobs that are
    /// done, and a search has to step over them all. So most searches start where the last one found
    /// its first job. Only a job that was written with a time in the past lies before that.
    pub(super) fn full_search_due(&self, now: Instant) -> Option<Instant> {
        self.full_search_at.filter(|&at| at > now)
    }

    pub(super) fn on_full_search(&mut self, took: Duration, now: Instant) {
        let gap = (took * 10).min((2 * POLL).max(took));
        self.full_search_at = (took > QUICK).then_some(now + gap);
    }

    pub(super) fn head(&self, handler: &str) -> Micros {
        self.heads.get(handler).copied().unwrap_or(Micros::MIN)
    }

    pub(super) fn set_head(&mut self, handler: &str, head: Micros) {
        self.heads.insert(handler.to_owned(), head);
    }

    /// The place of a plain queue, which has no wake-up to keep it.
    pub(super) fn place(&self, handler: &str) -> Place {
        self.places
            .get(handler)
            .copied()
            .unwrap_or((Micros::MIN, 0))
    }

    /// Puts a group behind a plain queue of the same time if a group was served after that queue.
    pub(super) fn tie_break(&self) -> u64 {
        self.last_group_turn
    }

    pub(super) fn on_served(&mut self, queue: &Queue, now: Micros) {
        self.turn += 1;
        if queue.is_plain() {
            self.places.insert(queue.handler.clone(), (now, self.turn));
        } else {
            self.last_group_turn = self.turn;
        }
    }

    /// How many wake-ups to read. Serving a group has a fixed cost, so while jobs are short, fewer
    /// groups get several jobs each.
    pub(super) fn breadth(&self, room: usize, is_brisk: bool) -> usize {
        let least = if is_brisk { room.div_ceil(16) } else { room };
        least.max(self.breadth).min(MAX_BREADTH)
    }

    /// `was_too_narrow` says that there were more wake-ups, and room for their jobs. `was_too_wide`
    /// says that half as many groups would have been allowed to fill the room.
    pub(super) fn on_wakeups_read(
        &mut self,
        breadth: usize,
        was_too_narrow: bool,
        was_too_wide: bool,
    ) {
        self.breadth = match (was_too_narrow, was_too_wide) {
            (true, _) => breadth * 2,
            (_, true) => breadth / 2,
            _ => breadth * 7 / 8,
        };
    }

    pub(super) fn kind(&self) -> Kind {
        if self.expects_new {
            Kind::New
        } else {
            Kind::Any
        }
    }

    /// Notes how many rows were due, and how many of them had never run.
    pub(super) fn on_rows_read(&mut self, rows: usize, new: usize) {
        self.expects_new = new >= 32 && new >= rows - rows / 4;
    }

    /// When jobs that could not be read may next be looked at again.
    pub(super) fn parked_at(&self, now: Instant) -> Instant {
        self.parked_at.unwrap_or(now)
    }

    /// While they stay unreadable, they get one batch for each poll, however many they are.
    pub(super) fn on_parked_read(&mut self, any_readable: bool, now: Instant) {
        self.parked_at = (!any_readable).then_some(now + POLL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_full_searches_take_a_tenth_of_the_time_but_come_twice_a_second() {
        let (mut marks, now) = (Bookmarks::default(), Instant::now());
        let gaps = [0, 20, 100, 900].map(|millis| {
            marks.on_full_search(Duration::from_millis(millis), now);
            marks.full_search_due(now).map(|at| (at - now).as_millis())
        });
        assert_eq!(gaps, [None, Some(200), Some(500), Some(900)]);
    }

    #[test]
    fn the_search_widens_past_groups_that_have_to_wait() {
        let mut marks = Bookmarks::default();
        for _ in 0..12 {
            marks.on_wakeups_read(marks.breadth(1, false), true, false);
        }
        assert_eq!(marks.breadth(1, false), MAX_BREADTH);
        for _ in 0..50 {
            marks.on_wakeups_read(marks.breadth(1, false), false, false);
        }
        assert_eq!((marks.breadth(1, false), marks.breadth(160, true)), (1, 10));
    }
}
