//! The queue of the jobs that have no group and no priority.

use std::collections::{BTreeSet, VecDeque};

use super::ticket::Ticket;
use crate::cache;

/// How many jobs are prefetched at a time.
const PREFETCHED: usize = 16;

/// An emptied queue keeps room for this many, so that a steady load never allocates.
const KEPT_CAPACITY: usize = 1024;

/// The `shard` of a ticket that was removed from the middle. It keeps its key, for searching.
const REMOVED: u8 = u8::MAX;

/// A priority queue that costs O(1) for tickets that arrive in order, as nearly all do.
#[derive(Default)]
pub(super) struct DeadlineQueue {
    /// With rising keys. The first and the last are never `REMOVED`.
    in_order: VecDeque<Ticket>,
    /// How many of those are `REMOVED`.
    removed: usize,
    out_of_order: BTreeSet<Ticket>,
}

impl DeadlineQueue {
    pub(super) fn len(&self) -> usize {
        self.in_order.len() - self.removed + self.out_of_order.len()
    }

    #[inline]
    pub(super) fn push(&mut self, ticket: Ticket) {
        match self.in_order.back() {
            Some(last) if last.key >= ticket.key => _ = self.out_of_order.insert(ticket),
            _ => self.in_order.push_back(ticket),
        }
    }

    /// Takes all of `sorted`, and leaves it some spare buffer.
    pub(super) fn append(&mut self, sorted: &mut Vec<Ticket>) {
        // Only the shorter of the two is pushed one by one.
        if sorted.len() > self.in_order.len() {
            self.compact();
            let shorter = std::mem::replace(&mut self.in_order, std::mem::take(sorted).into());
            *sorted = shorter.into();
        }
        sorted.drain(..).for_each(|ticket| self.push(ticket));
        sorted.shrink_to(KEPT_CAPACITY);
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Option<&Ticket> {
        self.first_if_out_of_order().or(self.in_order.front())
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Ticket> {
        if self.first_if_out_of_order().is_some() {
            return self.out_of_order.pop_first();
        }
        if self.in_order.len().is_multiple_of(PREFETCHED) {
            self.prefetch();
        }
        let first = self.in_order.pop_front();
        if self.removed > 0 {
            self.trim();
        }
        first
    }

    fn prefetch(&self) {
        let next = self.in_order.iter().skip(1).take(PREFETCHED);
        cache::prefetch_all(next.flat_map(|ticket| ticket.regions));
    }

    #[inline(always)]
    fn first_if_out_of_order(&self) -> Option<&Ticket> {
        if self.out_of_order.is_empty() {
            return None;
        }
        let first = self.out_of_order.first()?;
        (self.in_order.front().is_none_or(|other| first < other)).then_some(first)
    }

    /// Returns whether the ticket was there.
    pub(super) fn remove(&mut self, ticket: &Ticket) -> bool {
        let found = (self.in_order).binary_search_by_key(&ticket.key, |other| other.key);
        let Some(index) = found.ok().filter(|&index| self.in_order[index] == *ticket) else {
            return self.out_of_order.remove(ticket);
        };
        self.in_order[index].shard = REMOVED;
        self.removed += 1;
        self.trim();
        if self.removed > self.in_order.len() / 2 {
            self.compact();
        }
        self.shrink();
        true
    }

    fn trim(&mut self) {
        let is_removed = |end: Option<&Ticket>| end.is_some_and(|ticket| ticket.shard == REMOVED);
        while is_removed(self.in_order.front()) {
            self.in_order.pop_front();
            self.removed -= 1;
        }
        while is_removed(self.in_order.back()) {
            self.in_order.pop_back();
            self.removed -= 1;
        }
    }

    fn compact(&mut self) {
        if std::mem::take(&mut self.removed) > 0 {
            self.in_order.retain(|ticket| ticket.shard != REMOVED);
        }
    }

    /// Gives back the memory of a spike that has passed.
    pub(super) fn shrink(&mut self) {
        let room = KEPT_CAPACITY.max(2 * self.in_order.len());
        if self.in_order.capacity() > 2 * room {
            self.in_order.shrink_to(room);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Lane;
    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_set_and_keeps_few_removed_tickets() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut queue, mut model) = (DeadlineQueue::default(), BTreeSet::new());
        for step in 0..20_000 {
            let mut any = || Ticket::due_at(step / 4 + rng.u64(..40), Lane::DEFAULT);
            let (ticket, mut batch) = (any(), Vec::from_iter((0..step % 50).map(|_| any())));
            match rng.u8(..20) {
                0..7 if model.insert(ticket) => queue.push(ticket),
                0..7 => {}
                7..13 => assert_eq!(queue.remove(&ticket), model.remove(&ticket)),
                13..19 => assert_eq!(queue.pop(), model.pop_first()),
                _ => {
                    batch.retain(|&ticket| model.insert(ticket));
                    batch.sort_unstable();
                    queue.append(&mut batch);
                }
            }
            assert_eq!((queue.first(), queue.len()), (model.first(), model.len()));
        }

        let mut queue = DeadlineQueue::default();
        let tickets = Vec::from_iter((0..1000).map(|at| Ticket::due_at(at, Lane::DEFAULT)));
        queue.append(&mut tickets.clone());
        assert!(tickets[1..999].iter().all(|ticket| queue.remove(ticket)));
        assert!(queue.in_order.len() <= 4);
    }
}
